"""A program with every kind of state and chance, and plain PyTorch over the same micro-batches."""

import itertools
import os
import random
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import paceline
from e2e.harness.waiting import wait_for
from e2e.python.calls import is_first, meet, publish

# Ten steps an epoch. The last has two micro-batches of four.
SAMPLES, BATCH_SIZE, MICRO_BATCHES, STEPS = 150, 16, 4, 50
MAX_NORM = 0.5
FORGETS_AFTER = 30


class Augmented(torch.utils.data.Dataset):
    def __init__(self):
        self.x = torch.randn(SAMPLES, 6) + np.random.rand() + random.random()
        self.y = (self.x[:, 0] > self.x[:, 1]).long()

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        noise = torch.randn(6) + np.random.rand()
        if index % 50 == 0:  # So a process learns only later that this generator is used.
            noise += random.random()
        return self.x[index] + noise / 10, self.y[index], index


def collate(samples):
    x, y, indices = torch.utils.data.default_collate(samples)
    return x * (1 + torch.rand(()) / 10), y, indices


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(6, 64, bias=False), nn.BatchNorm1d(64), nn.Tanh(), nn.Dropout(0.2)
        )
        self.cell, self.head = nn.GRUCell(64, 32), nn.Linear(32, 2)
        self.register_buffer("level", torch.zeros(6))
        self.register_buffer("last_level", torch.zeros(6))
        self.register_buffer("precise", torch.zeros(3, dtype=torch.float64))
        self.register_buffer("signs", torch.zeros(5, dtype=torch.bool))
        self.register_buffer("seen", torch.zeros((), dtype=torch.int16))
        self.register_buffer("table", torch.randn(7).bfloat16())
        self.register_buffer("turn", torch.randn(2, dtype=torch.complex64))
        self.register_buffer("nothing", torch.empty(0))
        self.register_buffer("unset", None)
        self.register_buffer("unsaved", torch.ones(3), persistent=False)

    def forward(self, x, hidden=None):
        if self.training:
            self.level, self.last_level = 0.9 * self.level + 0.1 * x.mean(0), self.level
            self.precise += x[0, :3]
            self.signs = x[0, :5] > 0
            self.seen += len(x)
            self.unsaved.mul_(0.99)
        hidden = self.cell(self.layers(x - self.last_level), hidden)
        return self.head(hidden), hidden


class Setup:
    def __init__(self):
        self.dataset, self.model = Augmented(), Net()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01, eps=1e-4)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.98)
        # No loss improves by that much, so this always acts.
        self.plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(
            self.optimizer, factor=0.5, patience=1, threshold=0.99
        )

    def loss(self, x, y, carry):
        hidden = carry.get("hidden", torch.zeros(BATCH_SIZE, 32))[: len(x)]
        scores, hidden = self.model(x, hidden)
        carry["hidden"] = F.pad(hidden, (0, 0, 0, BATCH_SIZE - len(x)))
        return F.cross_entropy(scores, y) * self.model.unsaved.mean()

    @torch.no_grad()
    def validate(self):
        self.model(self.dataset.x)  # It changes the buffers.
        return self.evaluate()

    @torch.no_grad()
    def evaluate(self):
        self.model.eval()
        return F.cross_entropy(self.model(self.dataset.x)[0], self.dataset.y).item()


def pause(point, pauses):
    """The first trainer to come here says so, and the job stands still until the test is ready."""
    if point in pauses:
        if is_first(f"reached-{point}"):
            publish(f"paused-{point}", str(os.getpid()))
        wait_for(Path(f"go-{point}").exists, f"the test to let {point} go on", timeout=300)


def train(num_workers=0, pauses=(), record=False, trainers=1):
    setup = Setup()
    if record:
        torch.save((setup.dataset, setup.model.state_dict()), "start.pt")
    meet(trainers)
    job = paceline.distribute(
        setup.model, setup.optimizer, scheduler=setup.scheduler, clip_grad_norm=MAX_NORM
    )
    batches = job.batches(
        setup.dataset, BATCH_SIZE, shuffle=True, collate_fn=collate, num_workers=num_workers
    )

    def validate():
        pause(f"once-{job.step}", pauses)
        return setup.validate(), job.step >= STEPS

    losses = []
    for _ in range(100):
        for x, y, indices in batches:
            pause(f"step-{job.step}", pauses)
            if record:
                name = f"batch-{job.step}-{job.micro_batch}.pt"
                torch.save((x, y, indices, job.seed, job.epoch), name)
            setup.loss(x, y, job.carry).backward()
            setup.optimizer.step()
        loss, enough = job.once(validate)
        losses.append(loss)
        setup.plateau.step(loss)
        if enough:
            break
        if job.step == FORGETS_AFTER:
            job.carry.clear()

    job.log(losses=sum(losses), last=setup.evaluate(), chance=torch.rand(()))
    if job.is_chief:
        pause("end", pauses)
        Path(f"chief-{os.getpid()}").touch()
    return setup.model, losses


def recorded(folder, step):
    return [torch.load(path) for path in sorted(folder.glob(f"batch-{step}-*.pt"))]


def plain(folder):
    """Returns the setup at its end, and each epoch's validation loss."""
    setup = Setup()
    model = setup.model
    setup.dataset, state = torch.load(folder / "start.pt", weights_only=False)
    model.load_state_dict(state)

    def buffers():
        return {name: buffer.clone() for name, buffer in model.named_buffers()}

    def load(values):
        for name, value in values.items():
            module, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(module), attribute, value.clone())

    carries, losses = [{} for _ in range(MICRO_BATCHES)], []
    for step in range(1, STEPS + 1):
        batches, committed, results = recorded(folder, step), buffers(), []
        shares = [len(x) / sum(len(batch[0]) for batch in batches) for x, *_ in batches]
        model.train().zero_grad()
        for (x, y, _, seed, _), share, carry in zip(batches, shares, carries, strict=False):
            load(committed)
            torch.manual_seed(seed)
            (share * setup.loss(x, y, carry)).backward()
            carry["hidden"] = carry["hidden"].detach()
            results.append(buffers())
        merged = results[0] | {
            name: sum(s * r[name].double() for s, r in zip(shares, results, strict=True)).to(old)
            for name, old in committed.items()
            if old.is_floating_point()
        }
        load(merged)
        nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
        setup.optimizer.step()
        setup.scheduler.step()
        if step % 10 == 0:
            losses.append(setup.validate())
            setup.plateau.step(losses[-1])
            load(merged)
        if step == FORGETS_AFTER:
            carries = [{} for _ in range(MICRO_BATCHES)]
    return setup, losses


def samples_of(folder, epoch):
    steps = range(10 * epoch + 1, 10 * epoch + 11)
    batches = list(itertools.chain.from_iterable(recorded(folder, step) for step in steps))
    assert {batch[4] for batch in batches} == {epoch}
    return torch.cat([batch[2] for batch in batches]), torch.cat([batch[0] for batch in batches])
