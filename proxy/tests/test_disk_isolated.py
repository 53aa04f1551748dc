"""Cases that need mounts, a sandbox or a second host. Each runs in namespaces of its own."""

import ctypes
import errno
import os
import struct
import subprocess
import sys
from pathlib import Path

from samples import body_of, lay_out, numbered

import awning
from harness import BINARY, KIB, Client, Keys, Proxy, clean_env, wait_until
from harness.disk import disk_errors, on_disk, restart_cleanly, warm
from harness.network import LocalClient, Network, isolated

KEYS, SIZE = numbered(100), 30 * KIB


def in_namespaces(case):
    """Makes a test of `case`, which gets a directory origin and a `Network`."""

    def test(tmp_path):
        env = {"AWNING_BIN": BINARY, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [*isolated(), "unshare", "--mount", "env", *(f"{k}={v}" for k, v in env.items())]
        command += [sys.executable, __file__, case.__name__, tmp_path]
        done = subprocess.run(command, env=clean_env(), capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr

    test.case = case
    return test


def mount(folder, *options):
    folder.mkdir()
    subprocess.run(["mount", *options, "none", folder], check=True)
    return folder


def assert_reads(proxy, bucket):
    """Returns how many came from disk."""
    responses = [proxy.s3.get(bucket, key).ok() for key in KEYS]
    assert [response.body for response in responses] == [body_of(key, SIZE) for key in KEYS]
    return sum(response.source == "disk" for response in responses)


@in_namespaces
def test_a_file_system_that_refuses_o_direct_is_used_through_the_page_cache(root, network):
    drive, bucket = mount(root.parent / "disk", "-t", "ramfs"), lay_out(root, KEYS, SIZE)
    with Proxy(root, disk_dir=drive, disk="8MiB", direct_reads=True) as proxy:
        assert (proxy.status()["drives"][0]["direct_io"], "O_DIRECT" in proxy.log) == (False, True)
        warm(proxy, bucket)
        restart_cleanly(proxy)
        assert assert_reads(proxy, bucket) == len(KEYS)
        reader = awning.DirectReader(bucket, client=awning.Client(proxy.url))
        batch = reader.read_into(KEYS[:1], awning.host_buffer(32 * KIB))
        assert (batch.paths, batch[0]) == (["buffered"], body_of(KEYS[0], SIZE))


def forbid_io_uring():
    """For this process and its children, with a seccomp filter, as Docker does."""
    load_number, skip_unless, give, io_uring_setup = 0x20, 0x15, 0x06, 425
    steps = [(load_number, 0, 0, 0), (skip_unless, 0, 1, io_uring_setup)]
    steps += [(give, 0, 0, 0x0005_0000 | errno.EPERM), (give, 0, 0, 0x7FFF_0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program, set_seccomp = struct.pack("HP", len(steps), ctypes.addressof(code)), 22
    assert ctypes.CDLL(None).prctl(set_seccomp, ctypes.c_ulong(2), program) == 0


@in_namespaces
def test_disk_hits_need_no_io_uring(root, network):
    forbid_io_uring()
    bucket = lay_out(root, KEYS, SIZE)
    with Proxy(root, disk_dir=root.parent / "disk", disk="8MiB") as proxy:
        warm(proxy, bucket)
        restart_cleanly(proxy)
        assert assert_reads(proxy, bucket) == len(KEYS)
        assert (disk_errors(proxy), proxy.log.count("cannot use io_uring")) == (0, 1)


@in_namespaces
def test_a_drive_smaller_than_the_budget_costs_only_misses(root, network):
    drive = mount(root.parent / "disk", "-t", "tmpfs", "-o", "size=1m")
    bucket = lay_out(root, KEYS, SIZE)
    with Proxy(root, disk_dir=drive, disk="8MiB", ttl="forever") as proxy:
        assert_reads(proxy, bucket)
        wait_until(lambda: disk_errors(proxy, "write"), "a failed write")
        restart_cleanly(proxy)
        assert on_disk(proxy) < len(KEYS)
        assert_reads(proxy, bucket)
        # A full cache must not stop writes to the origin, nor bring back what they replaced.
        for key in KEYS:
            proxy.s3.put(bucket, key, b"new").ok()
        proxy.restart()
        assert {proxy.s3.get(bucket, key).body for key in KEYS} == {b"new"}


@in_namespaces
def test_only_a_client_on_the_same_host_may_locate(root, network):
    keys, request = Keys("client", "client-secret"), {"bucket": lay_out(root, KEYS), "keys": KEYS}
    tier = {"disk_dir": root.parent / "disk", "disk": "8MiB", "direct_reads": True}
    with Proxy(root, keys=keys, listen=f"{network.HUB}:0", **tier) as proxy:
        remote = LocalClient(proxy.url, keys, machine=network.machine())
        assert Client(proxy.url, keys).post("/locate", request).status == 200
        assert remote.post("/batch", request).status == 200
        refused = remote.post("/locate", request)
        assert (refused.error, b"host" in refused.body) == ((403, "AccessDenied"), True)


if __name__ == "__main__":
    (origin := Path(sys.argv[2]) / "origin").mkdir()
    globals()[sys.argv[1]].case(origin, Network())
