"""Lays Fashion-MNIST out for the examples: `python -m training.prepare ORIGIN`, in examples/."""

import argparse
from pathlib import Path

from quickstart.fashion_mnist import BUCKET, DEBIAN_FOLDER, HEADER, Split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("origin", type=Path, help="the directory that the proxy will serve")
    parser.add_argument("--source", type=Path, default=DEBIAN_FOLDER, help="holds the IDX files")
    parser.add_argument("--train", type=int, default=60_000, help="how many training images")
    parser.add_argument("--val", type=int, default=10_000, help="how many test images")
    args = parser.parse_args()
    for folder, name, count in (("train", "train", args.train), ("val", "t10k", args.val)):
        try:
            split = Split.load(args.source, name)
        except FileNotFoundError as error:
            parser.error(f"{error.filename} is missing: install dataset-fashion-mnist")
        for index, label in enumerate(split.labels[:count]):
            path = args.origin / BUCKET / f"{folder}/{label}/{index:05}.pgm"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(HEADER + split.pixels[index].tobytes())
    print(f"s3://{BUCKET} is in {args.origin}")


if __name__ == "__main__":
    main()
