"""What the release stored in Valkey and in a directory origin still opens whole.

`test_formats.py` does the same for `--disk-dir` and `--state-dir`. `release/valkey*.json` and
`release/directory.json` were recorded by running this file with the released binary, as
`released.py` describes.
"""

import os
import tempfile
from pathlib import Path

from policy_modules import policy_of
from released import record, recorded
from samples import Job, body_of, numbered, shard
from test_formats import within
from xxhash import xxh3_64_hexdigest

from harness import Minio, Proxy, wait_until
from harness.cluster import Cluster
from harness.store import Bucket, checksum
from harness.valkey import Valkey

BUCKET = "released"
KEYS = numbered(6)
JOBS = ["objects", "tar", "pinned"]
# The rest of what Valkey holds belongs to the nodes that run, and ends with their leases.
SETTINGS, STAMPS, LOGS = "{awning}:settings", "{awning}:stamps", "{awning}:log:*"
HEADERS = {
    "content-type": "image/png",
    "cache-control": "no-cache",
    "content-disposition": 'attachment; filename="a: b"',
    "x-amz-meta-label": "cat",
}
CHECKSUM = {"x-amz-checksum-crc32": checksum("crc32", b"object")}
ATTRIBUTE = "user.awning"


def make_bucket(minio):
    """MinIO gives the same bytes the same ETag, so a stored tar job finds its shards unchanged."""
    objects = {key: body_of(key) for key in KEYS}
    for number in range(2):
        names = [f"{key}.{kind}" for key in numbered(3, f"{number}/") for kind in ("png", "cls")]
        objects[f"shards/{number}.tar"] = shard({name: body_of(name, 700) for name in names})
    minio.s3.request("PUT", f"/{BUCKET}").ok()
    minio.fill(BUCKET, objects)


def fill_valkey(node):
    node.set_policy("carousel", fetch=0.75)
    node.set_policy("shade", repeats=3)
    Job(node.s3, BUCKET, job="pinned", keys=KEYS[:2], sampling="carousel", params={"fetch": 0.5})
    objects = Job(node.s3, BUCKET, job="objects", prefix="train/", seed=7, epochs=9, run="first")
    tar = Job(node.s3, BUCKET, job="tar", prefix="shards/", format="tar", sampling="uniform")
    for job in (objects, tar):
        job.plan(0)
        job.report([0, 1, 2], [0.5, 2.0, 1.0])
        job.plan(1, ids=[5, 5, 2, 1, 0, 3], weights=[0.5, 0.5, 2, 1, 1, 1])
        job.report([3, 5], [3.0, 0.25])
        job.plan(2)


def observe_cluster(node):
    wait_until(lambda: len(node.status()["jobs"]) == len(JOBS), "the node to read the jobs", 20)
    wait_until(lambda: policy_of(node)["params"].get("repeats") == 3, "the stored policy", 20)
    seen = {}
    for job in JOBS:
        seen[job] = node.admin("GET", f"/jobs/{job}").ok().json()
        del seen[job]["leader"]
        # The other parameters are defaults, which a release may change.
        seen[job]["params"] = {"fetch": seen[job]["params"].get("fetch")}
    for job in ("objects", "tar"):
        for epoch in range(3):
            request = {"job": job, "epoch": epoch, "return_keys": True}
            seen[f"{job} {epoch}"] = node.post("/plan", request).ok().json()
        samples = node.post("/batch", {"job": job, "ids": list(range(6))}).ok()
        seen[f"{job} samples"] = xxh3_64_hexdigest(samples.body)
    seen["tar 3"] = node.post("/plan", {"job": "tar", "epoch": 3}).ok().json()
    earlier = node.admin("POST", "/policy/rollback").ok().json()
    return seen | {"earlier policy": [earlier["name"], earlier["params"]["fetch"]]}


def dump_valkey(valkey):
    """Each hash's fields and values, and each log's frames in the quotes of `valkey-cli`."""
    dump = {key: valkey.call("HGETALL", key).splitlines() for key in (SETTINGS, STAMPS)}
    for key in sorted(valkey.call("KEYS", LOGS).splitlines()):
        places = range(int(valkey.call("LLEN", key)))
        dump[key] = [valkey.call("--no-raw", "LINDEX", key, at) for at in places]
    return dump


