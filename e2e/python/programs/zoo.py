"""Many small models and optimizers in one job, whose result one large batch must give too."""

import copy
import warnings
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

import paceline
from e2e.python.calls import meet

# PyTorch 2.6's SequentialLR causes this in any script.
warnings.filterwarnings("ignore", "The epoch parameter in `scheduler.step")

# Five steps an epoch. The last has 7 samples, which fill one micro-batch of four and a bit.
SAMPLES, BATCH_SIZE, EPOCHS, STEPS = 95, 22, 10, 50
EPS = 1e-4
MAX_NORM, MAX_VALUE = 2.0, 0.2

OPTIMIZERS = {
    "sgd": partial(optim.SGD, lr=0.1),
    "sgd_dampened": partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.3, weight_decay=0.01),
    "sgd_nesterov": partial(optim.SGD, lr=0.05, momentum=0.8, nesterov=True),
    "sgd_maximize": partial(optim.SGD, lr=0.002, momentum=0.5, weight_decay=0.1, maximize=True),
    "adam": partial(optim.Adam, lr=0.01, eps=EPS),
    "adam_amsgrad": partial(
        optim.Adam, lr=0.01, eps=EPS, betas=(0.8, 0.9), weight_decay=0.05, amsgrad=True
    ),
    "adam_maximize": partial(optim.Adam, lr=torch.tensor(0.001), eps=EPS, maximize=True),
    "adamw": partial(optim.AdamW, lr=0.01, eps=EPS, fused=True),
    "adamw_amsgrad": partial(optim.AdamW, lr=0.01, eps=EPS, weight_decay=0.2, amsgrad=True),
    "adagrad": partial(optim.Adagrad, lr=0.05, eps=EPS),
    "adagrad_decay": partial(
        optim.Adagrad,
        lr=0.1,
        eps=EPS,
        lr_decay=0.05,
        weight_decay=0.01,
        initial_accumulator_value=0.3,
    ),
    "rmsprop": partial(optim.RMSprop, lr=0.003, eps=EPS, foreach=True),
    "rmsprop_momentum": partial(optim.RMSprop, lr=0.001, eps=EPS, momentum=0.5),
    "rmsprop_centered": partial(
        optim.RMSprop, lr=0.002, eps=EPS, alpha=0.9, momentum=0.7, weight_decay=0.01, centered=True
    ),
}

# Both cycles move the momentum too.
SCHEDULERS = {
    "one_cycle": ("adamw", partial(lr_scheduler.OneCycleLR, max_lr=0.02, total_steps=STEPS)),
    "cyclic": (
        "sgd_nesterov",
        partial(lr_scheduler.CyclicLR, base_lr=0.01, max_lr=0.1, step_size_up=7),
    ),
    "warm_up": (
        "rmsprop",
        lambda optimizer: lr_scheduler.SequentialLR(
            optimizer,
            [
                lr_scheduler.LambdaLR(optimizer, lambda step: step / 10),
                lr_scheduler.CosineAnnealingLR(optimizer, 40),
            ],
            milestones=[10],
        ),
    ),
}


def mlp():
    return nn.Sequential(nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 3))


