"""Lightning, on one device or several. The loader finds its rank by itself."""

from typing import Any

import lightning as L
import torch
import torch.nn.functional as F
from common import parser, perceptron, transform
from torchmetrics.classification import MulticlassStatScores

import awning


class Classifier(L.LightningModule):
    def __init__(self, classes: int, loader: awning.DataLoader) -> None:
        super().__init__()
        self.model = perceptron(classes)
        self.loader = loader
        self.scores = MulticlassStatScores(classes, average="micro")

    def train_dataloader(self) -> awning.DataLoader:
        return self.loader

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        x, y = batch
        return self.loader.report(F.cross_entropy(self.model(x), y, reduction="none"))

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        x, y = batch
        self.scores.update(self.model(x), y)

    def on_validation_epoch_end(self) -> None:
        correct, *_, count = self.scores.compute()
        self.print(f"accuracy {correct / count:.1%} on {count} images")
        self.scores.reset()

    # Lightning restores a loader's state by itself only in mid-epoch.
    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["loader"] = self.loader.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.loader.load_state_dict(checkpoint["loader"])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--devices", type=int, default=1)
    options.add_argument("--resume", help="a checkpoint to go on from")
    args = options.parse_args()
    data = awning.ImageFolder(f"{args.url}/train", transform)
    held_out = awning.ImageFolder(f"{args.url}/val", transform, classes=data.classes)
    loader = awning.DataLoader(
        data, batch_size=128, num_workers=args.workers, sampling="carousel", epochs=args.epochs
    )
    trainer = L.Trainer(
        max_epochs=args.epochs, devices=args.devices, logger=False, enable_progress_bar=False
    )
    trainer.fit(
        Classifier(len(data.classes), loader),
        val_dataloaders=awning.DataLoader(held_out, batch_size=512, sampling="uniform"),
        ckpt_path=args.resume,
    )


if __name__ == "__main__":
    main()
