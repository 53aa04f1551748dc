"""Folders that were written in each stored format still open whole.

`formats/v1` never changes. To add the folders of a new version, run this file with their place:
`PYTHONPATH=proxy/tests python proxy/tests/test_formats.py proxy/tests/formats/v2`.
"""

import json
import shutil
import struct
import sys
import tempfile
from pathlib import Path

import pytest
from policy_modules import LRU, policy_of
from samples import Job, body_of, shard, write
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from harness import MIB, Proxy
from harness.disk import disk_errors, on_disk, overwrite, restart_cleanly
from harness.store import Bucket

FORMATS = Path(__file__).parent / "formats"
OBJECTS = {"empty": 0, "small": 100, "é/two pages": 5000, "deleted": 10, "overwritten": 10}
HEADERS = {"content-type": "image/png", "cache-control": "no-cache", "x-amz-meta-label": "cat"}
TAIL = {"range": f"bytes={MIB}-"}


def start(root, folder):
    tier = {"disk_dir": folder / "disk", "disk": "1MiB"}
    return Proxy(root, ttl="forever", state_dir=folder / "state", **tier)


def observe(proxy):
    """All that a client can see of what the folders hold, without changing it."""
    seen, data = {"policy": policy_of(proxy)}, Bucket(proxy.s3, "data")
    for key, headers in [("empty", None), ("small", None), ("é/two pages", None), ("large", TAIL)]:
        response = data.get(key, headers).ok()
        named = {name: response.headers[name] for name in (*HEADERS, "etag", "last-modified")}
        seen[key] = named | {"source": response.source, "bytes": xxh3_64_hexdigest(response.body)}
    for job in ("objects", "tar", "pinned"):
        seen[job] = proxy.admin("GET", f"/jobs/{job}").ok().json()
        # The other parameters are defaults, which a release may change.
        seen[job]["params"] = {"fetch": seen[job]["params"].get("fetch")}
    for job, epoch in [("objects", 0), ("objects", 1), ("objects", 2), ("objects", 3), ("tar", 0)]:
        request = {"job": job, "epoch": epoch, "return_keys": True}
        plan = proxy.post("/plan", request)
        seen[f"{job} {epoch}"] = plan.json() if plan.status == 200 else plan.status
    samples = proxy.post("/batch", {"job": "tar", "ids": [0, 1]}).ok()
    return seen | {"tar samples": xxh3_64_hexdigest(samples.body)}


def fill(proxy, root):
    """Leaves every kind of frame in the files."""
    members = {f"{number}.txt": b"member" for number in range(3)}
    write(root, "data", {"0.tar": shard(members) + bytes(MIB), "large": body_of("large", MIB + 50)})
    data = Bucket(proxy.s3, "data")
    for key, size in OBJECTS.items():
        data.put(key, body_of(key, size), HEADERS).ok()
        data.get(key).ok()
    data.get("large", TAIL).ok()
    Job(proxy.s3, "data", job="tar", keys=["0.tar"], format="tar", sampling="uniform").read([0, 1])
    proxy.post("/plan", {"job": "tar", "epoch": 0}).ok()
    Job(proxy.s3, "data", job="pinned", keys=["small"], sampling="carousel", params={"fetch": 0.5})
    job = Job(proxy.s3, "data", job="objects", keys=list(OBJECTS), seed=7, epochs=9, run="first")
    for epoch in range(3):
        job.plan(epoch)
        job.report([0, 1, 2], [0.5, 2.0, 1.0 + epoch])
    proxy.set_policy("carousel", fetch=0.75)
    proxy.admin("PUT", "/policy", LRU + b"\x00\x05\x04mine").ok()
    restart_cleanly(proxy)
    proxy.admin("PUT", "/jobs/objects/params", {}).ok()
    job.report([4], [4.0])
    proxy.post("/plan", {"job": "objects", "epoch": 2, "start": 1}).ok()
    job.report([3], [3.0])
    job.plan(3, ids=[4, 4, 2, 1, 0], weights=[0.5, 0.5, 2, 1, 1])
    data.delete("deleted").ok()
    data.put("overwritten", b"new").ok()


