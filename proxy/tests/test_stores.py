"""One suite for every kind of origin. A single proxy serves a prefix of each as a bucket."""

import io
import os
import subprocess
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError
from pyarrow.fs import S3FileSystem

from harness import MIB, Proxy, clean_env
from harness.azurite import Azurite
from harness.gcs import Gcs
from harness.hub import Hub
from harness.store import noise

WRITABLE = ["minio", "folder", "azure", "gcs"]
ALL = [*WRITABLE, "hub"]
TABLE = pa.table({"number": range(5000)})


def parquet():
    pq.write_table(TABLE, file := io.BytesIO())
    return file.getvalue()


ODD = {f"odd/{key}": key.encode() for key in ["a b", "a%20b", "a+b", "a?b#c", "é&<"]}
MANY = {f"many/{folder}/{at}": b"%d" % at for folder in "abc" for at in range(4)}
FILES = {"empty": b"", "small": noise(1000), "large.bin": noise(3 * MIB + 5)} | ODD | MANY
FILES |= {"table.parquet": parquet(), "once/boto3.bin": noise(2 * MIB), "once/cli.bin": noise(9999)}
STORED = {f"in side/{key}": data for key, data in FILES.items()}
STORED |= {"outside": b"secret", "in side2": b"secret"}


@pytest.fixture(scope="module")
def stores(minio, tmp_path_factory):
    """The proxy, and for each writable store a way to read and write behind its back."""
    folder = tmp_path_factory.mktemp("stores")
    with ExitStack() as stack:
        azure, gcs, hub = (stack.enter_context(kind()) for kind in (Azurite, Gcs, Hub))
        bucket = minio.bucket(STORED)

        def write_file(key, data):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(data)

        behind = {
            "minio": (
                lambda key: minio.s3.get(bucket, key).ok().body,
                lambda key, data: minio.fill(bucket, {key: data}),
            ),
            "folder": (lambda key: (folder / key).read_bytes(), write_file),
            "azure": (lambda key: azure.get("own", key), lambda *it: azure.put("own", *it)),
            "gcs": (lambda key: gcs.get("own", key), lambda *it: gcs.put("own", *it)),
        }
        azure.make_bucket("own")
        gcs.make_bucket("own")
        for key, data in STORED.items():
            for name in WRITABLE[1:]:
                behind[name][1](key, data)
        for name in ("minio", "azure", "gcs"):
            behind[name][1]("in side/", b"")
        hub.commit("owner/corpus", STORED)
        hub.page_size = 7
        (folder / "awning.toml").write_text(f"""
            [buckets.minio]
            url = "{minio.url}/{bucket}/in side"
            access_key = "{minio.keys.access}"
            secret_key = "{minio.keys.secret}"
            [buckets.gcs]
            url = "gs://own/in side/"
            service_account = "{gcs.service_account_file(folder)}"
        """)
        flags = [f"folder={folder}/in side", "azure=az://own/in side"]
        flags.append("hub=hf://datasets/owner/corpus/in side")
        env = azure.env | {"HF_ENDPOINT": hub.endpoint}
        options = {"config": folder / "awning.toml", "memory": "256MiB", "cwd": folder}
        yield stack.enter_context(Proxy(None, bucket=flags, env=env, **options)), behind


@pytest.fixture
def proxy(stores):
    return stores[0]


@pytest.fixture
def s3(proxy):
    return proxy.s3.boto3()


def keys(s3, bucket, call="list_objects_v2", **options):
    pages = s3.get_paginator(call).paginate(Bucket=bucket, **options)
    entries = (
        it for page in pages for it in page.get("Contents", []) + page.get("CommonPrefixes", [])
    )
    return [it.get("Key") or it["Prefix"] for it in entries]


def test_the_buckets_are_listed_and_no_other_name_is_served(proxy, s3):
    assert [it["Name"] for it in s3.list_buckets()["Buckets"]] == sorted(ALL)
    assert proxy.s3.get("own", "outside").error == (404, "NoSuchBucket")
    assert not (proxy.cwd / "awning-data").exists()


