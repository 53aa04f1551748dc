"""`/batch` into a client's buffer, as a client in any language would use it."""

import ctypes
import fcntl
import json
import mmap
import os
import socket
import struct
from contextlib import closing
from http.client import HTTPResponse
from pathlib import Path

import pytest
from samples import body_of, lay_out, numbered

from harness import KIB, MIB, Hold, Proxy, wait_until
from harness.store import Store

KEYS, SIZE = numbered(8), 10_000
MFD_ALLOW_SEALING, F_ADD_SEALS, F_SEAL_SHRINK, F_SEAL_WRITE = 2, 1033, 2, 8


def memfd(size, seals=F_SEAL_SHRINK, allocate=True):
    file = open(ctypes.CDLL(None).memfd_create(b"lent", MFD_ALLOW_SEALING), "r+b")  # noqa: SIM115
    file.truncate(size)
    if allocate:
        os.posix_fallocate(file.fileno(), 0, size)
    fcntl.fcntl(file, F_ADD_SEALS, seals)
    return file


class Lender:
    def __init__(self, proxy, file=None):
        self.socket, self.file = socket.socket(socket.AF_UNIX), file
        self.socket.connect(str(proxy.flags["unix_socket"]))

    def send(self, bucket, keys, place):
        body = json.dumps({"bucket": bucket, "keys": keys})
        head = f"host: localhost\r\nx-awning-buffer: {place}\r\ncontent-length: {len(body)}"
        request = f"POST /batch HTTP/1.1\r\n{head}\r\n\r\n{body}".encode()
        socket.send_fds(self.socket, [request], [self.file.fileno()] if self.file else [])
        self.file = None

    def ask(self, *request):
        self.send(*request)
        with closing(HTTPResponse(self.socket)) as response:
            response.begin()
            return response.status, response.read()

    def close(self):
        self.socket.close()


@pytest.fixture(scope="module")
def bucket(origin):
    return lay_out(origin, KEYS, SIZE)


@pytest.fixture(scope="module")
def proxy(origin, tmp_path_factory):
    with Proxy(origin, unix_socket=tmp_path_factory.mktemp("unix") / "s") as proxy:
        yield proxy


def is_mapped(proxy):
    return "memfd:lent" in Path(f"/proc/{proxy.process.pid}/maps").read_text()


def test_samples_lie_where_the_header_says_and_the_rest_come_in_the_reply(proxy, bucket):
    with memfd(64 * KIB) as file, closing(Lender(proxy, file)) as lender:
        memory = mmap.mmap(file.fileno(), 0)
        for _ in ("misses", "hits"):
            memory[:] = bytes(64 * KIB)
            status, reply = lender.ask(bucket, KEYS[:3], "100,25000,4096")
            heads = list(struct.iter_unpack("<IIQ", reply[:48]))
            assert (status, heads) == (200, [(0, 201, SIZE), (1, 201, SIZE), (2, 200, SIZE)])
            assert reply[48:] == body_of(KEYS[2], SIZE)
            placed = (body_of(key, SIZE).ljust(12 * KIB, b"\0") for key in KEYS[:2])
            assert memory[:] == (bytes(100) + b"".join(placed)).ljust(64 * KIB, b"\0")
        assert is_mapped(proxy)
    wait_until(lambda: not is_mapped(proxy), "the buffer to be let go")


@pytest.mark.parametrize(
    ("options", "place", "cause"),
    [
        (None, "0,10,1", "has not been passed"),
        ({"seals": 0}, "0,10,1", "sealed against shrinking"),
        ({"allocate": False}, "0,10,1", "all its pages allocated"),
        ({"seals": F_SEAL_SHRINK | F_SEAL_WRITE}, "0,10,1", "cannot be mapped"),
        ({}, "1,65536,1", "has only 65536 bytes"),
        ({}, f"{2**64 - 1},2,1", "has only 65536 bytes"),
        ({}, "0,10,0", "OFFSET,LENGTH,ALIGNMENT"),
        ({}, "all", "OFFSET,LENGTH,ALIGNMENT"),
    ],
)
def test_a_buffer_that_cannot_be_used_is_refused_with_the_cause(
    proxy, bucket, options, place, cause
):
    with (
        memfd(64 * KIB, **options or {}) as file,
        closing(Lender(proxy, None if options is None else file)) as lender,
    ):
        status, reply = lender.ask(bucket, KEYS, place)
    assert (status, cause in reply.decode()) == (400, True), reply


def test_a_client_that_frees_its_pages_or_leaves_in_mid_read_harms_nobody(proxy, bucket):
    for _ in range(20):
        with memfd(32 * MIB) as file, closing(Lender(proxy, file)) as lender:
            lender.send(bucket, KEYS * 300, f"0,{32 * MIB},1")
            with mmap.mmap(file.fileno(), 0) as memory:
                memory.madvise(mmap.MADV_REMOVE)
            with pytest.raises(PermissionError):
                file.truncate(0)
    assert proxy.s3.get(bucket, KEYS[0]).body == body_of(KEYS[0], SIZE)
    wait_until(lambda: not is_mapped(proxy), "the buffers to be let go")


def test_a_request_that_was_given_up_writes_nothing_over_a_later_one(
    serve, faulty, minio, tmp_path
):
    proxy = serve(faulty, unix_socket=tmp_path / "s")
    store = Store.new(proxy, minio)
    store.plant("slow", b"early")
    store.plant("quick", b"later")
    faulty.inject(hold := Hold(), "GET", "slow")
    with memfd(4 * KIB) as file:
        with closing(Lender(proxy, file)) as first:
            first.send(store.name, ["slow"], "0,4096,1")
            assert hold.reached.wait(60)
        with closing(Lender(proxy, file)) as second:
            assert second.ask(store.name, ["quick"], "0,4096,1")[0] == 200
        hold.release.set()
        wait_until(lambda: not is_mapped(proxy), "the first request to end")
        assert os.pread(file.fileno(), 5, 0) == b"later"
