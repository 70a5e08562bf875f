"""A small residual network on Fashion-MNIST, with augmentation, a scheduler and loader workers.

Alone:     python resnet.py
As a job:  paceline run --workers 2 -- python resnet.py
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import Dataset

import paceline

DATA = Path("/usr/share/datasets/fashion-mnist")


class Images(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, directory: Path, part: str, *, augment: bool) -> None:
        def read(name: str, header: int) -> Tensor:
            content = gzip.decompress((directory / f"{part}-{name}-ubyte.gz").read_bytes())
            return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

        self.images = read("images-idx3", 16).view(-1, 1, 28, 28)
        self.labels = read("labels-idx1", 8).long()
        self.augment = augment

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image = self.images[index] / 255
        if self.augment:  # The job seeds the global generator, so this repeats after a restart.
            top, left = torch.randint(5, (2,)).tolist()
            image = F.pad(image, (2, 2, 2, 2))[:, top : top + 28, left : left + 28]
            if torch.rand(()) < 0.5:
                image = image.flip(-1)
        return image, self.labels[index]


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            convolution(inputs, outputs, 3, stride), nn.SiLU(), convolution(outputs, outputs, 3)
        )
        same_shape = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if same_shape else convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.shortcut(x) + self.residual(x))


def make_model() -> nn.Module:
    return nn.Sequential(
        convolution(1, 16, 3),
        nn.SiLU(),
        Block(16, 16, stride=1),
        Block(16, 32, stride=2),
        Block(32, 64, stride=2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


@torch.no_grad()
def count_right(model: nn.Module, images: Tensor, labels: Tensor) -> int:
    return int((model.eval()(images).argmax(1) == labels).sum())


def main() -> nn.Module:
    parser = argparse.ArgumentParser(description="Trains a residual network on Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default=DATA, help="a folder of gzipped IDX files")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=128, help="over all workers")
    parser.add_argument("--loaders", type=int, default=1, help="processes for each trainer")
    options = parser.parse_args()

    train = Images(options.data, "train", augment=True)
    test = Images(options.data, "t10k", augment=False)
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, nesterov=True, weight_decay=5e-4)
    peak_rate = 0.1 * options.batch_size / 128  # A smaller batch is noisier.
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, peak_rate, total_steps=options.steps)

    job = paceline.distribute(model, optimizer, keep={"scheduler": scheduler})
    for step in job.steps(
        train, options.batch_size, steps=options.steps, shuffle=True, num_workers=options.loaders
    ):
        for images, labels in step:
            loss = F.cross_entropy(model(images), labels)
            loss.backward()
            job.log(loss=loss)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()

    right = job.evaluate(test, lambda batch: count_right(model, *batch), batch_size=100)
    test_accuracy = sum(right) / len(test)
    job.log(testAccuracy=test_accuracy)
    if job.is_chief:
        print(f"Test accuracy after {job.step} steps: {test_accuracy:.2%}")
    return model


if __name__ == "__main__":
    main()