@pytest.mark.parametrize("bucket", ALL)
def test_every_object_reads_as_it_was_stored_and_agrees_with_its_listing(proxy, s3, bucket):
    s3.head_bucket(Bucket=bucket)
    listed = {it["Key"]: it for it in s3.list_objects_v2(Bucket=bucket)["Contents"]}
    for key, data in FILES.items():
        reply = s3.get_object(Bucket=bucket, Key=key)
        assert reply["Body"].read() == data
        assert (reply["ETag"], len(data)) == (listed[key]["ETag"], listed[key]["Size"])
    assert proxy.s3.get(bucket, "missing").error == (404, "NoSuchKey")
    assert proxy.s3.head(bucket, "missing").status == 404


@pytest.mark.parametrize("bucket", ALL)
@pytest.mark.parametrize("query", ["", "?versionId=null"], ids=["cached", "past the cache"])
def test_ranges_and_conditions(proxy, bucket, query):
    def get(**headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return proxy.s3.get(bucket, "large.bin", named, query)

    data, etag = FILES["large.bin"], proxy.s3.head(bucket, "large.bin").etag
    assert get(range="bytes=1048570-1048580").body == data[1048570:1048581]
    assert get(range="bytes=-7").body == data[-7:]
    assert get(range="bytes=3145720-9999999", if_match=etag).body == data[3145720:]
    assert get(range=f"bytes={len(data)}-").error == (416, "InvalidRange")
    assert get(if_none_match=etag).status == 304
    assert get(if_match='"other"').error == (412, "PreconditionFailed")


@pytest.mark.parametrize("bucket", ALL)
@pytest.mark.parametrize("call", ["list_objects", "list_objects_v2"])
def test_listings_come_in_pages_and_stay_within_the_prefix(s3, bucket, call):
    def listed(**options):
        found = keys(s3, bucket, call, PaginationConfig={"PageSize": 2}, **options)
        return [key for key in found if not key.startswith("new/")]

    assert listed() == sorted(FILES)
    assert listed(Prefix="odd/a") == sorted(ODD)[:4]
    assert listed(Prefix="many/", Delimiter="/") == ["many/a/", "many/b/", "many/c/"]
    after = {"StartAfter" if call.endswith("v2") else "Marker": "many/c/1"}
    assert listed(Prefix="many/", **after) == ["many/c/2", "many/c/3"]
    assert listed(Prefix="nothing/") == []


@pytest.mark.parametrize("bucket", ALL)
def test_nothing_reaches_outside_the_prefix(proxy, bucket):
    for key in ("../outside", "a/../../outside"):
        assert proxy.s3.get(bucket, key).status == 400
        assert proxy.s3.put(bucket, key, b"x").status == 400
        copied = proxy.s3.put(bucket, "new/stolen", b"", {"x-amz-copy-source": f"{bucket}/{key}"})
        assert copied.status == 400
    assert proxy.s3.request("DELETE", f"/{bucket}").error == (501, "NotImplemented")


@pytest.mark.parametrize("bucket", ALL)
def test_three_clients_read_and_a_second_read_fetches_nothing(proxy, s3, bucket):
    def read():
        s3.download_fileobj(bucket, "once/boto3.bin", file := io.BytesIO())
        assert file.getvalue() == FILES["once/boto3.bin"]
        command = ["aws", "--endpoint-url", proxy.url, "--no-sign-request", "s3", "cp"]
        command += [f"s3://{bucket}/once/cli.bin", "-"]
        assert subprocess.check_output(command, env=clean_env()) == FILES["once/cli.bin"]
        files = S3FileSystem(endpoint_override=proxy.url, anonymous=True, region="us-east-1")
        assert pq.read_table(f"{bucket}/table.parquet", filesystem=files) == TABLE

    proxy.invalidate(bucket)
    before = proxy.fetched_bytes()
    read()
    after = proxy.fetched_bytes()
    read()
    assert proxy.fetched_bytes() == after > before + 2 * MIB
    assert proxy.metric("awning_bucket_bytes_total", bucket=bucket) >= after - before


@pytest.mark.parametrize("bucket", WRITABLE)
def test_put_copy_and_delete(stores, s3, bucket):
    read_behind = stores[1][bucket][0]
    place = {"Bucket": bucket, "Key": "new/a b"}
    s3.put_object(**place, Body=b"one", ContentType="text/x-one", Metadata={"step": "1"})
    first = s3.get_object(**place)
    assert (first["ContentType"], first["Metadata"]) == ("text/x-one", {"step": "1"})
    for condition in ({"IfNoneMatch": "*"}, {"IfMatch": '"other"'}):
        with pytest.raises(ClientError, match="PreconditionFailed"):
            s3.put_object(**place, Body=b"never", **condition)
    s3.put_object(**place, Body=b"two", IfMatch=first["ETag"])
    s3.copy_object(Bucket=bucket, Key="new/copy", CopySource=place)
    replaced = {"MetadataDirective": "REPLACE", "Metadata": {"step": "2"}}
    s3.copy_object(Bucket=bucket, Key="new/other", CopySource=place, **replaced)
    assert s3.head_object(Bucket=bucket, Key="new/other")["Metadata"] == {"step": "2"}
    assert s3.get_object(**place)["Body"].read() == read_behind("in side/new/copy") == b"two"

    s3.delete_object(**place)
    listed = [{"Key": key} for key in ("new/copy", "new/other", "new/a b")]
    assert s3.delete_objects(Bucket=bucket, Delete={"Objects": listed})["Deleted"] == listed
    assert not set(keys(s3, bucket, Prefix="new/")) & {it["Key"] for it in listed}


@pytest.mark.parametrize("bucket", WRITABLE)
def test_a_checkpoint_is_written_in_parts_and_copied_in_parts(stores, s3, bucket):
    data, parts = os.urandom(11 * MIB), TransferConfig(5 * MIB, multipart_chunksize=5 * MIB)
    s3.upload_fileobj(io.BytesIO(data), bucket, "new/model", Config=parts)
    s3.copy({"Bucket": bucket, "Key": "new/model"}, bucket, "new/best", Config=parts)
    assert stores[1][bucket][0]("in side/new/best") == data

    begun = s3.create_multipart_upload(Bucket=bucket, Key="new/dropped")
    assert (begun["Bucket"], begun["Key"]) == (bucket, "new/dropped")
    upload = {"Bucket": bucket, "Key": "new/dropped", "UploadId": begun["UploadId"]}
    s3.upload_part(**upload, PartNumber=1, Body=b"x")
    s3.abort_multipart_upload(**upload)
    assert "new/dropped" not in keys(s3, bucket, Prefix="new/")


@pytest.mark.parametrize("bucket", ["azure", "gcs"])
def test_a_long_put_is_stored_whole_or_not_at_all(stores, proxy, bucket):
    data = os.urandom(33 * MIB)
    for body in (data, b""):
        refused = proxy.s3.put(bucket, "new/long", body, {"x-amz-checksum-crc32": "AAAAAQ=="})
        assert (refused.status, proxy.s3.head(bucket, "new/long").status) == (400, 404)
    proxy.s3.put(bucket, "new/long", data).ok()
    assert stores[1][bucket][0]("in side/new/long") == data


@pytest.mark.parametrize("bucket", WRITABLE)
def test_versions_never_mix(stores, proxy, bucket):
    write_behind = stores[1][bucket][1]
    write_behind("in side/new/changing", b"1" * (12 * MIB))
    assert proxy.s3.get(bucket, "new/changing", {"range": "bytes=0-9"}).body == b"1" * 10
    write_behind("in side/new/changing", b"2" * (12 * MIB))
    assert proxy.s3.get(bucket, "new/changing", {"range": "bytes=-10"}).body == b"2" * 10
    assert proxy.s3.get(bucket, "new/changing").body == b"2" * (12 * MIB)


@pytest.mark.parametrize("bucket", ["azure", "gcs"])
def test_a_key_that_the_library_would_change_is_refused(stores, proxy, s3, bucket):
    for key in ("new/folder/", "new//twice", "new/./dot", "new/\x01"):
        reply = proxy.s3.put(bucket, key, b"x")
        assert (reply.status, b"cannot name the key" in reply.body) == (400, True)
    stores[1][bucket][1]("in side/new/marker/", b"")
    assert keys(s3, bucket, Prefix="new/mark") == []


def test_what_a_store_cannot_do_is_not_implemented(proxy):
    replies = [
        proxy.s3.put("hub", "new", b"x"),
        proxy.s3.delete("hub", "small"),
        proxy.s3.get("azure", "small", query="?acl"),
        proxy.s3.get("gcs", "small", query="?versionId=7"),
        proxy.s3.put("gcs", "new/far", b"", {"x-amz-copy-source": "azure/small"}),
    ]
    assert {reply.error for reply in replies} == {(501, "NotImplemented")}
