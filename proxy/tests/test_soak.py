"""The soak still runs, for a few seconds and on a few connections."""

from test_benchmarks import benchmark


def test_a_short_soak_does_some_of_everything_and_finds_no_wrong_byte():
    run = benchmark("soak", "--minutes", 0.25, "--connections", 20, "--scale", 0.02)
    counts = dict(line.rsplit(": ", 1) for line in run.stdout.splitlines() if ": " in line)
    assert (counts["wrong answers"], counts["panics"]) == ("0", "0")
    for done in ("bytes checked", "samples", "swaps", "origin faults"):
        assert int(counts[done].replace(",", "")) > 0, done
