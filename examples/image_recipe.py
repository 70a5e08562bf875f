"""A CNN on Fashion-MNIST with mixup, an average of its weights, and a stop when that stops gaining.

The job's model is the best average that was seen.

Alone:     python image_recipe.py
As a job:  paceline run --workers 2 -- python image_recipe.py
"""

import argparse
import copy
import gzip
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import Subset, TensorDataset

import paceline

DATA = Path("/usr/share/datasets/fashion-mnist")
PATIENCE = 5  # In evaluations.


def load(directory: Path, part: str) -> TensorDataset:
    def read(name: str, header: int) -> Tensor:
        content = gzip.decompress((directory / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    return TensorDataset(read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long())


def make_model() -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.SiLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Dropout(0.2), nn.Linear(32 * 7 * 7, 128), nn.SiLU()]
    return nn.Sequential(*stage(1, 16), *stage(16, 32), *head, nn.Linear(128, 10))


def mix_up(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Blends each image and its label with another of the same micro-batch."""
    share, partners = np.random.beta(0.2, 0.2), torch.randperm(len(labels))
    pixels, targets = images / 255, F.one_hot(labels, 10).float()
    return pixels[partners].lerp(pixels, share), targets[partners].lerp(targets, share)


def accuracy(job: paceline.Job, model: nn.Module, dataset: Any) -> float:
    @torch.no_grad()
    def count_right(batch: list[Tensor]) -> int:
        return int((model.eval()(batch[0] / 255).argmax(1) == batch[1]).sum())

    return sum(job.evaluate(dataset, count_right, batch_size=100)) / len(dataset)


def main() -> nn.Module:
    parser = argparse.ArgumentParser(description="Trains a CNN on Fashion-MNIST, by a full recipe.")
    parser.add_argument("--data", type=Path, default=DATA, help="a folder of gzipped IDX files")
    parser.add_argument("--steps", type=int, default=3000, help="at the most")
    parser.add_argument("--batch-size", type=int, default=128, help="over all workers")
    options = parser.parse_args()

    whole = load(options.data, "train")
    held_out = len(whole) // 12
    validation, train = Subset(whole, range(held_out)), Subset(whole, range(held_out, len(whole)))
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=options.steps)
    ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.98), use_buffers=True)
    best: dict[str, Any] = {"accuracy": -1.0}
    evaluate_every = max(options.steps // 15, 1)

    job = paceline.distribute(
        model, optimizer, keep={"scheduler": scheduler, "ema": ema, "best": best}
    )
    for step in job.steps(train, options.batch_size, steps=options.steps, shuffle=True):
        for images, labels in step:
            inputs, targets = mix_up(images, labels)
            loss = F.cross_entropy(model(inputs), targets, label_smoothing=0.05)
            loss.backward()
            job.log(loss=loss)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        ema.update_parameters(model)

        if step.number % evaluate_every == 0:
            now = accuracy(job, ema, validation)
            if job.is_chief:
                print(f"Step {step.number}: loss {step.logged['loss']:.3f}, validation {now:.2%}")
            if now > best["accuracy"]:
                weights = copy.deepcopy(ema.module.state_dict())
                best.update(accuracy=now, step=step.number, weights=weights)
            elif step.number - best["step"] >= PATIENCE * evaluate_every:
                break

    model.load_state_dict(best["weights"])
    test_accuracy = accuracy(job, model, load(options.data, "t10k"))
    job.log(testAccuracy=test_accuracy, bestStep=best["step"])
    if job.is_chief:
        print(f"Test accuracy after {job.step} steps: {test_accuracy:.2%}")
    return model


if __name__ == "__main__":
    main()
