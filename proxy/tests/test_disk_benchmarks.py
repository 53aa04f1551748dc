"""The disk tier's benchmarks still run, at sizes too small to measure anything."""

from test_benchmarks import benchmark, table_rows


def test_direct_reads_compares_with_http():
    run = benchmark("direct_reads", "--samples", 16, "--batch-size", 2, "--rounds", 1)
    rows = table_rows(run.stdout)
    assert ([row[0] for row in rows][2], rows[0][4]) == ("Direct", "1.00")


def test_warm_restart_counts_what_is_kept_and_times_the_start():
    assert "100.0% were kept" in benchmark("warm_restart", "kept", "--objects", 50).stdout
    assert benchmark("warm_restart", "ready", "--objects", 50).stdout.count("50 entries") == 4
