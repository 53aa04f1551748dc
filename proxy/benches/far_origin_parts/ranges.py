"""What the origin is asked for when a large object is read through an empty cache."""

import random
from collections.abc import Callable

from made_up import read_ranges, read_whole
from shard_parts.tables import begin, row

from harness import KIB, MIB, Proxy
from harness.cloud import MadeUp, cloud_origin

SCATTERED, SCATTERED_LENGTH = 100, 2000
IN_A_ROW_LENGTH = 256 * KIB


def run(mebibytes: int) -> None:
    source = MadeUp("large", mebibytes * MIB)
    scattered = random.Random(0).sample(range(source.size - SCATTERED_LENGTH), SCATTERED)
    in_a_row = range(0, source.size, IN_A_ROW_LENGTH)
    reads: dict[str, tuple[int, Callable[[Proxy], None]]] = {
        "One GET": (source.size, lambda proxy: read_whole(proxy, source)),
        "Ranges of 256 KiB in a row": (
            source.size,
            lambda proxy: read_ranges(proxy, source, in_a_row, IN_A_ROW_LENGTH),
        ),
        f"{SCATTERED} scattered ranges of 2 KB": (
            SCATTERED * SCATTERED_LENGTH,
            lambda proxy: read_ranges(proxy, source, scattered, SCATTERED_LENGTH),
        ),
    }
    begin(f"An object of {mebibytes} MiB", ["Read"], ["Requests", "Bytes fetched for each read"])
    for name, (wanted, read) in reads.items():
        with cloud_origin({source.key: source}) as origin, Proxy(origin) as proxy:
            read(proxy)
            cost = origin.settled_counts()
        row(name, f"{cost.requests:,}", f"{cost.bytes / wanted:.2f}")
