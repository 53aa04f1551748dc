"""The benchmarks of sharded data still run, at sizes too small to measure anything."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from test_benchmarks import benchmark, table_rows

SMALL = ["--mebibytes", 24, "--shards", 4, "--first-byte", 0.001]


def tables(run):
    return [table_rows(part) for part in run.stdout.split("\n**")[1:]]


def test_each_format_is_read_beside_a_peer():
    flags = ["--parts", "busy", "--step", 0.01, "--caches", 200, "--peers", "webdataset"]
    tar, parquet, tokens = tables(benchmark("shards", *SMALL, *flags))
    assert [row[0] for row in tar] == ["Awning", "Awning, first launch", "webdataset"]
    assert (tar[2][5], tar[2][6]) == ("1.00", "4")
    for row in [*tar, *parquet, *tokens]:
        assert 0 < float(row[2].rstrip("%")) <= 100
        assert 0.99 <= float(row[5]) <= 1.05


def test_fetches_launches_and_a_resumed_job_are_counted():
    flags = ["--parts", "fetches", "relaunch", "billion", "--formats", "tokens", "--epochs", 2]
    run = benchmark("shards", *SMALL, *flags, "--copies", 1, "--samples", 10**5, "--steps", 3)
    fetches, launches, job = tables(run)
    assert [(row[1], len(row[2].split())) for row in fetches] == [
        ("`stream`", 3),
        ("`carousel`", 2),
    ]
    first, *later = (float(row[3].rstrip("%")) for row in launches)
    assert (first >= 100, len(later)) == (True, 3)
    assert max(later) < 50
    assert [row[1] for row in job[-2:]] == ["12,000 of 12,000", "0"]


def test_accuracy_is_measured_for_each_order(tmp_path):
    rows = []
    for number in range(1000):
        label, file = number % 4, io.BytesIO()
        Image.new("RGB", (32, 32), (label * 80, 240 - label * 80, number % 50)).save(file, "JPEG")
        rows.append({"img": {"bytes": file.getvalue(), "path": None}, "fine_label": label})
    for split in ("train", "test"):
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"{split}-0.parquet")
    flags = ["--seeds", 2, "--epochs", 1, "--shards", 4, "--jobs", 1]
    [(full, stream, peer)] = tables(benchmark("shard_accuracy", tmp_path, *flags))
    assert [row[0] for row in (full, stream, peer)] == [
        "A full shuffle",
        "`stream`",
        "`webdataset`",
    ]
    assert float(full[4]) == 4 > float(peer[4])
    assert float(full[1]) > 25
