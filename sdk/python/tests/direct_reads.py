"""A proxy with a few objects on disk and none in memory, for the tests of direct reads."""

from harness import KIB, MIB
from harness.disk import flip_bit, places, restart_cleanly
from harness.store import Store, noise

BODIES = [noise(size) for size in (1, 4096, 110 * KIB, MIB, 2 * MIB + 9)]
KEYS = [f"sample-{number}" for number in range(len(BODIES))]
ROOM = 4 * MIB


def filled_store(serve, root, folder):
    proxy = serve(root, disk_dir=folder, disk="16MiB", direct_reads=True)
    store = Store.new(proxy, root)
    for key, body in zip(KEYS, BODIES, strict=True):
        store.cache(key, body)
    restart_cleanly(proxy)
    return store


def spoil(store, key):
    extent = places(store.proxy, store.name, [key])[0]["extents"][-1]
    flip_bit(extent["file"], extent["offset"])


def bytes_of(batch):
    return [bytes(view if isinstance(view, memoryview) else view.numpy()) for view in batch]
