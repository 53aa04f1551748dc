"""The objects that the clients read. Each set of them has about the same size."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from shard_parts.corpus import Corpus

from harness import KIB
from harness.cloud import Body, MadeUp, files_under

FILES = 4
COLUMNS = [f"c{number}" for number in range(8)]
# DuckDB's default, which makes a column chunk of about 1 MB.
ROWS_IN_A_GROUP = 122_880
SMALL = 110 * KIB


def write(root: Path, size: int) -> Mapping[str, Body]:
    """One large object, small ones that come to a quarter of it, images in shards, and a table."""
    for kind in ("tar", "parquet"):
        Corpus.of_size(root, kind, FILES, size).write()
    (root / "table").mkdir()
    rng, rows = np.random.default_rng(0), size // FILES // len(COLUMNS) // 8
    for number in range(FILES):
        table = pa.table({name: rng.integers(1 << 62, size=rows) for name in COLUMNS})
        path = root / "table" / f"{number}.parquet"
        pq.write_table(table, path, row_group_size=ROWS_IN_A_GROUP, use_dictionary=False)
    sizes = {f"small/{number:06}": SMALL for number in range(size // 4 // SMALL)} | {"large": size}
    return files_under(root) | {key: MadeUp(key, size) for key, size in sizes.items()}
