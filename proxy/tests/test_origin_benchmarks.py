"""The benchmarks behind a cloud-like origin still run, at sizes too small to measure anything."""

from test_benchmarks import benchmark
from test_shard_benchmarks import tables


def test_far_origin_prints_each_part():
    expiry = ["--objects", 200, "--few", 40, "--ttl", 0.1, "--long-ttl", 0.1, "--rounds", 1]
    others = ["--first-byte", 0.01, "--small", 50, "--large", 2, "--mebibytes", 4]
    few, whole, job, prefetch, ranges = tables(benchmark("far_origin", *expiry, *others))
    assert [0 < int(row[4]) < 100 for row in few] == [True, True]
    assert (len(whole), whole[0][2]) == (4, "200")
    assert (job[0][4], int(job[1][4]) > 0) == ("0", True)
    assert [row[2] for row in prefetch] == ["1", "1", "2", "1", "2", "3"]
    assert [1 <= float(row[2]) < 100 for row in ranges] == [True] * 3


def test_clients_compares_both_ways():
    clients = ["DuckDB", "webdataset"]
    flags = ["--mebibytes", 4, "--first-byte", 0.001, "--rounds", 1, "--clients", *clients]
    [rows] = tables(benchmark("clients", *flags))
    assert [row[0] for row in rows] == ["DuckDB", "DuckDB", "webdataset"]
    assert all(float(row[4]) > 0.5 for row in rows)
