"""The same samples have the released fingerprint, and the same seed the released `uniform` plans.

Checkpoints hold the one and repeated runs rely on the other. `release/*-plans.json` were recorded
by running this file with the released binary, as `released.py` describes.
"""

import tempfile
from pathlib import Path

from released import record, recorded
from samples import Job, body_of, lay_out, numbered, shard, write
from xxhash import xxh3_64_hexdigest

from harness import Minio, Proxy

ODD_KEYS = ["odd/B.PNG", "odd/a b+c.png", "odd/a/b.txt", "odd/é.png"]
SHARES = [{}, {"rank": 2, "world": 3}, {"rank": 1, "world": 4, "start": 7}]


def plans_of(job, name):
    """A short plan is kept whole, and a long one as a hash."""
    seen = {}
    for epoch in (1000, 0, 1):
        for share in SHARES:
            plan = job.plan(epoch, **share)
            assert set(plan["weights"]) == {1}
            ids = (
                plan["ids"] if len(job.keys) < 50 else xxh3_64_hexdigest(f"{plan['ids']}".encode())
            )
            seen[f"{name}, epoch {epoch}, share {list(share.values())}"] = [ids, plan["padding"]]
    return seen


def observe_objects(root):
    bucket = lay_out(root, [*numbered(20, "few/"), *numbered(1001), *ODD_KEYS])
    write(root, bucket, {"manifest": "\n".join(reversed(ODD_KEYS)).encode()})
    sources = {
        "prefix": {"prefix": "train/"},
        "odd keys": {"prefix": "odd/"},
        "suffixes": {"prefix": "odd/", "suffixes": [".png"]},
        "keys": {"keys": ODD_KEYS[2:] + ODD_KEYS[:2]},
        "manifest": {"manifest": "manifest"},
    }
    seen = {}
    with Proxy(root) as proxy:
        for name, source in sources.items():
            seen[f"fingerprint of {name}"] = Job(proxy.s3, bucket, **source).fingerprint
        for prefix, seed in [("few/", 0), ("few/", 7), ("few/", 2**64 - 1), ("train/", 7)]:
            job = Job(proxy.s3, bucket, prefix=prefix, sampling="uniform", seed=seed)
            seen |= plans_of(job, f"{prefix} with seed {seed}")
    return seen


def observe_shards(minio):
    """A shard's ETag is part of the fingerprint, and in MinIO it follows from the bytes alone."""
    shards = {"shards/index.json": b"{}"}
    for number in range(3):
        names = [f"{key}.{kind}" for key in numbered(7, f"{number}/") for kind in ("png", "cls")]
        shards[f"shards/{number}.tar"] = shard({name: body_of(name) for name in names})
    with Proxy(minio) as proxy:
        job = Job(proxy.s3, minio.bucket(shards), format="tar", sampling="uniform", seed=7)
        samples = b"".join(job.read(list(range(len(job.keys)))))
        seen = {"fingerprint": job.fingerprint, "keys": job.keys}
        return seen | {"samples": xxh3_64_hexdigest(samples)} | plans_of(job, "seed 7")


def test_objects_have_the_released_fingerprints_and_uniform_plans(root):
    assert observe_objects(root) == recorded("object-plans")


def test_tar_shards_have_the_released_fingerprint_samples_and_uniform_plans(minio):
    assert observe_shards(minio) == recorded("tar-plans")


def test_a_file_has_the_released_etag_on_which_the_fingerprint_of_its_shard_rests(serve, root):
    bucket = write(root, "data", {"0.tar": shard({"a.txt": b"a"})})
    file = (root / bucket / "0.tar").stat()
    fields = (file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns)
    digest = xxh3_64_hexdigest(b"".join(field.to_bytes(16, "little") for field in fields))
    assert serve(root).s3.head(bucket, "0.tar").etag == f'"f-{digest}"'


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        record("object-plans", observe_objects(Path(root)))
    with tempfile.TemporaryDirectory() as folder, Minio(Path(folder)) as server:
        record("tar-plans", observe_shards(server))
