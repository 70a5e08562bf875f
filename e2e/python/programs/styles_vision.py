"""Scripts in the styles of recipes for images, with the habits of their authors."""

import copy
import types

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune
from torch.utils.data import DataLoader, TensorDataset

from e2e.python.programs.recipes import data, learn, network, tick


def pictures(size=90):
    x = torch.randn(size, 1, 4, 4, generator=torch.Generator().manual_seed(size))
    return TensorDataset(x, x.flatten(1)[:, :3].argmax(1))


def convolutional():
    torch.manual_seed(0)
    features = nn.Conv2d(1, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.GELU()
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(64, 3))


class Meter:
    def __init__(self):
        self.sum = self.count = 0

    def update(self, value, count=1):
        self.sum += value * count
        self.count += count

    @property
    def average(self):
        return self.sum / max(self.count, 1)


class MovingAverage:
    """It is no module, and has no `state_dict`."""

    def __init__(self, model, decay):
        self.module, self.decay, self.updates = copy.deepcopy(model).eval(), decay, 0

    @torch.no_grad()
    def update(self, model):
        self.updates += 1
        decay = min(self.decay, self.updates / (self.updates + 3))
        weights = model.state_dict()
        for name, value in self.module.state_dict().items():
            value.copy_(decay * value + (1 - decay) * weights[name])


def progress(items, every=4):
    for index, item in enumerate(items):
        yield item
        if index % every == 0:
            print(f"[{index}/{len(items)}]")


def train_one_epoch(epoch, model, job, optimizer, average):
    meter = Meter()
    model.train()
    steps = job.steps(pictures(), 16, num_workers=2)
    updates = epoch * len(steps)
    for step in progress(steps):
        optimizer.zero_grad()
        learn(job, model, step)
        nn.utils.clip_grad_value_(model.parameters(), 0.2)
        optimizer.step()
        average.update(model)
        updates += 1
        for group in optimizer.param_groups:
            group["lr"] = 0.1 * 0.95**updates
        meter.update(step.logged["loss"])
        tick(step)
    return {"loss": meter.average}


@torch.inference_mode()
def validate(model):
    meter = Meter()
    model.eval()
    for x, y in DataLoader(pictures(30), 8):
        meter.update(F.cross_entropy(model(x), y).item(), len(x))
    return meter.average


def helpers_and_meters(distribute):
    """Helper functions, meters, a progress wrapper, loader processes and an average's own class."""
    model = convolutional().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-3)
    average = MovingAverage(model, 0.9)
    job = distribute(model, optimizer)
    for epoch in range(4):
        metrics = train_one_epoch(epoch, model, job, optimizer, average)
        metrics["validation"] = validate(average.module)
    return model, [average.module.state_dict(), average.updates, metrics]


class EarlyStopping:
    def __init__(self, patience):
        self.patience, self.waited, self.best, self.weights = patience, 0, None, None

    def __call__(self, loss, model):
        if self.best is None or loss < self.best - 0.1:
            self.best, self.waited = loss, 0
            self.weights = copy.deepcopy(model.state_dict())
        else:
            self.waited += 1
        return self.waited >= self.patience


class Trainer:
    def __init__(self, distribute):
        self.config = types.SimpleNamespace(epochs=8, smoothing=0.2)
        self.model = convolutional()
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.schedule = torch.optim.lr_scheduler.OneCycleLR(self.optimizer, 0.03, total_steps=48)
        self.stopping = EarlyStopping(patience=3)
        self.global_step, self.history = 0, {"train": [], "validation": []}
        self.job = distribute(self.model, self.optimizer)

    def fit(self):
        for self.epoch in range(self.config.epochs):  # noqa: B020
            self.model.train()
            for step in self.job.steps(pictures(), 16):
                self.train_step(step)
            self.history["validation"].append(validate(self.model))
            if self.stopping(self.history["validation"][-1], self.model):
                break
        self.model.load_state_dict(self.stopping.weights)

    def train_step(self, step):
        self.optimizer.zero_grad()
        for x, y in step:
            smoothing = self.config.smoothing / (1 + self.global_step / 10)
            self.loss = F.cross_entropy(self.model(x), y, label_smoothing=smoothing)
            self.loss.backward()
            self.job.log(loss=self.loss)
        self.optimizer.step()
        self.schedule.step()
        self.global_step += 1
        self.history["train"].append(step.logged["loss"])
        tick(step)


def trainer_class(distribute):
    """All state is in an object's attributes. It stops early, and returns to the best weights."""
    trainer = Trainer(distribute)
    trainer.fit()
    return trainer.model, [trainer.global_step, trainer.history, trainer.stopping.best]


def pruning(distribute):
    """PyTorch's masks grow after each epoch, the weights are rewound once, and the masks go."""
    model = network()
    layers = model[0], model[2]
    for layer in layers:
        prune.identity(layer, "weight")
    initial = {name: p.detach().clone() for name, p in model.named_parameters()}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)
    job = distribute(model, optimizer)
    for epoch in range(4):
        for step in job.steps(data(), 16):
            optimizer.zero_grad()
            learn(job, model, step)
            optimizer.step()
            tick(step)
        for layer in layers:
            prune.l1_unstructured(layer, "weight", 0.2, importance_scores=layer.weight_orig)
        if epoch == 1:
            for name, p in model.named_parameters():
                p.data = initial[name].clone()
    return model, [[layer.weight_mask.sum() for layer in layers]]


class CentredLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(1, 5))

    def forward(self, student, teacher):
        targets = F.softmax((teacher - self.centre) / 0.3, -1)
        return torch.sum(-targets * F.log_softmax(student / 0.5, -1), -1).mean()

    @torch.no_grad()
    def update(self, outputs):
        self.centre = 0.9 * self.centre + 0.1 * outputs.mean(0, keepdim=True)


def self_distillation(distribute):
    """A teacher, a loss with a centre, clipping by tensor, and a head that is frozen at first."""

    def build():
        head = nn.utils.parametrizations.weight_norm(nn.Linear(8, 5, bias=False))
        head.parametrizations.weight.original0.requires_grad = False
        return nn.Sequential(network(6, 16, 8), head)

    torch.manual_seed(0)
    student, teacher, criterion = build(), build(), CentredLoss()
    teacher.load_state_dict(student.state_dict())
    teacher.requires_grad_(False)
    optimizer = torch.optim.AdamW([p for p in student.parameters() if p.requires_grad], lr=0.01)
    momenta, decays = torch.linspace(0.8, 1, 24).numpy(), torch.linspace(0.04, 0.4, 24).numpy()
    job = distribute(student, optimizer, keep={"teacher": teacher})
    for epoch in range(4):
        steps = job.steps(data(), 16)
        for index, step in enumerate(steps):
            iteration = len(steps) * epoch + index
            optimizer.param_groups[0]["weight_decay"] = decays[iteration]
            optimizer.zero_grad()
            for x, _ in step:
                outputs = teacher(x.roll(1, 1))
                criterion(student(x), outputs).backward()
                job.collect(outputs=outputs)
            for name, p in student.named_parameters():
                if p.grad is not None and (factor := 0.1 / (p.grad.data.norm(2) + 1e-6)) < 1:
                    p.grad.data.mul_(factor)
                if epoch < 1 and name.startswith("1."):
                    p.grad = None
            optimizer.step()
            criterion.update(step.collected["outputs"])
            with torch.no_grad():
                m = momenta[iteration]
                for own, taught in zip(teacher.parameters(), student.parameters(), strict=True):
                    own.data.mul_(m).add_((1 - m) * taught.detach().data)
            tick(step)
    return student, [teacher.state_dict(), criterion.centre]
