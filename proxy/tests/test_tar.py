"""Jobs whose samples lie in WebDataset shards."""

import gzip
import io
import random
import subprocess
import tarfile

import pytest
import webdataset
from samples import Job, body_of, frames, reads, shard, unique, write
from sharded import refusal

from harness import MIB

INVALID = (400, "InvalidRequest")


def members(count, size=700, stem="s"):
    names = (f"{stem}{number:04}.{kind}" for number in range(count) for kind in ("jpg", "cls"))
    return {name: body_of(name, size if name.endswith("jpg") else 3) for name in names}


def unpack(sample):
    with tarfile.open(fileobj=io.BytesIO(sample + bytes(1024))) as archive:
        return {info.name: archive.extractfile(info).read() for info in archive if info.isfile()}


def test_a_sample_is_its_members_as_they_lie_in_the_shard(proxy, origin):
    first, second = shard(members(3)), shard(members(2, stem="t"))
    bucket = write(origin, unique("data"), {"w/0.tar": first, "w/1.tar": second})
    job = Job(proxy.s3, bucket, prefix="w/", format="tar")
    assert job.keys == [
        *(f"w/0.tar#s000{number}" for number in range(3)),
        *(f"w/1.tar#t000{number}" for number in range(2)),
    ]
    span = 512 + 1024 + 512 + 512
    for _ in ("miss", "hit"):
        assert job.read([4, 0, 2]) == [
            second[span : 2 * span],
            first[:span],
            first[2 * span : 3 * span],
        ]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_group_by_the_path_up_to_the_first_dot_of_the_name(proxy, origin, format):
    long = f"{'d' * 90}/{'é' * 30}"
    samples = {
        "v1.2/a": {"v1.2/a.jpg": b"1", "v1.2/a.seg.png": b"22", "v1.2/a.empty": b""},
        "v1.2/b": {"v1.2/b.jpg": b"3" * 512},
        long: {f"{long}.jpg": b"4", f"{long}.cls": b"5"},
    }
    listed = {"v1.2/": b""} | {name: body for s in samples.values() for name, body in s.items()}
    job = Job(proxy.s3, write(origin, unique("data"), {"s": shard(listed, format)}), format="tar")
    assert job.keys == [f"s#{name}" for name in samples]
    assert list(map(unpack, job.read([0, 1, 2]))) == list(samples.values())


def test_keys_manifests_and_suffixes_choose_the_shards(proxy, origin):
    objects = {"a.tar": shard(members(1)), "b.TAR": shard(members(1)), "list": b"b.TAR\na.tar\n"}
    bucket = write(origin, unique("data"), objects)
    for fields, shards in (
        ({"suffixes": [".tar"]}, ["a.tar", "b.TAR"]),
        ({"keys": ["b.TAR"]}, ["b.TAR"]),
        ({"manifest": "list"}, ["b.TAR", "a.tar"]),
    ):
        job = Job(proxy.s3, bucket, format="tar", **fields)
        assert job.keys == [f"{name}#s0000" for name in shards]


def test_samples_are_planned_and_reported_by_key(proxy, origin):
    job = Job(proxy.s3, write(origin, unique("data"), {"s": shard(members(9))}), format="tar")
    plan = job.plan(0, return_keys=True)
    assert sorted(plan["keys"]) == job.keys
    reply = job.post("/importance", keys=plan["keys"], losses=plan["ids"])
    assert reply.ok().json()["accepted"] == 9


def test_samples_of_any_size_come_whole_through_a_small_cache(serve, root):
    sizes = [300_000, 5 * MIB, 1, MIB, MIB - 512, 700_000, 0]
    listed = {f"{at}.bin": random.Random(at).randbytes(size) for at, size in enumerate(sizes)}
    job = Job(
        serve(root, memory="4MiB").s3, write(root, "data", {"s": shard(listed)}), format="tar"
    )
    for _ in range(2):
        assert [unpack(sample) for sample in job.read(list(range(7)))] == [
            {name: body} for name, body in listed.items()
        ]


def drop_what_the_scan_cached(proxy, bucket):
    proxy.admin("POST", "/invalidate", {"bucket": bucket}).ok()


def test_a_sample_is_fetched_and_cached_on_its_own(serve, root):
    proxy = serve(root)
    job = Job(proxy.s3, write(root, "data", {"s": shard(members(500, 10_000))}), format="tar")
    drop_what_the_scan_cached(proxy, "data")
    cached, fetched = proxy.metric("awning_cache_bytes"), proxy.metric("awning_origin_bytes_total")
    assert job.read([250]) == job.read([250])
    assert reads(proxy) == {"hit": 1, "prefetched": 0, "miss": 1}
    assert proxy.metric("awning_cache_bytes") - cached < 20_000
    assert proxy.metric("awning_origin_bytes_total") - fetched < 20_000


