"""Placement under a real kernel with two NUMA nodes. One boot of `guest/scenario` serves all."""

import json
import re

import pytest
from guest import CPUS, FETCH_SECONDS, NODE_MIB, RUN_SECONDS, run_scenario

from harness import KIB, MIB, Metrics

OBJECTS = 1024
SIZE = 16 * KIB
FRAME_HEADER = 16
PAGE = 4 * KIB

pytestmark = pytest.mark.timeout(FETCH_SECONDS + RUN_SECONDS + 60)
each_node = pytest.mark.parametrize("node", CPUS)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    objects = {f"/origin/data/{number:04}": b"x" * SIZE for number in range(OBJECTS)}
    return run_scenario(objects, tmp_path_factory.mktemp("guest"))


def mappings(numa_maps):
    """The memory policy of each mapping, and its pages on each node."""
    for line in numa_maps.splitlines():
        pages = {int(node): int(count) for node, count in re.findall(r" N(\d+)=(\d+)", line)}
        yield line.split()[1], pages, line


def pinning(status):
    """The name and the allowed CPUs of each task."""
    return re.findall(r"^Name:\t(.*?)$.*?^Cpus_allowed_list:\t(\S+)", status, re.M | re.S)


def local_share(seen, epoch):
    """Of an epoch's reads, which must all have succeeded and been counted."""
    replies = [int(size) for size in seen[f"{epoch}.bytes"].split()]
    assert replies == [OBJECTS // 2 * (FRAME_HEADER + SIZE)] * 2
    before, after = Metrics(seen[f"{epoch}.before"]), Metrics(seen[f"{epoch}.after"])
    local, remote = (
        after.total("awning_numa_reads_total", locality=locality)
        - before.total("awning_numa_reads_total", locality=locality)
        for locality in ("local", "remote")
    )
    assert local + remote == OBJECTS
    return local / OBJECTS


def test_topology_shows_both_nodes(seen):
    nodes = json.loads(seen["topology"])["nodes"]
    assert {it["node"]: it["cpus"] for it in nodes} == {0: [0, 1], 1: [2, 3]}
    assert all(NODE_MIB * MIB / 2 < it["memory"] <= NODE_MIB * MIB for it in nodes)


@each_node
def test_run_binds_cpus_and_memory(seen, node):
    assert pinning(seen[f"run-{node}.status"]) == [("cat", CPUS[node])]
    found = list(mappings(seen[f"run-{node}.numa_maps"]))
    assert {policy for policy, _, _ in found} == {f"bind:{node}"}
    # A file's pages are shared, and stay wherever they were first read.
    own = [pages for _, pages, line in found if "file=" not in line and "anon=" in line]
    assert set().union(*own) == {node}


@each_node
def test_a_partitions_pages_are_on_its_node(seen, node):
    cached = Metrics(seen["placed.before"]).total("awning_cache_objects", partition=node)
    assert 0.4 * OBJECTS < cached < 0.6 * OBJECTS
    found = mappings(seen["proxy.numa_maps"])
    (arena,) = [pages for policy, pages, _ in found if policy == f"prefer:{node}"]
    assert set(arena) == {node}
    assert arena[node] * PAGE >= cached * SIZE


def test_workers_and_keepers_are_pinned_to_their_nodes(seen):
    threads = {it for it in pinning(seen["threads"]) if re.fullmatch(r"(worker|keeper)-\d+", it[0])}
    keepers = {(f"keeper-{node}", cpus) for node, cpus in CPUS.items()}
    workers = {(f"worker-{cpu}", CPUS[cpu // 2]) for cpu in range(4)}
    assert threads == keepers | workers


def test_planned_reads_are_local_with_places(seen):
    assert local_share(seen, "placed") >= 0.9


def test_about_half_are_local_without_places(seen):
    assert 0.4 < local_share(seen, "unplaced") < 0.6


def test_ranks_that_run_on_each_others_nodes_read_remotely(seen):
    assert local_share(seen, "misplaced") <= 0.1


def test_a_full_node_takes_remote_memory_and_says_so(seen):
    assert int(seen["full.bytes"]) == 64 * MIB
    assert Metrics(seen["full.metrics"]).total("awning_cache_bytes", partition=1) > 16 * MIB
    assert seen["full.log"].count("node 1 is full, so part of its cache is remote memory") == 1
    assert "remote memory" not in seen["log"]
