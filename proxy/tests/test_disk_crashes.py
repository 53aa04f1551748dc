"""A few rounds of what `proxy/benches/run crashes` does 200 times."""

from harness.crashes import Crashes


def test_kill_9_under_reads_and_writes_gives_no_wrong_or_resurrected_byte(tmp_path):
    counts = Crashes(tmp_path, seed=0).run(rounds=8)
    assert (counts["kills under load"], counts["kills while starting"]) == (8, 2)
    assert counts["first reads from disk after a restart"] > 0
