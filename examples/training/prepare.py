"""Lays data out for the examples: `python -m training.prepare ORIGIN`, in examples/.

Fashion-MNIST becomes loose images and Parquet files. Python's own documentation and source
become two corpora of token files, with one token for each byte.
"""

import argparse
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from quickstart.fashion_mnist import BUCKET, DEBIAN_FOLDER, HEADER, Split

ROWS_IN_A_FILE = 10_000
TOKEN_FILES = 4


def write_images(bucket: Path, folder: str, split: Split, count: int) -> None:
    rows = []
    for index, label in enumerate(split.labels[:count]):
        path = bucket / f"{folder}/{label}/{index:05}.pgm"
        path.parent.mkdir(parents=True, exist_ok=True)
        body = HEADER + split.pixels[index].tobytes()
        path.write_bytes(body)
        rows.append({"image": {"bytes": body, "path": path.name}, "label": int(label)})
    (bucket / "parquet" / folder).mkdir(parents=True, exist_ok=True)
    for first in range(0, len(rows), ROWS_IN_A_FILE):
        table = pa.Table.from_pylist(rows[first : first + ROWS_IN_A_FILE])
        pq.write_table(table, bucket / f"parquet/{folder}/{first:05}.parquet", row_group_size=100)


def write_tokens(folder: Path, text: bytes) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tokens = np.frombuffer(text, np.uint8).astype("<u2")
    for number, part in enumerate(np.array_split(tokens, TOKEN_FILES)):
        part.tofile(folder / f"{number}.bin")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("origin", type=Path, help="the directory that the proxy will serve")
    parser.add_argument("--source", type=Path, default=DEBIAN_FOLDER, help="holds the IDX files")
    parser.add_argument("--train", type=int, default=60_000, help="how many training images")
    parser.add_argument("--val", type=int, default=10_000, help="how many test images")
    parser.add_argument("--tokens", type=int, default=1_000_000, help="the most in each corpus")
    args = parser.parse_args()
    for folder, name, count in (("train", "train", args.train), ("val", "t10k", args.val)):
        try:
            split = Split.load(args.source, name)
        except FileNotFoundError as error:
            parser.error(f"{error.filename} is missing: install dataset-fashion-mnist")
        write_images(args.origin / BUCKET, folder, split, count)
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    corpora = {
        "prose": "".join(topics.values()).encode(),
        "code": b"".join(module.read_bytes() for module in modules),
    }
    for name, text in corpora.items():
        write_tokens(args.origin / "text" / name, text[: args.tokens])
    print(f"s3://{BUCKET} and s3://text are in {args.origin}")


if __name__ == "__main__":
    main()
