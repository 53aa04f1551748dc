"""Unmodified clients list, read and write through the proxy to MinIO.

Each is given the endpoint, keys and path style, and a region where it would otherwise go looking
for one.
"""

import io
import json
import subprocess
from pathlib import Path

import pytest

from harness import MIB, Keys, clean_env
from harness.store import Store, noise

REGION = "us-east-1"
# The large one makes every client use ranges or a multipart upload.
OBJECTS = {"set/empty": b"", "set/large.bin": noise(17 * MIB + 5), "set/x+y é.png": noise(5000)}


class Boto3:
    def __init__(self, store, _):
        self.s3, self.bucket = store.s3.boto3(), store.name

    def list(self, prefix):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix)
        return list(pages.search("Contents[].Key"))

    def read(self, key):
        buffer = io.BytesIO()
        self.s3.download_fileobj(self.bucket, key, buffer)
        return buffer.getvalue()

    def write(self, key, data):
        self.s3.upload_fileobj(io.BytesIO(data), self.bucket, key)


class S3fs:
    def __init__(self, store, _):
        import s3fs

        access, secret = store.s3.keys
        self.files = s3fs.S3FileSystem(
            endpoint_url=store.s3.url, key=access, secret=secret, skip_instance_cache=True
        )
        self.bucket = store.name

    def list(self, prefix):
        return [path.partition("/")[2] for path in self.files.ls(f"{self.bucket}/{prefix}")]

    def read(self, key):
        with self.files.open(f"{self.bucket}/{key}", block_size=5 * MIB) as file:
            return b"".join(iter(lambda: file.read(3 * MIB), b""))

    def write(self, key, data):
        with self.files.open(f"{self.bucket}/{key}", "wb", block_size=5 * MIB) as file:
            file.write(data)


class Pyarrow:
    def __init__(self, store, _):
        from pyarrow import fs

        access, secret = store.s3.keys
        self.files = fs.S3FileSystem(
            endpoint_override=store.s3.url, access_key=access, secret_key=secret, region=REGION
        )
        self.bucket, self.selector = store.name, fs.FileSelector

    def list(self, prefix):
        found = self.files.get_file_info(self.selector(f"{self.bucket}/{prefix}"))
        return [info.path.partition("/")[2] for info in found]

    def read(self, key):
        with self.files.open_input_file(f"{self.bucket}/{key}") as file:
            return file.read()

    def write(self, key, data):
        with self.files.open_output_stream(f"{self.bucket}/{key}") as file:
            file.write(data)


class Obstore:
    def __init__(self, store, _):
        from obstore.store import S3Store

        access, secret = store.s3.keys
        self.store = S3Store(
            store.name,
            endpoint=store.s3.url,
            access_key_id=access,
            secret_access_key=secret,
            client_options={"allow_http": True},
        )

    def list(self, prefix):
        return [entry["path"] for entry in self.store.list(prefix).collect()]

    def read(self, key):
        return bytes(self.store.get(key).bytes())

    def write(self, key, data):
        self.store.put(key, data)


class TorchConnector:
    def __init__(self, store, _):
        from s3torchconnector import S3Checkpoint, S3ClientConfig, S3MapDataset

        config = S3ClientConfig(force_path_style=True)
        self.options = {"region": REGION, "endpoint": store.s3.url, "s3client_config": config}
        self.checkpoint, self.dataset = S3Checkpoint(**self.options), S3MapDataset
        self.base = f"s3://{store.name}/"

    def list(self, prefix):
        dataset = self.dataset.from_prefix(self.base + prefix, **self.options)
        return [dataset[index].key for index in range(len(dataset))]

    def read(self, key):
        return self.checkpoint.reader(self.base + key).read()

    def write(self, key, data):
        with self.checkpoint.writer(self.base + key) as writer:
            writer.write(data)