class Odd(nn.Module):
    """Every kind of parameter."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 4, 2).to(memory_format=torch.channels_last)
        self.first, self.tied = nn.Linear(4, 4), nn.Linear(4, 4)
        self.tied.weight = self.first.weight
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.thawed = nn.Linear(4, 4).requires_grad_(False)
        self.halves = nn.Parameter(torch.randn(3).half(), requires_grad=False)
        self.brains = nn.Parameter(torch.randn(3).bfloat16(), requires_grad=False)
        self.transposed = nn.Parameter(torch.randn(3, 4).t())
        self.scalar = nn.Parameter(torch.tensor(0.7))
        self.empty = nn.Parameter(torch.empty(0, 3))
        self.unused = nn.Parameter(torch.randn(5))
        self.zero_gradient = nn.Parameter(torch.randn(5))
        self.rare = nn.Parameter(torch.randn(3))
        self.wide = nn.Parameter(torch.randn(3, 3000))  # So that each server has a part.

    def forward(self, x):
        image = x.view(-1, 2, 2, 2).contiguous(memory_format=torch.channels_last)
        hidden = self.conv(image).flatten(1)
        for layer in (self.first, self.frozen, self.thawed, self.tied):
            hidden = hidden + layer(hidden).tanh()
        y = hidden @ self.transposed * self.scalar + self.halves + self.brains
        y = y + self.empty.sum(0) + 0 * self.zero_gradient.sum() + self.wide.mean(1)
        rare = x[:, :1] > 2  # In some micro-batches of some steps.
        return y + rare * self.rare if rare.any() else y


class Zoo:
    def __init__(self):
        torch.manual_seed(5)
        x = torch.randn(SAMPLES, 8)
        tokens = torch.rand(SAMPLES, 3) < 0.6
        tokens[:6] = False  # A whole micro-batch, whose mean is NaN.
        x[:6, 0] = 0  # It is left out, so it must not be all that uses a parameter.
        self.dataset = TensorDataset(x, x[:, :3].sin() + x[:, 3:6] / 2, tokens)
        self.model, self.optimizers, self.schedulers = nn.ModuleDict(), {}, []

        for name, make in OPTIMIZERS.items():
            self._add(name, make)
            self._add(f"loaded_{name}", make, earlier_steps=3)
        for name, (kind, schedule) in SCHEDULERS.items():
            self.schedulers.append(schedule(self._add(name, OPTIMIZERS[kind])))
        self.each_epoch = lr_scheduler.StepLR(self._add("each_epoch", OPTIMIZERS["adam"]), 3, 0.5)
        self._add("by_hand", OPTIMIZERS["sgd_dampened"])
        self._add("every_third", OPTIMIZERS["adamw"])

        self.model["groups"] = groups = mlp()
        self.optimizers["groups"] = optim.Adam(
            [
                {"params": groups[0].parameters(), "lr": 0.02, "amsgrad": True},
                {"params": [groups[2].weight], "weight_decay": 0.1, "betas": (0.5, 0.95)},
                {"params": [groups[2].bias], "lr": 0.0},
            ],
            eps=EPS,
        )
        self.model["odd"] = Odd()
        floats = [p for p in self.model["odd"].parameters() if p.dtype == torch.float32]
        self.optimizers["odd"] = optim.AdamW(floats, lr=0.01, eps=EPS, weight_decay=0.1)

    def _add(self, name, make, earlier_steps=0):
        self.model[name] = model = mlp()
        self.optimizers[name] = optimizer = make(model.parameters())
        if earlier_steps:
            earlier = make(model.parameters())
            for _ in range(earlier_steps):
                earlier.zero_grad()
                model(self.dataset.tensors[0]).square().mean().backward()
                earlier.step()
            optimizer.load_state_dict(copy.deepcopy(earlier.state_dict()))
        return optimizer

    def body(self, step, x, y, tokens, clip):
        self.model["odd"].thawed.requires_grad_(step > 20)
        self.optimizers["by_hand"].param_groups[0].update(lr=0.3 / step, weight_decay=step / 1e3)
        self.model.zero_grad()
        losses = {
            name: F.smooth_l1_loss(model(x)[tokens], y[tokens])
            for name, model in self.model.items()
            if name != "every_third" or step % 3 == 0
        }
        loss = sum(losses.values())
        loss.backward()
        if clip:
            clip_grad_norm_(self.model.parameters(), MAX_NORM)
            clip_grad_value_(self.model.parameters(), MAX_VALUE)
        for name in losses:
            self.optimizers[name].step()
        for scheduler in self.schedulers:
            scheduler.step()
        return loss.item()


def plain(clip):
    """Returns the model and each step's loss."""
    zoo, losses = Zoo(), []
    for _ in range(EPOCHS):
        for batch in DataLoader(zoo.dataset, BATCH_SIZE):
            losses.append(zoo.body(len(losses) + 1, *batch, clip))
        zoo.each_epoch.step()
    return zoo.model, losses


def train(clip, trainers=1):
    zoo = Zoo()
    meet(trainers)
    job = paceline.distribute(
        zoo.model,
        list(zoo.optimizers.values()),
        scheduler=zoo.schedulers,
        clip_grad_norm=MAX_NORM if clip else None,
        clip_grad_value=MAX_VALUE if clip else None,
    )
    for _ in range(EPOCHS):
        for x, y, tokens in job.batches(zoo.dataset, BATCH_SIZE):
            job.weight(tokens.sum())
            job.log(loss=zoo.body(job.step, x, y, tokens, clip))
        zoo.each_epoch.step()
    return zoo.model
