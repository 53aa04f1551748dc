"""Training on other stores than S3."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scripts
import torch  # noqa: F401

import awning
from harness import BINARY, clean_env
from harness.gcs import Gcs
from harness.hub import Hub

ROWS, FILES = 1024, 8
RANKS = """
import awning, torch.distributed as dist, sys
dist.init_process_group("gloo")
rows = awning.ParquetDataset("s3://hub/data", lambda _, row: row["number"])
loader, seen = awning.DataLoader(rows, 32, sampling="stream"), [None] * 8
for epoch in range(2):
    dist.all_gather_object(seen, [number for batch in loader for number in batch.tolist()])
    assert sorted(sum(seen, [])) == list(range(len(rows)))
dist.destroy_process_group()
"""
STARTED = """
import torch  # conda's build needs a newer libstdc++ than pyarrow would load.
import awning, json, os, pathlib, signal, sys, time
awning.start(memory="64MiB", linger=0)
folder = pathlib.Path(sys.argv[1])
urls = ["hf://datasets/owner/corpus/data/*.parquet", "gs://own/0.parquet"]
urls += [folder, folder / "1.parquet", f"{folder}/{{0..2}}.parquet"]
datasets = [awning.ParquetDataset(url, lambda _, row: row["number"]) for url in urls]
print(json.dumps([len(it) for it in datasets]))
mix = awning.Mix([(datasets[1], 1), (datasets[3], 1)])
(record,) = pathlib.Path(os.environ["XDG_CACHE_HOME"]).glob("awning/*/proxy.json")
numbers = []
for batch in awning.DataLoader(mix, 256, sampling="stream"):
    if not numbers:
        os.kill(json.loads(record.read_text())["pid"], signal.SIGKILL)
    numbers += batch.tolist()
print(sorted(numbers) == list(range(2048)), datasets[0][-1])
"""


def file(number):
    numbers = range(number * ROWS, (number + 1) * ROWS)
    table = pa.table({"number": numbers, "data": [os.urandom(2048) for _ in numbers]})
    pq.write_table(table, buffer := io.BytesIO(), row_group_size=32)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def files():
    return {f"{number}.parquet": file(number) for number in range(FILES)}


@pytest.fixture
def hub(files):
    with Hub() as hub:
        hub.commit("owner/corpus", {f"data/{key}": data for key, data in files.items()})
        yield hub


def test_eight_ranks_train_from_the_hub_and_fetch_each_byte_once_an_epoch(
    serve, root, hub, files, tmp_path
):
    env = {"HF_ENDPOINT": hub.endpoint}
    proxy = serve(root, bucket="hub=hf://datasets/owner/corpus", memory="8MiB", env=env)
    (tmp_path / "train.py").write_text(RANKS)
    result = scripts.run(proxy, tmp_path / "train.py", ranks=8)
    assert result.returncode == 0, result.stdout
    assert (hub.counts.refused, hub.counts.resolves) == (0, FILES)
    assert hub.counts.bytes < 2 * sum(map(len, files.values()))


def test_a_started_proxy_serves_urls_and_paths_also_after_a_crash(hub, files, tmp_path):
    (folder := tmp_path / "My data").mkdir()
    for key, data in files.items():
        (folder / key).write_bytes(data)
    with Gcs() as gcs:
        gcs.make_bucket("own", public=True)
        gcs.put("own", "0.parquet", files["0.parquet"])
        env = {"HF_ENDPOINT": hub.endpoint, "STORAGE_EMULATOR_HOST": gcs.endpoint}
        env |= {"PYTHONPATH": str(Path(awning.__file__).parents[1]), "AWNING_BIN": str(BINARY)}
        env |= {"XDG_CACHE_HOME": str(tmp_path / "caches"), "HOME": str(tmp_path)}
        command = [sys.executable, "-c", STARTED, folder]
        lines = subprocess.check_output(command, env=clean_env(env), text=True).splitlines()
    assert json.loads(lines[0]) == [count * ROWS for count in (FILES, 1, FILES, 1, 3)]
    assert lines[1] == f"True {FILES * ROWS - 1}"


def test_without_a_started_proxy_another_kind_of_url_gets_advice(proxy):
    with pytest.raises(ValueError, match=r"call awning\.start\(\) first"):
        awning.Dataset("gs://bucket/folder")