class Command:
    """A program that copies between files and the bucket."""

    def __init__(self, store, folder):
        self.url, self.bucket, self.file = store.s3.url, store.name, folder / "file"
        access, secret = store.s3.keys
        self.env = {"AWS_ACCESS_KEY_ID": access, "AWS_SECRET_ACCESS_KEY": secret}
        self.env |= {"AWS_REGION": REGION, "HOME": str(folder)}

    def run(self, *arguments):
        command = [*self.program(), *map(str, arguments)]
        done = subprocess.run(command, env=clean_env(self.env), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def remote(self, key):
        return f"s3://{self.bucket}/{key}"

    def read(self, key):
        self.file.unlink(missing_ok=True)
        self.copy(self.remote(key), self.file)
        return self.file.read_bytes()

    def write(self, key, data):
        self.file.write_bytes(data)
        self.copy(self.file, self.remote(key))


class AwsCli(Command):
    def program(self):
        return ["aws", "--endpoint-url", self.url, "s3"]

    def list(self, prefix):
        lines = self.run("ls", self.remote(prefix)).splitlines()
        return [prefix + line.split(maxsplit=3)[3] for line in lines]

    def copy(self, source, target):
        self.run("cp", source, target)


class Rclone(Command):
    def program(self):
        return ["rclone", "--s3-provider", "Other", "--s3-env-auth", "--s3-endpoint", self.url]

    def remote(self, key):
        return f":s3:{self.bucket}/{key}"

    def list(self, prefix):
        return [prefix + name for name in self.run("lsf", self.remote(prefix)).splitlines()]

    def copy(self, source, target):
        self.run("copyto", source, target)


class S5cmd(Command):
    def program(self):
        return ["s5cmd", "--json", "--endpoint-url", self.url]

    def list(self, prefix):
        lines = self.run("ls", self.remote(prefix)).splitlines()
        return [json.loads(line)["key"].removeprefix(self.remote("")) for line in lines]

    def copy(self, source, target):
        self.run("cp", source, target)


def exercise(client, store):
    for key, data in OBJECTS.items():
        client.write(key, data)
        assert store.held(key) == data
    assert sorted(client.list("set/")) == sorted(OBJECTS)

    fetched = [store.proxy.fetched_bytes()]
    for _ in range(2):
        for key, data in OBJECTS.items():
            assert client.read(key) == data
        fetched.append(store.proxy.fetched_bytes())
    assert fetched[0] < fetched[1] == fetched[2]

    client.write("set/x+y é.png", b"replaced")
    assert client.read("set/x+y é.png") == b"replaced"


@pytest.fixture(autouse=True)
def keys_in_environment(monkeypatch, minio_proxy):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", minio_proxy.keys.access)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", minio_proxy.keys.secret)


@pytest.mark.parametrize("client", [Boto3, S3fs, Pyarrow, Obstore, TorchConnector, Rclone, S5cmd])
def test_a_client_lists_reads_and_writes(store, tmp_path, client):
    exercise(client(store, tmp_path), store)


def test_the_aws_cli_lists_reads_and_writes(minio_store, tmp_path):
    """It is slow to start, and boto3 already puts the same requests to a directory."""
    exercise(AwsCli(minio_store, tmp_path), minio_store)


def test_boto3_over_tls(serve, tls_minio, authority, tmp_path):
    proxy = serve(
        tls_minio, keys=Keys("access", "secret"), tls=authority.issue(tmp_path), memory="256MiB"
    )
    store = Store.new(proxy, tls_minio)
    exercise(Boto3(store, tmp_path), store)


def test_duckdb_writes_globs_and_queries_parquet(store):
    import duckdb
    import duckdb_extension_httpfs

    (extension,) = Path(duckdb_extension_httpfs.__file__).parent.rglob("httpfs.duckdb_extension")

    def run(statement):
        """On a new connection, which has cached nothing of its own."""
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute(f"LOAD '{extension}'")
            database.execute(
                f"CREATE SECRET (TYPE s3, ENDPOINT '{store.s3.host}', USE_SSL false, URL_STYLE "
                f"'path', KEY_ID '{store.s3.keys.access}', SECRET '{store.s3.keys.secret}')"
            )
            return database.execute(statement).fetchall()

    run(
        "COPY (SELECT range AS id, range % 2 AS part, hash(range) AS noise FROM range(600000)) "
        f"TO 's3://{store.name}/table' (FORMAT parquet, PARTITION_BY part)"
    )
    query = f"SELECT sum(id), bool_and(noise = hash(id)) FROM 's3://{store.name}/table/*/*.parquet'"
    fetched = [store.proxy.fetched_bytes()]
    for _ in range(2):
        assert run(query) == [(sum(range(600000)), True)]
        fetched.append(store.proxy.fetched_bytes())
    assert fetched[0] < fetched[1] == fetched[2]
