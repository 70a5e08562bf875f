"""Optimizers with the habits of those that torch.optim lacks."""

import collections

import torch
from torch import optim


class Lookahead(optim.Optimizer):
    """It wraps another, skips its base's constructor, and counts in an attribute and its groups."""

    def __init__(self, inner):
        self.inner, self.param_groups, self.defaults = inner, inner.param_groups, inner.defaults
        self.state, self.calls = collections.defaultdict(dict), 0
        for group in self.param_groups:
            group["steps"] = 0

    @torch.no_grad()
    def step(self, closure=None):
        self.inner.step()
        self.calls += 1
        for group in self.param_groups:
            group["steps"] += 1
            group["share"] = 0.9 * group.get("share", 1.0)
            for p in group["params"]:
                slow = self.state[p].setdefault("slow", p.double())
                if self.calls % 3 == 0:
                    slow += (0.5 + group["share"] / group["steps"]) * (p - slow)
                    p.data = slow.float()


class Polyak(optim.Optimizer):
    """It needs the loss, clips, keeps the last gradient itself, and draws random numbers."""

    def __init__(self, parameters):
        super().__init__(parameters, {"rates": (torch.tensor(0.05), 0.5)})

    def step(self, closure):
        loss = closure()
        for group in self.param_groups:
            rate, memory = group["rates"]
            for p in group["params"]:
                torch.nn.utils.clip_grad_norm_(p, 0.05)
                last = self.state[p].get("last", 0)
                # Too little to leave a tolerance, and enough to change bits.
                noise = 1e-7 * torch.randn_like(p)
                p.data.sub_(rate * loss.detach() * (p.grad + memory * last) + noise)
                self.state[p]["last"] = p.grad


class LazyAdam(optim.SparseAdam):
    """It moves a row that has a gradient of zeros, and no row that has none."""

    def step(self, closure=None):
        super().step()


def clamped(optimizer, limit):
    def clamp(*_):
        for parameter in optimizer.param_groups[0]["params"]:
            parameter.data.clamp_(-limit, limit)

    optimizer.register_step_post_hook(clamp)
    return optimizer
