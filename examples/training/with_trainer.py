# mypy: allow-untyped-calls
"""Hugging Face's `Trainer` on Parquet files, with a tiny ConvNeXt."""

import io
from typing import Any

from common import checksum, parser, transform
from PIL import Image
from transformers import ConvNextConfig, ConvNextForImageClassification, TrainingArguments, set_seed

import awning  # changed


def decode(key: str, row: dict[str, Any]) -> dict[str, Any]:  # changed
    image = Image.open(io.BytesIO(row["image"]["bytes"]))
    return {"pixel_values": transform(image), "labels": row["label"]}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sampling", default="carousel")
    options.add_argument("--resume", action="store_true", help="from the latest checkpoint")
    options.add_argument("--save-steps", type=int, default=500)
    args = options.parse_args()
    data = awning.ParquetDataset(f"{args.url}/parquet/train", decode)  # changed
    held_out = awning.ParquetDataset(f"{args.url}/parquet/val", decode)  # changed

    set_seed(0)
    sizes: dict[str, Any] = {"num_stages": 2, "hidden_sizes": [16, 64], "depths": [1, 1]}
    image: dict[str, Any] = {"patch_size": 7, "num_channels": 1, "num_labels": 10}
    model = ConvNextForImageClassification(ConvNextConfig(**sizes, **image))
    setup = TrainingArguments(
        "checkpoints",
        num_train_epochs=args.epochs,
        per_device_train_batch_size=16,
        gradient_accumulation_steps=2,
        learning_rate=3e-3,
        save_steps=args.save_steps,
        dataloader_num_workers=args.workers,
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = awning.hf.Trainer(model, setup, train_dataset=data, sampling=args.sampling)  # changed
    trainer.train(resume_from_checkpoint=args.resume)

    result: Any = trainer.predict(held_out)  # type: ignore[arg-type]
    if trainer.is_world_process_zero():
        right = result.predictions.argmax(1) == result.label_ids
        print(f"accuracy {right.mean():.1%} on {len(right)} images")
        print(f"weights {checksum(model)}")


if __name__ == "__main__":
    main()