def frames(path):
    """Each frame's offset, seed and payload, read as the manual describes them."""
    data, at, own_seed = path.read_bytes(), 0, None
    while at < len(data):
        magic, length, checksum = struct.unpack_from("<4sQQ", data, at)
        payload, seed = data[at + 20 : at + 20 + length], own_seed ^ at if own_seed else 0
        assert (magic, checksum) == (b"AWF1", xxh3_64_intdigest(payload, seed))
        if path.name == "index" and at == 0:
            (own_seed,) = struct.unpack_from("<Q", payload)
        else:
            yield at, seed, payload
        at += 20 + length


def backdate(index):
    """A time in the future forces revalidation, and the clock of a later test may be behind."""
    for at, seed, payload in frames(index):
        if payload[0] == 1 and any(payload[25:33]):
            earlier = payload[:25] + struct.pack("<Q", 10**18) + payload[33:]
            overwrite(index, at + 12, struct.pack("<Q", xxh3_64_intdigest(earlier, seed)) + earlier)


def make_over(folder, origin):
    for path in folder.glob("*/awning-*.json"):
        manifest = json.loads(path.read_text())
        assert manifest["check"] == xxh3_64_hexdigest(manifest["origin"].encode())
        changes = {"origin": origin, "check": xxh3_64_hexdigest(origin.encode())}
        path.write_text(json.dumps(manifest | changes) + "\n")


def record(folder):
    with tempfile.TemporaryDirectory() as origin, start(Path(origin), folder) as proxy:
        fill(proxy, Path(origin))
        proxy.kill()
        shutil.copytree(folder, copy := Path(origin, ".copy"))
        with start(Path(origin), copy) as reader:
            seen = observe(reader)
    backdate(folder / "disk/index")
    make_over(folder, "/srv/data")
    (folder / "expected.json").write_text(json.dumps(seen, indent=1, ensure_ascii=False) + "\n")


def within(expected, found):
    """`found`, without the fields that replies have gained since."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {name: within(value, found.get(name)) for name, value in expected.items()}
    return found


@pytest.fixture
def folder(root, tmp_path):
    """Version 1, made over to an empty origin, so that nothing can come from there."""
    shutil.copytree(FORMATS / "v1", copy := tmp_path / "v1")
    (root / "data").mkdir()
    make_over(copy, str(root.resolve()))
    return copy


def test_version_1_opens_whole(root, folder):
    expected = json.loads((folder / "expected.json").read_text())
    with start(root, folder) as proxy:
        assert (on_disk(proxy), disk_errors(proxy)) == (8, 0)
        assert within(expected, observe(proxy)) == expected
        assert proxy.metric("awning_origin_requests_total") == 0
        assert [proxy.s3.get("data", key).status for key in ("deleted", "overwritten")] == [
            404,
            404,
        ]
        definition = {"job": "objects", "bucket": "data", "keys": list(OBJECTS), "run": "first"}
        assert proxy.post("/job", definition | {"seed": 7, "epochs": 9}).status == 200
        earlier = proxy.admin("POST", "/policy/rollback").ok().json()
        assert (earlier["name"], earlier["params"]["fetch"]) == ("carousel", 0.75)


def test_version_1_is_laid_out_as_documented():
    segment, entries = (FORMATS / "v1/disk/segment-0").read_bytes(), {}
    for _, _, payload in frames(FORMATS / "v1/disk/index"):
        if payload[0] == 2:
            del entries[int.from_bytes(payload[1:], "little")]
            continue
        page, length, checksum, _, _, key_length = struct.unpack_from("<IIQQQH", payload, 1)
        key, data = payload[35 : 35 + key_length], segment[page * 4096 :][:length]
        assert xxh3_64_intdigest(data) == checksum
        entries[xxh3_64_intdigest(key)] = data
    assert (len(entries), entries[xxh3_64_intdigest(b"data/small")]) == (8, body_of("small", 100))
    logs = (FORMATS / "v1/state/logs").glob("job-*")
    assert {payload[0] for log in logs for _, _, payload in frames(log)} == set(range(7))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
