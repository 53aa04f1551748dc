"""What a script shows while a dataset takes long to index."""

import logging
import re
import sys

import pytest
from samples import shard

import awning
from harness import Delay, Refuse


@pytest.fixture
def index_slowly(serve, minio, faulty, monkeypatch):
    monkeypatch.setattr("awning._progress._BAR_SECONDS", 0)
    monkeypatch.setattr("awning._progress._LINE_SECONDS", 0)
    bucket = minio.bucket({f"{number}.tar": shard({"a.txt": b"1"}) for number in range(4)})
    client = awning.Client(serve(faulty).url)
    faulty.inject(Delay(3), method="GET", key="3.tar")
    return lambda: awning.TarDataset(f"s3://{bucket}", client=client)


def test_a_terminal_gets_a_bar_which_is_then_cleared(index_slowly, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert len(index_slowly()) == 4
    *_, bar, after = capsys.readouterr().err.split("\r\x1b[K")
    assert re.search(r"\[#{15}\.{5}\] 3 of 4 files, 3 samples so far$", bar), bar
    assert after == ""


def test_a_log_gets_whole_lines(index_slowly, caplog, capsys):
    with caplog.at_level(logging.INFO, "awning"):
        index_slowly()
    assert "3 of 4 files" in caplog.messages[-1]
    assert capsys.readouterr().err == ""


def test_a_listing_that_always_fails_ends_with_its_cause(serve, minio, faulty):
    bucket = minio.bucket({"a": b"1"})
    client = awning.Client(serve(faulty).url, timeout=1)
    faulty.inject(Refuse(500, "InternalError"), method="GET")
    with pytest.raises(awning.UnavailableError, match=rf"{bucket}.*Injected"):
        awning.Dataset(f"s3://{bucket}", client=client)
