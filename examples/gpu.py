"""A convolutional network on Fashion-MNIST, on GPUs and in mixed precision.

Alone:     python gpu.py
As a job:  paceline run --workers 2 --set spec.microBatches=2 -- python gpu.py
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
    def layer(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.SiLU()]

    return nn.Sequential(
        *(*layer(1, 32), *layer(32, 64, 2), *layer(64, 64), *layer(64, 128, 2)),
        *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(128 * 7 * 7, 10)),
    )


def loss_of(model: nn.Module, batch: list[torch.Tensor], device: torch.device) -> torch.Tensor:
    images, labels = (each.to(device, non_blocking=True) for each in batch)
    with torch.autocast(device.type, torch.bfloat16):
        return F.cross_entropy(model(images / 255), labels)


@torch.no_grad()
def accuracy(model: nn.Module, dataset: TensorDataset, device: torch.device) -> float:
    model.eval()
    images, labels = (each.to(device) for each in dataset.tensors)
    guesses = torch.cat([model(some / 255).argmax(1) for some in images.split(500)])
    return int((guesses == labels).sum()) / len(labels)


def main() -> nn.Module:
    parser = argparse.ArgumentParser(description="Trains a CNN on Fashion-MNIST, on GPUs.")
    parser.add_argument("--data", type=Path, default=DATA, help="a folder of gzipped IDX files")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=256, help="over all trainers")
    parser.add_argument("--device", type=torch.device, default="cuda", help="each trainer's own")
    options = parser.parse_args()

    train, test = load(options.data, "train"), load(options.data, "t10k")
    model = make_model().to(options.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)

    job = paceline.distribute(model, optimizer, keep={"scheduler": scheduler})
    for step in job.steps(
        train, options.batch_size, steps=options.steps, shuffle=True, pin_memory=True
    ):
        for batch in step:
            loss = loss_of(model, batch, options.device)
            loss.backward()
            job.log(loss=loss)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()

    test_accuracy = job.once(lambda: accuracy(model, test, options.device))
    job.log(testAccuracy=test_accuracy)
    if job.is_chief:
        print(f"Test accuracy after {job.step} steps: {test_accuracy:.2%}")
    return model


if __name__ == "__main__":
    main()
