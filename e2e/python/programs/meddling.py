"""A script that does, in turn, all that could go wrong if its optimizer has its state elsewhere."""

import copy
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import utils
from torch.utils.data import TensorDataset


class SignMomentum(torch.optim.Optimizer):
    """It looks at whole tensors, and does not ask whether a parameter has a gradient."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                average = state.setdefault("exp_avg", torch.zeros_like(parameter))
                state["count"] = state.get("count", 0) + 1
                average.lerp_(parameter.grad, 1 / min(state["count"], 5))
                parameter.sub_(average / (average.norm() + 1e-2), alpha=group["lr"])


OPTIMIZERS = {
    "stock": lambda parameters: torch.optim.AdamW(parameters, lr=1e-3, eps=1e-3),
    "own": lambda parameters: SignMomentum(parameters, lr=1e-2),
}


def make(kind, device="cpu"):
    torch.manual_seed(0)
    layers = [nn.Linear(8, 96), nn.Tanh(), nn.Linear(96, 96), nn.Tanh(), nn.Linear(96, 64)]
    model = nn.Sequential(*layers, nn.Tanh(), nn.Linear(64, 1)).to(device)
    inputs = torch.randn(16, 8)
    return model, OPTIMIZERS[kind](model.parameters()), TensorDataset(inputs, inputs.sum(1))


class Meddler:
    HABITS = 16

    def __init__(self, model, optimizer, is_chief):
        self.model, self.optimizer, self.is_chief = model, optimizer, is_chief
        self.parameters = list(model.parameters())
        self.device = self.parameters[0].device
        self.transposed = model[2].weight.detach().t()  # A view, which has to follow the weight.

    def learn(self, batch):
        inputs, targets = (each.to(self.device) for each in batch)
        loss = nn.functional.mse_loss(self.model(inputs).squeeze(1), targets)
        (loss * (1 + self.transposed[0, 0])).backward()

    def before_pass(self, number):
        match number % self.HABITS:
            case 3:
                pass  # The last step's gradient adds up.
            case 5:
                self.optimizer.step()  # Once more on that gradient, long after its pass.
                self.optimizer.zero_grad()
            case 7:
                self.optimizer.zero_grad(set_to_none=False)
            case _:
                self.optimizer.zero_grad()

    def after_pass(self, number):
        habit, optimizer = number % self.HABITS, self.optimizer
        if habit == 1 and self.is_chief():
            assert self.parameters[0].grad.abs().sum() > 0
        if habit in (1, 6):
            utils.clip_grad_norm_(self.parameters, 0.5)
        if habit == 6:
            utils.clip_grad_value_(self.parameters, 0.01)
        if habit == 8:
            self.parameters[2].grad[0] *= 3
            self.parameters[4].data.mul_(0.99)
        if habit == 9 and self.is_chief():
            assert len(optimizer.state_dict()["state"]) == len(self.parameters)
        if habit == 10:
            sum(parameter.square().sum() for parameter in self.parameters[:2]).mul(0.1).backward()
        if habit == 2:
            return
        if habit == 14:
            before = self.parameters[0].data
            self.parameters[0].data = before.clone()
        optimizer.step()
        if habit == 14:
            self.parameters[0].data.lerp_(before, 0.5)
        self._after_step(habit)

    @torch.no_grad()
    def _after_step(self, habit):
        optimizer = self.optimizer
        if habit == 11:
            for parameter in self.parameters:
                parameter.clamp_(-0.3, 0.3)
                optimizer.state[parameter]["exp_avg"].mul_(0.5)
        if habit == 12:
            optimizer.step()
        if habit == 13:
            saved = copy.deepcopy(optimizer.state_dict())
            saved["state"][0]["exp_avg"].neg_()
            optimizer.load_state_dict(saved)
        if habit == 15:
            optimizer.state.clear()


def plainly(kind, steps):
    model, optimizer, data = make(kind)
    meddler = Meddler(model, optimizer, lambda: True)
    for number in range(1, steps + 1):
        meddler.before_pass(number)
        meddler.learn(data.tensors)
        meddler.after_pass(number)
    return model.state_dict()


def as_a_job(kind, last_step=None, device="cpu"):
    """Without a last step, it goes on until there is a file named stop."""
    import paceline

    model, optimizer, data = make(kind, device)
    job = paceline.distribute(model, optimizer)
    meddler = Meddler(model, optimizer, lambda: job.is_chief)
    for step in job.steps(data, len(data), steps=1_000_000):
        meddler.before_pass(step.number)
        for batch in step:
            meddler.learn(batch)
            job.collect(stops=torch.tensor(Path("stop").exists()))
        meddler.after_pass(step.number)
        if step.number == last_step if last_step else step.collected["stops"].any():
            break
        if not last_step:
            time.sleep(0.02)
