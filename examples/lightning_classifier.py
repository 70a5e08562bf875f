"""A classifier of Fashion-MNIST with Lightning. It needs `pip install lightning`.

Alone:     python lightning_classifier.py
As a job:  paceline run --workers 2 -- python lightning_classifier.py
"""

import argparse
import gzip
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy

from paceline.lightning import Trainer  # The one line that differs from a script for one device.

DATA = Path("/usr/share/datasets/fashion-mnist")

Batch = tuple[torch.Tensor, torch.Tensor]


def load(directory: Path, part: str) -> TensorDataset:
    def read(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress((directory / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    return TensorDataset(read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long())


class Classifier(pl.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(
            *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.SiLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(16 * 14 * 14, 10)),
        )
        self.accuracy = MulticlassAccuracy(10)

    def training_step(self, batch: Batch) -> torch.Tensor:
        loss = F.cross_entropy(self.network(batch[0] / 255), batch[1])
        self.log("loss", loss)
        return loss

    def validation_step(self, batch: Batch) -> None:
        self.accuracy.update(self.network(batch[0] / 255), batch[1])
        self.log("accuracy", self.accuracy)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a CNN until it stops improving.")
    parser.add_argument("--data", type=Path, default=DATA, help="a folder of IDX files")
    parser.add_argument("--steps", type=int, default=10_000, help="at most")
    parser.add_argument("--batch-size", type=int, default=128, help="over all workers")
    options = parser.parse_args()

    pl.seed_everything(0)
    watched = {"monitor": "accuracy", "mode": "max"}
    trainer = Trainer(
        max_steps=options.steps, callbacks=[EarlyStopping(**watched), ModelCheckpoint(**watched)]
    )
    trainer.fit(
        Classifier(),
        DataLoader(load(options.data, "train"), options.batch_size, shuffle=True),
        DataLoader(load(options.data, "t10k"), 500),
    )
    if trainer.is_global_zero:
        print(f"The best weights are in {trainer.checkpoint_callback.best_model_path}")


if __name__ == "__main__":
    main()
