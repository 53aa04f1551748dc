"""Indexing many tar jobs at once holds up neither them nor the other training routes."""

import json
import tarfile
from contextlib import closing
from dataclasses import replace

from samples import Job, lay_out, numbered

from harness import MIB, Response, wait_until

JOBS = 16
SHARDS = 4
# With half of this, the first shards are done before the last job is defined.
SHARD_SIZE = 32 * MIB
# It only bounds a hang.
PATIENCE = 60


def write_sparse_shard(path):
    """A tar file of one sample of zeros, which takes no room on the disk."""
    member = tarfile.TarInfo("sample.bin")
    member.size = SHARD_SIZE
    with path.open("wb") as file:
        file.write(member.tobuf())
        file.truncate(SHARD_SIZE + 3 * tarfile.BLOCKSIZE)


def test_sixteen_tar_jobs_defined_at_once_on_one_connection_all_finish(serve, root):
    bucket = lay_out(root, numbered(10))
    write_sparse_shard(original := root / bucket / "original.tar")
    definitions = []
    for job in range(JOBS):
        (folder := root / bucket / f"tar-{job}").mkdir()
        for number in range(SHARDS):
            (folder / f"{number}.tar").hardlink_to(original)
        source = {"bucket": bucket, "prefix": f"tar-{job}/", "format": "tar"}
        definitions.append({"job": f"tar-{job}", "wait": False, **source})
    proxy = serve(root)
    earlier = Job(proxy.s3, bucket, prefix="train/")

    # One worker serves a connection, so all of this shares that worker's threads.
    with closing(replace(proxy.s3, timeout=PATIENCE).connect()) as connection:

        def post(route, document):
            headers = {"content-type": "application/json"}
            connection.request("POST", route, json.dumps(document), headers)
            return Response.read(connection.getresponse()).ok()

        def are_indexed():
            return {post("/job", definition).status for definition in definitions} == {200}

        for definition in definitions:
            post("/job", definition)
        assert len(post("/plan", {"job": earlier.name, "epoch": 0}).json()["ids"]) == 10
        report = {"job": earlier.name, "ids": [0, 1], "losses": [1, 2]}
        assert post("/importance", report).json()["accepted"] == 2
        wait_until(are_indexed, "the jobs to be indexed", PATIENCE)
        for definition in definitions:
            assert (
                len(post("/plan", {"job": definition["job"], "epoch": 0}).json()["ids"]) == SHARDS
            )
