"""One training, as a job's program and as plain PyTorch in which replicas take local steps."""

import copy
import json
import os
import signal
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

import paceline
from e2e.harness.waiting import wait_for
from e2e.python import calls
from paceline._core import randomness
from paceline._core.loop import Batching, Loop

SEED = 3
# An epoch's last batch has one sample, and so reaches only the first replica.
BATCHING = Batching(data_size=73, batch_size=12, shuffle=True, drop_last=False)
LOOPS = (29, 21)
MAX_NORM = 1.0
# Steps and replicas. One is a round's first, one a round's last, and one a loop's last.
OVERFLOWS = {(1, 0), (8, 1), (9, 1), (16, 2), (29, 1), (40, 0)}


class Warming(torch.optim.Adam):
    """It has an attribute that only its first step makes."""

    def step(self, closure=None):
        self.calls = getattr(self, "calls", 0) + 1
        for parameter in (p for group in self.param_groups for p in group["params"]):
            if parameter.grad is not None:
                parameter.grad.mul_(min(1, self.calls / 6))
        return super().step(closure)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv1d(1, 3, 3, bias=False), nn.BatchNorm1d(3)
        self.last = nn.Linear(18, 1)

    def forward(self, x):
        hidden = torch.tanh(self.norm(self.first(x[:, None]))).flatten(1)
        return self.last(F.dropout(hidden, 0.1, self.training))[:, 0]


class Training:
    def __init__(self, own, device):
        torch.manual_seed(0)
        self.x = torch.randn(BATCHING.data_size, 8).to(device)
        self.y = self.x[:, :4].sum(1)
        self.model = Net().to(device)
        groups = [
            {"params": [*self.model.first.parameters(), *self.model.norm.parameters()]},
            {"params": self.model.last.parameters(), "lr": torch.tensor(0.03)},
        ]
        self.optimizer = (Warming if own else torch.optim.Adam)(groups, lr=0.02, eps=1e-4)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.96)
        self.scaler = torch.amp.GradScaler(self.x.device.type, init_scale=1024, growth_interval=4)
        self.carry = {}  # In place of the job's.

    def body(self, x, y, carry, step, replica):
        if step >= 11:
            self.optimizer.param_groups[0]["weight_decay"] = 0.5
        output = self.model(x)
        loss = F.mse_loss(output + carry.get("mean", 0), y)
        carry["mean"] = 0.5 * carry.get("mean", 0) + output.mean().detach()
        self.scaler.scale(loss * (torch.inf if (step, replica) in OVERFLOWS else 1)).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), MAX_NORM)
        scale = self.scaler.get_scale()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return [scale, float(self.scheduler.get_last_lr()[0])]

    def between_loops(self):
        self.optimizer.param_groups[0]["lr"] *= 2

    @torch.no_grad()
    def validate(self):
        return F.mse_loss(copy.deepcopy(self.model).eval()(self.x), self.y).item()


def train(own, trainers=1, loaders=0, kills=(), pause=None, device="cpu"):
    """`kills` maps steps at which a trainer dies to whether the worker dies too."""
    it = Training(own, device)
    job = paceline.distribute(
        it.model, it.optimizer, scheduler=it.scheduler, scaler=it.scaler, clip_grad_norm=MAX_NORM
    )
    calls.meet(trainers)
    options = {"batch_size": BATCHING.batch_size, "shuffle": True, "num_workers": loaders}
    for number, steps in enumerate(LOOPS):
        for x, y in job.batches(TensorDataset(it.x, it.y), steps=steps, **options):
            seen = it.body(x, y, job.carry, job.step, job.micro_batch)
            it.scheduler.step()
            calls.publish(f"seen-{job.step}-{job.micro_batch}", json.dumps(seen))
            if job.step == pause:
                Path("paused").touch()
                wait_for(Path("go").exists, "the end of the pause")
            if job.step in kills and calls.is_first(f"killed-{job.step}"):
                if kills[job.step]:
                    os.kill(os.getppid(), signal.SIGKILL)
                os.kill(os.getpid(), signal.SIGKILL)
        job.log(**{f"loop{number}": job.once(it.validate)})
        job.carry.clear()
        it.between_loops()


def seen_in(folder):
    """The scale and the rate that each step and replica had."""
    return {
        tuple(map(int, path.name.split("-")[1:])): json.loads(path.read_text())
        for path in Path(folder).glob("seen-*")
    }


def plain_diloco(own, replicas, period, device="cpu", **outer_options):
    """With one replica and an outer rate of 1, it is ordinary training."""
    centre, locals_ = Training(own, device), [Training(own, device) for _ in range(replicas)]
    outer = torch.optim.SGD(centre.model.parameters(), **outer_options)

    def take(steps, seen):
        weights = []
        for replica, it in enumerate(locals_):
            it.model.load_state_dict(centre.model.state_dict())
            weights.append(_local_steps(it, steps, replica, replicas, seen))
        _outer_step(centre.model, outer, [it.model for it in locals_], weights)

    return _in_periods(take, period, centre, locals_)


def plain_easgd(own, period, rate, device="cpu"):
    centre, it = Training(own, device), Training(own, device)

    def take(steps, seen):
        _local_steps(it, steps, 0, 1, seen)
        _exchange(centre.model, it.model, rate)

    return _in_periods(take, period, centre, [it])


def _in_periods(take, period, centre, locals_):
    done, metrics, seen = 0, {}, {}
    for number, count in enumerate(LOOPS):
        steps = range(done + 1, done + count + 1)
        for first in range(0, count, period):
            take(steps[first : first + period], seen)
        done += count
        metrics[f"loop{number}"] = centre.validate()
        for it in locals_:
            it.carry.clear()
            it.between_loops()
    return centre.model.state_dict(), metrics, seen


def _local_steps(it, steps, replica, replicas, seen):
    """Returns how many samples have counted."""
    order, samples = Loop(BATCHING, SEED, replicas, step=0, steps=sum(LOOPS)), 0
    for step in steps:
        preview = order.micro_batch(step, replica)
        if preview.samples:
            before, carried = copy.deepcopy(it.model.state_dict()), dict(it.carry)
            randomness.seed_all(preview.seed)
            x, y = it.x[preview.samples], it.y[preview.samples]
            seen[step, replica] = it.body(x, y, carried, step, replica)
            if (step, replica) in OVERFLOWS:
                it.model.load_state_dict(before)
            else:
                it.carry = carried
                samples += len(preview.samples)
        it.optimizer._opt_called = True  # Or the scheduler warns after an overflow.
        it.scheduler.step()
    return samples


@torch.no_grad()
def _outer_step(centre, outer, models, weights):
    counted = [(m.state_dict(), w) for m, w in zip(models, weights, strict=True) if w]
    if not counted:
        return

    def mean(name):
        return sum(state[name] * weight for state, weight in counted) / sum(weights)

    for name, parameter in centre.named_parameters():
        parameter.grad = parameter - mean(name)
    outer.step()
    for name, buffer in centre.named_buffers():
        buffer.copy_(mean(name) if buffer.is_floating_point() else counted[0][0][name])


@torch.no_grad()
def _exchange(centre, local, rate):
    for theirs, own in zip(centre.parameters(), local.parameters(), strict=True):
        difference = rate * (own - theirs)
        own.sub_(difference)
        theirs.add_(difference)
    for theirs, own in zip(centre.buffers(), local.buffers(), strict=True):
        theirs.copy_(own)
