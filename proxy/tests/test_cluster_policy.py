"""One policy for all nodes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from policy_modules import LRU

from harness import wait_until
from harness.cluster import pooled


@pytest.fixture
def cluster(root, tmp_path):
    with pooled(root, tmp_path, 2) as cluster:
        yield cluster


def in_force(node):
    policy = node.admin("GET", "/policy").ok().json()
    return policy["name"], policy["sha256"], policy["params"]


def assert_spreads(cluster, node, name):
    wanted = in_force(node)
    assert wanted[0] == name
    wait_until(lambda: all(in_force(it) == wanted for it in cluster.nodes), f"{name} everywhere")


def test_swaps_and_rollbacks_on_any_node_reach_all_and_late_joiners(cluster):
    first, second = cluster.nodes
    first.set_policy("carousel", fetch=0.5)
    assert_spreads(cluster, first, "carousel")
    # A custom section makes it a module that no node has built in.
    second.admin("PUT", "/policy", LRU + b"\x00\x05\x04mine").ok()
    assert_spreads(cluster, second, "lru")
    assert first.admin("PUT", "/policy", b"not a module").status == 400

    (late,) = cluster.grow(policy="keep")
    assert_spreads(cluster, second, "lru")
    late.admin("POST", "/policy/rollback").ok()
    assert_spreads(cluster, late, "carousel")
    assert in_force(first)[2]["fetch"] == 0.5
    first.admin("POST", "/policy/rollback").ok()
    assert_spreads(cluster, first, "shade")
    assert second.admin("POST", "/policy/rollback").status == 409


def test_swaps_on_two_nodes_at_once_end_in_one_policy(cluster):
    def swap(node, name):
        return node.admin("PUT", "/policy", {"name": name}).status

    with ThreadPoolExecutor() as pool:
        assert 200 in list(pool.map(swap, cluster.nodes, ["lru", "lfu"]))
    cluster.grow()
    wait_until(lambda: {in_force(node)[0] for node in cluster.nodes} in ({"lru"}, {"lfu"}))
