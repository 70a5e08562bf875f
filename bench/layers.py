"""A model that is all weights, and its loop in both forms. What it learns does not matter."""

import argparse

import torch
from torch import nn
from torch.utils.data import TensorDataset

import paceline

WIDTH = 1024
LAYER_MIB = 4
SAMPLES_A_STEP = 64


def make_model(mib: int) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(mib // LAYER_MIB)))


def make_data() -> TensorDataset:
    return TensorDataset(torch.randn(SAMPLES_A_STEP, WIDTH))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("form", choices=["steps", "batches"])
    parser.add_argument("--mib", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--accumulate", type=int, default=1)
    options = parser.parse_args()

    model, data = make_model(options.mib), make_data()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    job = paceline.distribute(model, optimizer)
    if options.form == "batches":
        for (inputs,) in job.batches(data, SAMPLES_A_STEP, steps=options.steps):
            model(inputs).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        return
    for step in job.steps(data, SAMPLES_A_STEP, steps=options.steps, accumulate=options.accumulate):
        for (inputs,) in step:
            model(inputs).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
