"""A GAN that draws Fashion-MNIST. Each step has a pass for the critic, and one for the generator.

Alone:     python gan.py --picture clothes.pgm
As a job:  paceline run --workers 2 -- python gan.py --picture clothes.pgm
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import TensorDataset

import paceline

DATA = Path("/usr/share/datasets/fashion-mnist")
NOISE = 64


def load(directory: Path) -> TensorDataset:
    content = gzip.decompress((directory / "train-images-idx3-ubyte.gz").read_bytes())
    pixels = torch.tensor(np.frombuffer(content, np.uint8, offset=16))
    return TensorDataset(pixels.view(-1, 1, 28, 28))


def make_generator() -> nn.Module:
    return nn.Sequential(
        *(
            nn.Linear(NOISE, 64 * 7 * 7),
            nn.Unflatten(1, (64, 7, 7)),
            nn.GroupNorm(8, 64),
            nn.ReLU(),
        ),
        *(nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.GroupNorm(8, 32), nn.ReLU()),
        *(nn.ConvTranspose2d(32, 1, 4, 2, 1), nn.Tanh()),
    )


def make_critic() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 4, 2, 1), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(32, 64, 4, 2, 1), nn.LeakyReLU(0.2)),
        *(nn.Flatten(), nn.Linear(64 * 7 * 7, 1)),
    )


def write_picture(images: Tensor, path: Path) -> None:
    """Of 8 by 8 images, in the PGM format."""
    grid = images.view(8, 8, 28, 28).transpose(1, 2).reshape(224, 224)
    path.write_bytes(b"P5 224 224 255\n" + ((grid + 1) * 127.5).byte().numpy().tobytes())


def main() -> nn.Module:
    parser = argparse.ArgumentParser(description="Trains a GAN on Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default=DATA, help="a folder of gzipped IDX files")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=64, help="over all workers")
    parser.add_argument("--picture", type=Path, help="a file for some of what it draws")
    options = parser.parse_args()

    generator, critic = make_generator(), make_critic()
    model = nn.ModuleDict({"generator": generator, "critic": critic})
    for_generator = torch.optim.Adam(generator.parameters(), lr=5e-4, betas=(0.5, 0.999))
    for_critic = torch.optim.Adam(critic.parameters(), lr=5e-4, betas=(0.5, 0.999))
    ema = AveragedModel(generator, multi_avg_fn=get_ema_multi_avg_fn(0.98))

    job = paceline.distribute(model, [for_generator, for_critic], keep={"ema": ema})
    for step in job.steps(
        load(options.data), options.batch_size, steps=options.steps, shuffle=True
    ):
        for (images,) in step:
            fake = generator(torch.randn(len(images), NOISE)).detach()
            loss = F.softplus(critic(fake)).mean() + F.softplus(-critic(images / 127.5 - 1)).mean()
            loss.backward()
            job.log(critic=loss)
        for_critic.step()
        model.zero_grad()

        for (images,) in step:  # This pass meets the critic that has just been updated.
            loss = F.softplus(-critic(generator(torch.randn(len(images), NOISE)))).mean()
            loss.backward()
            job.log(loss=loss)
        for_generator.step()
        model.zero_grad()
        ema.update_parameters(generator)

    generator.load_state_dict(ema.module.state_dict())
    if job.is_chief:
        print(f"Done after {job.step} steps")
        if options.picture:
            write_picture(generator(torch.randn(64, NOISE)).detach(), options.picture)
    return model


if __name__ == "__main__":
    main()
