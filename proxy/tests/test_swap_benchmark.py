"""The benchmark of swaps still runs, at a size too small to measure anything."""

from test_benchmarks import benchmark


def test_swap_prints_costs_and_a_row_for_each_load():
    run = benchmark("swap", "--objects", 2000, "--seconds", 1, "--policies", "lru")
    rows = [line.strip("| ").split(" | ") for line in run.stdout.splitlines() if "`lru`" in line]
    assert [row[0] for row in rows] == ["`lru`", "`lru`, steady", "`lru`, saturated"]
    assert all(float(row[1].replace(",", "")) > 0 for row in rows)
