"""Scripts whose gradients may depend on the trainer that computes them."""

import copy
import os
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import Dataset, Subset, default_collate

import paceline
from e2e.python import calls
from e2e.python.programs.recipes import data, network

STEPS = 40


def train(model, dataset, *, loops="batches", trainers=1, steps=STEPS, **options):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    calls.meet(trainers)
    job = paceline.distribute(model, optimizer)
    if loops == "batches":
        for x, y in job.batches(dataset, 16, steps=steps, **options):
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
        return
    for step in job.steps(dataset, 16, steps=steps, **options):
        for x, y in step:
            F.cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()


def keeps_a_teacher():
    model = network()
    teacher = copy.deepcopy(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    job = paceline.distribute(model, optimizer)
    for x, y in job.batches(data(), 16, steps=STEPS):
        scores = model(x)
        (F.cross_entropy(scores, y) + F.mse_loss(scores, teacher(x).detach())).backward()
        optimizer.step()
        for old, new in zip(teacher.parameters(), model.parameters(), strict=True):
            old.data.lerp_(new.data, 0.1)


def warms_up_by_counting():
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    job = paceline.distribute(model, optimizer)
    for count, (x, y) in enumerate(job.batches(data(), 16, steps=STEPS)):
        optimizer.param_groups[0]["lr"] = 0.05 * min(1, (count + 1) / 10)
        F.cross_entropy(model(x), y).backward()
        optimizer.step()


class Rescaler(nn.Module):
    """Sample 70 is in step 5, and is the first to exceed the peak."""

    def __init__(self):
        super().__init__()
        self.peak = 10.0
        self.register_buffer("scale", torch.ones(6))

    def forward(self, x):
        if (peak := x.abs().max().item()) > self.peak:
            self.scale.mul_(self.peak / peak)
            self.peak = peak
        return x * self.scale.clone()


def rescales_a_buffer(**options):
    dataset = data()
    dataset.tensors[0][70, 0] = 20
    train(nn.Sequential(Rescaler(), network()), dataset, **options)


def splits_without_a_seed():
    order = np.random.default_rng().permutation(90)
    train(network(), Subset(data(), order[:64].tolist()), trainers=2, steps=100_000)


class Cursor(Dataset):
    def __init__(self):
        self.inner, self.position = data(), 0

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, _):
        self.position += 1
        return self.inner[self.position % len(self)]


def reads_on_from_a_position():
    train(network(), Cursor())


SHIFTS = np.random.RandomState()


class Jitter:
    def __init__(self):
        self.random = random.Random()

    def __call__(self, x):
        return x * self.random.uniform(0.5, 1.5)


class Augmented(Dataset):
    """It has a generator in each place where people keep one. None has a seed."""

    def __init__(self):
        self.inner, self.rng, self.lazy = data(), np.random.default_rng(), None
        noise = torch.Generator()
        noise.seed()
        self.transforms = [Jitter(), lambda x: x + torch.rand(6, generator=noise)]

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        self.lazy = self.lazy or np.random.default_rng()
        x, y = self.inner[index]
        for transform in self.transforms:
            x = transform(x)
        return x + self.rng.normal() + self.lazy.normal() + SHIFTS.normal(), y


class Mixer:
    def __init__(self):
        self.rng = np.random.default_rng()

    def __call__(self, samples):
        x, y = default_collate(samples)
        return x.lerp(x.flip(0), self.rng.uniform(0, 0.2)), y


def augments(**options):
    train(network(), Augmented(), collate_fn=Mixer(), **options)


class Masked(nn.Module):
    """Its attributes change, and none of that reaches a result."""

    def __init__(self):
        super().__init__()
        self.mask, self.calls, self.norms, self.last = torch.ones(0, 0), 0, [], None

    def forward(self, x):
        size = 2 + int(x[0, 0].abs() * 2) % 5
        if len(self.mask) < size:
            self.mask = torch.ones(size, size).tril()
        self.calls += 1
        self.norms.append(x.norm().item())
        self.last = x.detach()
        return F.pad(x[:, :size] @ self.mask[:size, :size], (0, 6 - size))


def caches(**options):
    train(nn.Sequential(Masked(), network()), data(), steps=200, **options)


def rounds_otherwise():
    """The second trainer to start gets PyTorch's plainest kernels, as an old processor would."""
    if not calls.is_first("wide"):
        os.environ["ATEN_CPU_CAPABILITY"] = "default"
    model = nn.Sequential(network(6, 64, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 3))
    train(model, data(), trainers=2, steps=400)
