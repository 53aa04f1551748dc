"""The benchmarks still run, at sizes too small to measure anything."""

import json
import math
import os
import subprocess
import sys

from harness import BINARY, REPOSITORY, clean_env


def benchmark(name, *arguments):
    paths = (str(REPOSITORY / path) for path in ("proxy/tests", "sdk/python/src", "examples"))
    env = {"AWNING_BIN": str(BINARY), "PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, REPOSITORY / f"proxy/benches/{name}.py", *map(str, arguments)]
    run = subprocess.run(command, env=clean_env(env), capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return run


def table_rows(text):
    lines = [line for line in text.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines[2:]]


def test_hits_rewrites_its_table_and_chart(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("before\n<!-- hits -->\nstale\n<!-- /hits -->\nafter\n")
    small = ["--sizes", "4KiB", "--fewer", "--rounds", 1, "--peers", "nginx-cache", "bare"]
    run = benchmark("hits", *small, "--docs", tmp_path)
    assert page.read_text() == f"before\n<!-- hits -->\n\n{run.stdout}<!-- /hits -->\nafter\n"
    servers, conditions = run.stdout.split("\n**")
    rows = {row[0]: row[1:] for row in table_rows(servers)}
    nginx = ["nginx, static", "nginx, caching proxy"]
    assert list(rows) == ["Awning, `/batch`", "Awning", *nginx, "Bare socket loop", "A plain copy"]
    assert all(int(row[1].replace(",", "")) > 0 for row in rows.values())
    assert rows["nginx, static"][2:4] == ["1.00", "1.00"]
    assert [row[0] for row in table_rows(conditions)] == ["TLS 1.3", "1,000 connections"]
    assert "Bare socket loop" in (tmp_path / "img/hits.svg").read_text()


def test_local_reads_puts_each_way_beside_a_plain_copy():
    rows = table_rows(benchmark("local_reads", "--fewer", "--rounds", 1, "--seconds", 0.05).stdout)
    assert [row[4] == "1.00" for row in rows[::4]] == [True] * 3
    assert [row[0] for row in rows if "shared" in row[1]] == ["4 KiB", "110 KiB", "1 MiB"]


def test_a_large_cluster_survives_its_leader():
    small = ["--nodes", 3, "--samples", 3000, "--held", 5000, "--keys", 20_000, "--tokens", 640_000]
    traffic, held, jobs = benchmark("large_cluster", *small, "--lease", "2s").stdout.split("\n\n")
    assert [row[0] for table in (traffic, held) for row in table_rows(table)] == ["3", "3"]
    assert [row[0] for row in table_rows(jobs)] == ["20,000 keys", "640,000 token samples"]


def test_cold_reads_compares_both_ways():
    run = benchmark("cold_reads", "--objects", 40, "--mebibytes", 3, "--rounds", 1)
    rows = table_rows(run.stdout)
    assert [row[0].split(" of ")[0] for row in rows] == ["One object"] * 2 + ["40 objects"] * 2
    assert all(float(row[3]) > 0 for row in rows)


def test_many_objects_compares_with_the_first_count():
    run = benchmark("many_objects", "--counts", 2500, 5000, "--rounds", 1)
    first, second = table_rows(run.stdout)
    assert (first[0], first[2], second[0]) == ("2,500", "1.00", "5,000")


def test_small_objects_return_to_a_cache_that_large_ones_took_over():
    run = benchmark("memory_bound", "--mebibytes", 32, "--readers", 4, "--policies", "lru")
    _, small, large, again = (int(row[4].replace(",", "")) for row in table_rows(run.stdout))
    assert large < small / 10
    assert again > 0.85 * small


def test_accuracy_trains_each_task_and_resumes(tmp_path):
    only = "fashion-10%.*(keep|carousel|echo-seed0)|(language|tail)-10%.*short-seed0"
    arguments = ["--samples", 4800, "--folder", tmp_path, "--only", only, "--jobs", 1]
    first = benchmark("accuracy", *arguments)
    uniform, carousel = table_rows(first.stdout.split("\n**")[1])
    assert min(float(uniform[3]), float(carousel[3])) > 70
    assert 0.2 < float(carousel[1]) < 0.4
    for name, classes in ("fashion*echo", 10), ("language", 128), ("tail", 500):
        [result] = (json.loads(it.read_text()) for it in tmp_path.glob(f"4800/{name}-*.json"))
        assert result["loss"] < math.log(classes)
        assert result["fetches"] < 4 * 4800
    again = benchmark("accuracy", *arguments, "--plot", tmp_path / "plot.svg")
    assert "score=" in first.stderr
    assert (again.stdout, "score=" in again.stderr) == (first.stdout, False)
    assert "Data echoing" in (tmp_path / "plot.svg").read_text()
