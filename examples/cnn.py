"""A convolutional network with BatchNorm, on Fashion-MNIST.

Alone:     python cnn.py
As a job:  paceline run --workers 2 -- python cnn.py
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

import paceline

DATA = Path("/usr/share/datasets/fashion-mnist")


def load(directory: Path, part: str) -> TensorDataset:
    def read(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress((directory / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    return TensorDataset(read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long())


def make_model() -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.SiLU(), nn.AvgPool2d(2)]

    return nn.Sequential(
        *stage(1, 16),
        *stage(16, 32),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 128),
        nn.SiLU(),
        nn.Linear(128, 10),
    )


@torch.no_grad()
def count_right(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> int:
    return int((model.eval()(images / 255).argmax(1) == labels).sum())


def main() -> nn.Module:
    parser = argparse.ArgumentParser(description="Trains a CNN on Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default=DATA, help="a folder of gzipped IDX files")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--batch-size", type=int, default=128, help="over all workers")
    options = parser.parse_args()

    train, test = load(options.data, "train"), load(options.data, "t10k")
    model = make_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, eps=1e-4)

    job = paceline.distribute(model, optimizer)
    for step in job.steps(train, options.batch_size, steps=options.steps, shuffle=True):
        for images, labels in step:
            loss = F.cross_entropy(model(images / 255), labels)
            loss.backward()
            job.log(loss=loss)
        optimizer.step()
        optimizer.zero_grad()

    right = job.evaluate(test, lambda batch: count_right(model, *batch), batch_size=100)
    test_accuracy = sum(right) / len(test)
    job.log(testAccuracy=test_accuracy)
    if job.is_chief:
        print(f"Test accuracy after {job.step} steps: {test_accuracy:.2%}")
    return model


if __name__ == "__main__":
    main()
