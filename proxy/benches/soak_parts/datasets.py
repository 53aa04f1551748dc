"""What the trainers read. Every bucket has the same keys with other bytes, so a mix-up shows."""

from samples import chunks, numbered
from sharded import Data, dataset, parquet_data, tar_data

from harness import KIB
from soak_parts.objects import content

FORMATS = ("objects", "tar", "parquet", "tokens")
SHARDS = 4


def datasets(seed: int, scale: float) -> dict[str, Data]:
    """One in each format, in a folder of that name. `scale` 1 is about 24 MiB in all."""
    per_shard = max(16, round(200 * scale))

    def bodies(format: str) -> list[bytes]:
        return [content(f"{seed} {format} {at}", KIB, 32 * KIB) for at in range(SHARDS * per_shard)]

    loose = bodies("objects")
    keys = numbered(len(loose), "set/")
    made = {
        "objects": Data(dict(zip(keys, loose, strict=True)), {"prefix": "set/"}, loose),
        "tar": tar_data(list(chunks(bodies("tar"), per_shard))),
        "parquet": parquet_data(list(chunks(bodies("parquet"), per_shard)), row_group_size=8),
        "tokens": dataset("tokens", SHARDS, per_shard, seed),
    }
    return {format: in_folder(format, data) for format, data in made.items()}


def in_folder(folder: str, data: Data) -> Data:
    objects = {f"{folder}/{key}": body for key, body in data.objects.items()}
    return Data(
        objects, data.fields | {"prefix": f"{folder}/{data.fields['prefix']}"}, data.samples
    )
