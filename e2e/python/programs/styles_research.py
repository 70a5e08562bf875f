"""Scripts in the styles of code that comes with papers, with the habits of their authors."""

import collections
import functools

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import Dataset, TensorDataset

from e2e.python.programs.recipes import data, learn, network, tick

updates_done = 0


def q_learning(distribute):
    """A target network, a global counter, and priorities that weigh the later steps' samples."""
    global updates_done  # noqa: PLW0603
    updates_done = 0
    states, actions = data().tensors
    transitions = TensorDataset(torch.arange(90), states, actions, states[:, 0], states.roll(1, 0))
    policy, target = network(), network()
    target.load_state_dict(policy.state_dict())
    optimizer = torch.optim.AdamW(policy.parameters(), lr=0.01, amsgrad=True)
    priorities, recent = torch.ones(90).numpy(), collections.deque(maxlen=12)
    job = distribute(policy, optimizer)

    def optimize(step):
        global updates_done  # noqa: PLW0603
        for places, state, action, reward, following in step:
            values = policy(state).gather(1, action[:, None]).squeeze(1)
            with torch.no_grad():
                expected = reward + 0.9 * target(following).max(1).values
            errors = F.smooth_l1_loss(values, expected, reduction="none")
            loss = (errors * torch.from_numpy(priorities[places.numpy()])).mean()
            optimizer.zero_grad()
            loss.backward()
            job.log(loss=loss)
            job.collect(places=places, errors=errors)
        for parameter in policy.parameters():
            parameter.grad.data.clamp_(-0.1, 0.1)
        optimizer.step()
        priorities[step.collected["places"].numpy()] = step.collected["errors"].numpy() + 0.5
        updates_done += 1

    for step in job.steps(transitions, 16, epochs=4):
        optimize(step)
        recent.append(step.logged["loss"])
        if updates_done % 7 == 0:
            target.load_state_dict(policy.state_dict())
        tick(step)
    return policy, [target.state_dict(), list(recent), priorities.tolist(), updates_done]


def consolidation(distribute):
    """After each task, backward calls outside any loop measure what the next must not forget."""
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.8)
    job = distribute(model, optimizer)
    x, y = data().tensors
    importance, anchors = {}, {}
    for task in range(4):
        dataset = TensorDataset(x.roll(task, 1), y)
        for step in job.steps(dataset, 16):
            optimizer.zero_grad()
            for inputs, labels in step:
                loss = F.cross_entropy(model(inputs), labels)
                for earlier in range(task):
                    for name, p in model.named_parameters():
                        loss += (
                            importance[earlier][name] * (p - anchors[earlier][name]) ** 2
                        ).sum()
                loss.backward()
            optimizer.step()
            tick(step)
        optimizer.zero_grad()
        for start in range(0, 30, 10):
            inputs, labels = dataset[start : start + 10]
            F.cross_entropy(model(inputs), labels).backward()
        importance[task] = {n: p.grad.data.clone().pow(2) for n, p in model.named_parameters()}
        anchors[task] = {n: p.data.clone() for n, p in model.named_parameters()}
    return model, [importance, anchors]


def gradient_surgery(distribute):
    """A pass for each task, with learned task weights. Conflicting gradients are projected."""
    model = nn.ModuleDict({"trunk": network(6, 16, 8), "kind": nn.Linear(8, 3)})
    model["size"] = nn.Linear(8, 1)
    model.log_variances = nn.Parameter(torch.zeros(2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    job = distribute(model, optimizer)
    parameters, conflicts = list(model.parameters()), 0
    tasks = (
        lambda x, y: F.cross_entropy(model["kind"](model["trunk"](x)), y),
        lambda x, _: F.mse_loss(model["size"](model["trunk"](x)).squeeze(1), x[:, 2]),
    )
    for step in job.steps(data(), 16, epochs=4):
        flat = []
        for number, task in enumerate(tasks):
            optimizer.zero_grad(set_to_none=True)
            for x, y in step:
                log_variance = model.log_variances[number]
                (torch.exp(-log_variance) * task(x, y) + log_variance).backward()
            gradients = (torch.zeros_like(p) if p.grad is None else p.grad for p in parameters)
            flat.append(torch.cat([each.flatten() for each in gradients]))
        first, second = flat
        merged = first + second
        if (overlap := first @ second) < 0:
            conflicts += 1
            merged -= overlap * (first / first.norm() ** 2 + second / second.norm() ** 2)
        for p, part in zip(parameters, merged.split([p.numel() for p in parameters]), strict=True):
            p.grad = part.view_as(p)
        optimizer.step()
        tick(step)
    return model, [conflicts]


class Lookahead(torch.optim.Optimizer):
    """It never calls its base class's constructor, and centres the gradients of matrices."""

    def __init__(self, inner, period=4):
        self.inner, self.period, self.calls = inner, period, 0
        self.param_groups, self.defaults = inner.param_groups, inner.defaults
        self.state = collections.defaultdict(dict)

    def zero_grad(self):
        self.inner.zero_grad()

    def step(self, closure=None):
        parameters = [p for group in self.param_groups for p in group["params"]]
        for p in parameters:
            self.state[p].setdefault("slow", p.data.clone())
            if p.dim() > 1:
                p.grad.data.sub_(p.grad.data.mean(1, keepdim=True))
        loss = self.inner.step(closure)
        self.calls += 1
        if self.calls % self.period == 0:
            for p in parameters:
                p.data.copy_(self.state[p]["slow"].lerp_(p.data, 0.5))
        return loss


class Curriculum(Dataset):
    def __init__(self):
        self.samples, self.difficulty = data(), 0.2

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        x, y = self.samples[index]
        return x + self.difficulty * x.flip(0), y


def lookahead_curriculum(distribute):
    """An optimizer around another, and a dataset that gets harder from step to step."""
    model, dataset = network(), Curriculum()
    optimizer = Lookahead(torch.optim.RAdam(model.parameters(), lr=0.05))
    job = distribute(model, optimizer)
    for step in job.steps(dataset, 16, epochs=4):
        optimizer.zero_grad()
        learn(job, model, step)
        optimizer.step()
        if step.number % 4 == 0:
            dataset.difficulty += 0.1
        tick(step)
    return model, [dataset.difficulty, optimizer.calls]


def adam_then_lbfgs(distribute, declares_both=True):
    """A network that solves an equation. Its second optimizer's closure holds the inner loop."""
    model = network(1, 8, 1)
    points = TensorDataset(torch.linspace(0, 2, 32)[:, None])
    adam = torch.optim.Adam(model.parameters(), lr=0.02)
    second = functools.partial(torch.optim.LBFGS, lr=0.02, max_iter=2, history_size=3)
    lbfgs = second(model.parameters()) if declares_both else None
    job = distribute(model, [adam, lbfgs] if declares_both else adam)

    def closure():
        model.zero_grad()
        for (x,) in step:
            u = model(x.requires_grad_())
            (slope,) = torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True)
            loss = ((slope + u) ** 2).mean() + (model(torch.zeros(1, 1)) - 1).pow(2).mean()
            loss.backward()
            job.log(loss=loss)
        return step.logged["loss"]

    for step in job.steps(points, 32, epochs=12):
        closure()
        adam.step()
        tick(step)
    lbfgs = lbfgs or second(model.parameters())
    for step in job.steps(points, 32, epochs=10):
        lbfgs.step(closure)
        tick(step)
    return model, []


def lbfgs_made_later(distribute):
    """The second optimizer is made between the loops, and the job is never told of it."""
    return adam_then_lbfgs(distribute, declares_both=False)
