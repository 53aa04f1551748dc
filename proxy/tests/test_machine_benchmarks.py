"""The commands for a GPU and for many cores, as far as two CPUs can run them."""

import importlib
import os

import pytest
from test_benchmarks import benchmark, table_rows

from harness import BINARY, REPOSITORY


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "proxy/benches")
    return lambda name: importlib.import_module(f"many_cores.{name}")


def test_the_gpu_checks_hold_on_a_cpu():
    parts = ["losses", "ranks", "buffers", "training"]
    run = benchmark("gpu", "--device", "cpu", "--small", "--parts", *parts)
    assert run.stdout.partition("## On cpu")[2].split() == [
        word for name in parts for word in (f"{name}:", "passed")
    ]


def test_the_gpu_command_does_not_pass_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(AssertionError, match="finds no GPU"):
        benchmark("gpu")


@pytest.mark.parametrize("options", [["kvikio"], ["training", "--timeout", 0.01]])
def test_a_part_that_did_not_run_to_its_end_fails_the_gpu_command(options):
    with pytest.raises(AssertionError, match="Not every part passed"):
        benchmark("gpu", "--device", "cpu", "--small", "--parts", *options)


@pytest.mark.parametrize("workload", ["batch-4KiB", "misses-110KiB"])
def test_scaling_compares_each_build_with_separate_proxies(workload):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    options = ["--proxy-cpus", *cpus, "--load-cpus", *cpus, "--fewer", "--rounds", 1]
    run = benchmark("scaling", "--workloads", workload, "--beside", BINARY, *options)
    _, *builds = run.stdout.split(f"**{workload}")
    assert len(builds) == 2
    for build in builds:
        rows = table_rows(build)
        assert [row[0] for row in rows] == ["1", "2", "2 proxies of 1"]
        assert all((float(row[-1]) > 0) == workload.startswith("misses") for row in rows)
        assert "Serial share on 2 CPUs" in build


def test_the_proxy_and_the_load_share_no_core(part):
    assert part("cpus").halves([[0, 1], [2, 3], [4, 5], [6, 7]]) == ([0, 2, 1, 3], [4, 6, 5, 7])
    assert [part("cpus").counts_up_to(most) for most in (1, 6, 8)] == [
        [1],
        [1, 2, 4, 6],
        [1, 2, 4, 8],
    ]


def test_a_ceiling_is_stated_only_where_the_proxy_is_the_limit(part):
    def conclusion(shared, separate, load_busy=0.5, keeper=0.1, rounds=3):
        def series(cpus, proxies, rate):
            seen = part("load").Round(rate, cpus, load_busy, {"keeper": keeper}, 0, True)
            return part("report").Series(cpus, proxies, [seen] * rounds)

        results = [series(1, 1, 1000), series(8, 1, shared), series(8, 8, separate)]
        return part("report").conclusion(results)

    # A tenth that is serial allows 1 / (0.1 + 0.9 / 6) = 4 where the machine allows 6.
    assert "10.0% against separate proxies. The ceiling is 10.0 times" in conclusion(4000, 6000)
    assert "no ceiling" in conclusion(4000, 6000, load_busy=0.95)
    assert "no ceiling" in conclusion(6100, 6000)
    assert "no ceiling" in conclusion(4000, 6000, rounds=1)
    assert "`keeper` is full, so the ceiling is 4,000/s" in conclusion(4000, 6000, keeper=1)