def open_valkey(dump, minio, scratch):
    """What a new node finds in a Valkey that holds the dump."""
    with Valkey(scratch / "restored") as valkey, Cluster(minio, valkey.url) as cluster:
        for key, values in dump.items():
            if key in (SETTINGS, STAMPS):
                valkey.call("HSET", key, *values)
            else:
                valkey.call("--quoted-input", "RPUSH", key, *values)
        valkey.call("HSET", SETTINGS, "origin", minio.url)
        (node,) = cluster.grow()
        return observe_cluster(node)


def fill_directory(bucket):
    bucket.put("é/object", b"object", HEADERS | CHECKSUM).ok()
    bucket.put("folder/", b"").ok()
    upload = bucket.begin_upload("é/in parts", HEADERS)
    bucket.put_part("é/in parts", upload, 1, b"part").ok()


def dump_directory(folder):
    """Each file and folder, parents first, with its text, its time and its attribute."""
    dump = {}
    for path in sorted(folder.rglob("*")):
        has_attribute = ATTRIBUTE in os.listxattr(path)
        dump[str(path.relative_to(folder))] = {
            "text": path.read_text() if path.is_file() else None,
            "time": path.stat().st_mtime_ns,
            "attribute": os.getxattr(path, ATTRIBUTE).decode() if has_attribute else None,
        }
    return dump


def restore_directory(dump, folder):
    for name, entry in dump.items():
        path = folder / name
        if entry["text"] is None:
            path.mkdir(parents=True)
        else:
            path.write_text(entry["text"])
        if entry["attribute"] is not None:
            os.setxattr(path, ATTRIBUTE, entry["attribute"].encode())
        os.utime(path, ns=(entry["time"], entry["time"]))


def test_the_released_logs_in_valkey_give_their_jobs_plans_and_policies(minio, tmp_path):
    make_bucket(minio)
    expected = recorded("valkey-expected")
    assert within(expected, open_valkey(recorded("valkey"), minio, tmp_path)) == expected


def test_a_released_directory_keeps_its_metadata_and_its_folder_markers(serve, root):
    restore_directory(recorded("directory"), root / BUCKET)
    bucket = Bucket(serve(root).s3, BUCKET)
    assert bucket.listing() == ["folder/", "é/object"]
    response = bucket.get("é/object", {"x-amz-checksum-mode": "ENABLED"})
    assert response.body == b"object"
    assert {name: response.headers[name] for name in HEADERS | CHECKSUM} == HEADERS | CHECKSUM


def test_an_upload_that_the_release_began_can_be_completed(serve, root):
    restore_directory(recorded("directory"), root / BUCKET)
    bucket = Bucket(serve(root).s3, BUCKET)
    (begun,) = bucket.request("GET", None, "uploads").ok().xml().findall("Upload")
    key, upload = begun.findtext("Key"), f"uploadId={begun.findtext('UploadId')}"
    etag = bucket.request("GET", key, upload).ok().xml().findtext("Part/ETag")
    bucket.complete_upload(key, upload, {1: etag}).ok()
    response = bucket.get("é/in parts")
    assert (response.body, {name: response.headers[name] for name in HEADERS}) == (b"part", HEADERS)


def record_all(scratch):
    (scratch / "origin" / BUCKET).mkdir(parents=True)
    with Proxy(scratch / "origin") as proxy:
        fill_directory(Bucket(proxy.s3, BUCKET))
    record("directory", dump_directory(scratch / "origin" / BUCKET))

    (scratch / "minio").mkdir()
    with Minio(scratch / "minio") as minio, Valkey(scratch / "valkey") as valkey:
        make_bucket(minio)
        with Cluster(minio, valkey.url) as cluster:
            (node,) = cluster.grow()
            fill_valkey(node)
            assert node.stop() == 0
        record("valkey", dump_valkey(valkey))
        record("valkey-expected", open_valkey(recorded("valkey"), minio, scratch))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record_all(Path(folder))