def test_neighbours_share_an_origin_request_and_are_cached_apart(serve, root):
    proxy, listed = serve(root), members(200)
    job = Job(proxy.s3, write(root, "data", {"s": shard(listed)}), format="tar")
    drop_what_the_scan_cached(proxy, "data")
    indexed, ids = proxy.fetches(), random.Random(0).sample(range(50, 114), 64)
    found = {name: body for sample in job.read(ids) for name, body in unpack(sample).items()}
    assert found == dict(list(listed.items())[100:228])
    merged = proxy.fetches()
    assert merged - indexed <= 4
    job.read([70])
    assert proxy.fetches() == merged


def test_indexing_does_not_ask_the_origin_for_each_header(serve, root):
    proxy = serve(root)
    job = Job(proxy.s3, write(root, "data", {"s": shard(members(2000))}), format="tar")
    assert len(job.keys) == 2000
    assert proxy.fetches() <= 40


@pytest.mark.parametrize("kind", ["directory", "minio"])
def test_a_rewritten_shard_is_an_error_and_never_other_bytes(serve, root, minio, kind):
    objects = {"a": shard(members(9)), "b": shard(members(1))}
    rewritten = {"a": shard(members(9, stem="t"))}
    if kind == "minio":
        proxy, bucket = serve(minio), minio.bucket(objects)
    else:
        proxy, bucket = serve(root), write(root, "data", objects)
    job = Job(proxy.s3, bucket, format="tar")
    drop_what_the_scan_cached(proxy, bucket)
    [old] = job.read([0])
    if kind == "minio":
        minio.fill(bucket, rewritten)
    else:
        write(root, bucket, rewritten)
    cached, fresh, untouched = frames(job.post("/batch", ids=[0, 8, 9]))
    assert cached.status == 409 or cached.body == old
    assert (fresh.status, untouched.status) == (409, 200)


def test_a_shard_rewritten_through_the_proxy_fails_even_its_cached_samples(proxy, origin):
    bucket = write(origin, unique("data"), {"s": shard(members(2))})
    job = Job(proxy.s3, bucket, format="tar")
    job.read([0])
    proxy.s3.put(bucket, "s", shard(members(2, size=701))).ok()
    assert [frame.status for frame in frames(job.post("/batch", ids=[0, 1]))] == [409, 409]
    anew = Job(proxy.s3, bucket, format="tar")
    assert anew.keys == job.keys
    assert anew.fingerprint != job.fingerprint
    assert len(unpack(anew.read([0])[0])["s0000.jpg"]) == 701


GOOD = shard(members(4))
BAD_SHARDS = {
    "not-tar": b"words " * 1000,
    "compressed": gzip.compress(GOOD),
    "cut-in-a-member": GOOD[:1000],
    "cut-in-a-header": GOOD[:1600],
    "cut-between-members": GOOD[: 2 * 2560],
    "two-archives-joined": GOOD + shard(members(1, stem="t")),
    "bad-checksum": GOOD[:1536] + b"X" + GOOD[1537:],
}


@pytest.mark.parametrize("kind", BAD_SHARDS)
def test_a_bad_shard_is_refused_by_name(proxy, origin, kind):
    bucket = write(origin, unique("data"), {"good.tar": GOOD, "odd.tar": BAD_SHARDS[kind]})
    reply = proxy.post("/job", {"job": unique("job"), "bucket": bucket, "format": "tar"})
    assert reply.error == INVALID
    assert "odd.tar" in reply.json()["error"]["message"]


def test_no_samples_and_a_missing_shard_are_refused(proxy, origin):
    bucket = write(origin, unique("data"), {"empty.tar": shard({})})
    definition = {"job": unique("job"), "bucket": bucket, "format": "tar"}
    assert proxy.post("/job", definition).error == INVALID
    assert proxy.post("/job", definition | {"keys": ["absent.tar"]}).error == (404, "NoSuchKey")


