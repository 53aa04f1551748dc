"""A peer's blocks go from its connection to the client's, whatever happens to either."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import unique, write

from harness import KIB, MIB, wait_until
from harness.cluster import pooled
from harness.store import noise

PASSED = "awning_peer_passed_bytes_total"
BODY = noise(48 * MIB + 300 * KIB)


@pytest.fixture
def cluster(root, tmp_path):
    with pooled(root, tmp_path, 3, memory="256MiB", cluster_lease="4s") as cluster:
        yield cluster


@pytest.fixture
def bucket(cluster, root):
    """Its object is cached, and the first node has connections free for the others' blocks."""
    bucket, node = write(root, unique("data"), {"large": BODY}), cluster.nodes[0]

    def is_passed_on():
        before = node.metric(PASSED)
        is_right = node.s3.get(bucket, "large").ok().body == BODY
        assert is_right
        return node.metric(PASSED) - before > len(BODY) - node.metric("awning_cache_bytes") - MIB

    wait_until(is_passed_on, "the peers' blocks to be passed on")
    return bucket


def begin(node, bucket):
    """A reply that has been read a little way, by a client that takes few bytes at a time."""
    connection = node.s3.connect()
    connection.connect()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
    connection.request("GET", f"/{bucket}/large")
    reply = connection.getresponse()
    return connection, reply, reply.read(5 * MIB + 11)


def test_ranges_and_slow_and_departing_clients_get_the_right_bytes(cluster, bucket):
    node, fetches = cluster.nodes[0], cluster.fetches()
    begin(node, bucket)[0].close()
    connection, reply, start = begin(node, bucket)
    for first, last in ((0, 8 * MIB - 1), (MIB + 1, 20 * MIB), (30 * MIB, len(BODY) - 1)):
        part = node.s3.get(bucket, "large", {"range": f"bytes={first}-{last}"})
        is_right = part.body == BODY[first : last + 1]
        assert (part.status, is_right) == (206, True)
    is_right = start + reply.read() == BODY
    connection.request("GET", f"/{bucket}/large", headers={"range": "bytes=-3"})
    assert (is_right, connection.getresponse().read()) == (True, BODY[-3:])
    connection.close()
    assert cluster.fetches() == fetches


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_reply_goes_on_from_the_origin_when_the_peers_fail_in_the_middle(cluster, bucket, how):
    node, *peers = cluster.nodes
    connection, reply, start = begin(node, bucket)
    for peer in peers:
        peer.process.send_signal(how)
    try:
        is_right = start + reply.read() == BODY
    finally:
        connection.close()
        for peer in peers:
            peer.kill()
    assert is_right


def test_when_all_ranks_load_one_file_the_origin_sends_it_once_and_all_nodes_serve_it(
    cluster, root
):
    bucket = write(root, unique("data"), {"weights": BODY})
    with ThreadPoolExecutor(6) as pool:
        loads = pool.map(
            lambda it: it.s3.get(bucket, "weights").ok().body == BODY, cluster.nodes * 2
        )
        assert all(loads)
    fetched = [node.metric("awning_origin_bytes_total", op="GetObject") for node in cluster.nodes]
    assert sum(fetched) == pytest.approx(len(BODY), rel=0.1)
    assert max(fetched) < 0.7 * len(BODY)
