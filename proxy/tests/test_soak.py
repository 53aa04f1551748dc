"""The soak still runs, for a few seconds and on a few connections."""

from test_benchmarks import benchmark

COVERED = {
    "format": ["objects", "tar", "parquet", "tokens"],
    "sampler": ["policy", "stream", "auto", "shade", "carousel"],
    "origin": ["default", "s3", "folder", "azure", "gcs", "hub"],
    "path": ["shared"],
}


def test_a_short_soak_does_some_of_everything_and_finds_no_wrong_byte():
    small = ["--minutes", 0.25, "--connections", 20, "--scale", 0.02]
    # The proxy is still warming up when so short a run ends.
    run = benchmark("soak", *small, "--growth", 128)
    counts = dict(line.rsplit(": ", 1) for line in run.stdout.splitlines() if ": " in line)
    assert (counts["wrong answers"], counts["panics"]) == ("0", "0")
    samples = [f"samples of {what} {name}" for what, names in COVERED.items() for name in names]
    for done in ("bytes checked", "swaps", "origin faults", *samples):
        assert int(counts[done].replace(",", "")) > 0, done