def archive_of(*listed):
    """A shard whose members hold their own names, which may repeat. A `TarInfo` goes in as is."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for member in listed:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                info = tarfile.TarInfo(member)
                info.size = len(member)
                archive.addfile(info, io.BytesIO(member.encode()))
    return buffer.getvalue()


def link(name, kind):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, "first.jpg"
    return info


AMBIGUOUS = {
    "repeated": ["twin.jpg", "twin.cls", "twin.jpg", "twin.cls"],
    "repeated-in-another-case": ["twin.jpg", "twin.JPG"],
    "apart": ["twin.jpg", "other.jpg", "twin.cls", "other.cls"],
    "hard-link": ["first.jpg", link("twin.jpg", tarfile.LNKTYPE), "twin.cls"],
    "symbolic-link": ["first.jpg", link("twin.jpg", tarfile.SYMTYPE), "twin.cls"],
}


@pytest.mark.parametrize("kind", AMBIGUOUS)
def test_members_that_would_merge_split_or_lose_a_sample_are_refused_by_name(proxy, origin, kind):
    bucket = write(origin, unique("data"), {"odd.tar": archive_of(*AMBIGUOUS[kind])})
    message = refusal(proxy, bucket, format="tar")
    assert "odd.tar" in message
    assert "twin" in message


@pytest.mark.parametrize("version", [None, "0.0", "0.1", "1.0"])
def test_a_sparse_member_is_refused_by_name(proxy, origin, tmp_path, version):
    with open(tmp_path / "holes.bin", "wb") as file:
        file.seek(MIB)
        file.write(b"end")
    flags = ["--format=pax", f"--sparse-version={version}"] if version else ["--format=gnu"]
    command = ["tar", "--create", "--sparse", *flags, "--file=-", "holes.bin"]
    sparse = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert len(sparse) < MIB
    message = refusal(proxy, write(origin, unique("data"), {"odd.tar": sparse}), format="tar")
    assert "odd.tar" in message
    assert "holes.bin" in message


def test_the_samples_are_those_that_webdataset_finds(proxy, origin):
    names = ["README", "__meta__/info.json", "a.jpg", "LICENSE", "a.cls", "d/b.x.png", "d/b.cls"]
    bucket = write(origin, unique("data"), {"0.tar": archive_of(*names)})
    theirs = list(webdataset.WebDataset(str(origin / bucket / "0.tar"), shardshuffle=False))
    job = Job(proxy.s3, bucket, format="tar")
    assert (
        job.keys == [f"0.tar#{sample['__key__']}" for sample in theirs] == ["0.tar#a", "0.tar#d/b"]
    )
    for sample, body in zip(theirs, job.read([0, 1]), strict=True):
        expected = {f"{sample['__key__']}.{end}": sample[end] for end in sample if end[:2] != "__"}
        assert expected.items() <= unpack(body).items()


def test_the_members_that_macos_adds_split_no_sample(proxy, origin):
    listed = archive_of("._a.cls", "a.cls", "._a.jpg", "a.jpg", "._b.jpg", "b.jpg", ".DS_Store")
    job = Job(proxy.s3, write(origin, unique("data"), {"0.tar": listed}), format="tar")
    assert job.keys == ["0.tar#a", "0.tar#b"]
    assert {"a.cls", "a.jpg"} <= set(unpack(job.read([0])[0]))


def test_what_tools_leave_beside_the_data_is_no_sample_unless_keys_name_it(proxy, origin):
    litter = ["._0.tar", ".DS_Store", "Thumbs.db", "__MACOSX/0.tar", ".ipynb_checkpoints/0.tar"]
    objects = {"w/0.tar": shard(members(1))} | {f"w/{name}": b"\0\5\26\7" for name in litter}
    bucket = write(origin, unique("data"), objects)
    assert Job(proxy.s3, bucket, format="tar").keys == ["w/0.tar#s0000"]
    assert Job(proxy.s3, bucket).keys == ["w/0.tar"]
    assert Job(proxy.s3, bucket, keys=["w/._0.tar"]).keys == ["w/._0.tar"]
    assert "._0.tar" in refusal(proxy, bucket, format="tar", keys=["w/._0.tar"])


@pytest.mark.parametrize("name", ["1.tar.gz", "1.tgz", "1.tar.zst", "1.TAR.XZ"])
def test_a_compressed_shard_beside_plain_ones_is_refused_by_name(proxy, origin, name):
    bucket = write(origin, unique("data"), {"0.tar": GOOD, name: gzip.compress(GOOD)})
    assert name in refusal(proxy, bucket, format="tar")


def test_a_prefix_that_is_a_shards_key_means_that_shard_alone(proxy, origin):
    bucket = write(origin, unique("data"), {"0.tar": shard(members(1)), "0.tar.old.tar": GOOD})
    assert Job(proxy.s3, bucket, format="tar", prefix="0.tar").keys == ["0.tar#s0000"]


def test_the_first_rules_give_the_samples_that_an_old_checkpoint_had(proxy, origin):
    listed = archive_of("__meta__/info.json", "a.jpg", "a.cls", "a.jpg", "b.jpg", "a.txt")
    bucket = write(origin, unique("data"), {"0.tar": listed})
    for _ in ("before", "after the present rules have scanned it"):
        job = Job(proxy.s3, bucket, format="tar", rules=1)
        assert job.keys == [f"0.tar#{name}" for name in ("__meta__/info", "a", "b", "a")]
        assert job.read([1]) == [listed[1024:4096]]
        assert "a.jpg" in refusal(proxy, bucket, format="tar")
