"""Losses as people write them. Each trains its own model, in a loop of its own, in one job."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import paceline
from e2e.python.calls import meet

# The batches have 22, 22 and 7 samples, so no step's four micro-batches are of one size.
SAMPLES, BATCH_SIZE, EPOCHS = 51, 22, 2
TOKENS, CLASSES, PAD = 5, 3, -100
CLASS_WEIGHTS = torch.tensor([1.0, 1.0, 20.0])


def dataset():
    generator = torch.Generator().manual_seed(3)
    x = torch.randn(SAMPLES, TOKENS, 4, generator=generator)
    labels = x[..., :CLASSES].argmax(2)
    lengths = torch.randint(1, TOKENS + 1, (SAMPLES, 1), generator=generator)
    lengths[:6] = 0  # A whole micro-batch, whose mean is NaN.
    return TensorDataset(x, labels, torch.arange(TOKENS) < lengths)


class Batch:
    def __init__(self, model, x, labels, mask):
        self.model, self.samples = model, len(x)
        self.logits, self.labels, self.mask = model(x), labels, mask
        self.flat = self.logits.flatten(0, 1)
        self.padded = labels.masked_fill(~mask, PAD).flatten()
        self.soft = x[..., :CLASSES].softmax(2)

    def cross_entropy(self, **options):
        return F.cross_entropy(self.flat, self.padded, **options)

    def of_each_token(self):
        return self.cross_entropy(reduction="none").view_as(self.mask)

    def penalty(self):
        weight = self.model[0].weight
        squares = sum(parameter.pow(2).sum() for parameter in self.model.parameters())
        return 0.01 * squares + F.mse_loss(weight.t() @ weight, torch.eye(4), reduction="sum") / 9


# No mean by samples gives these their whole batch's gradient.
COUNTED = {
    "padded": lambda b: b.cross_entropy(),
    "padded_2d": lambda b: F.cross_entropy(b.logits.transpose(1, 2), b.padded.view_as(b.mask)),
    "smoothed": lambda b: b.cross_entropy(label_smoothing=0.1, weight=CLASS_WEIGHTS),
    "class_weights": lambda b: F.cross_entropy(b.logits[:, 0], b.labels[:, 0], CLASS_WEIGHTS),
    "selected": lambda b: F.cross_entropy(b.logits[b.mask], b.labels[b.mask]),
    "selected_mse": lambda b: F.mse_loss(b.logits[b.mask], b.soft[b.mask]),
    "selected_l1": lambda b: F.l1_loss(b.logits[b.mask], b.soft[b.mask]),
    "selected_mean": lambda b: b.of_each_token()[b.mask].mean(),
    "masked_mean": lambda b: (b.of_each_token() * b.mask).sum() / b.mask.sum(),
    "mean_over_fraction": lambda b: b.of_each_token().mean() / b.mask.float().mean(),
    "penalized": lambda b: (b.cross_entropy() + b.penalty()).mean() / 2,
    "two_heads": lambda b: torch.stack(
        [b.cross_entropy(), F.mse_loss(b.logits[b.mask], b.soft[b.mask])]
    ).mean(),
}
SUMS = {
    "sum": lambda b: b.cross_entropy(reduction="sum"),
    "smoothed_sum": lambda b: b.cross_entropy(reduction="sum", label_smoothing=0.1),
    "soft_sum": lambda b: F.cross_entropy(b.flat, b.soft.flatten(0, 1), reduction="sum"),
    "summed_by_hand": lambda b: b.of_each_token().sum(),
    "squared_by_hand": lambda b: ((b.logits - b.soft) ** 2).sum(),
    "l1_sum": lambda b: F.l1_loss(b.logits, b.soft, reduction="sum"),
    "kl_sum": lambda b: F.kl_div(b.logits.log_softmax(2), b.soft, reduction="sum"),
    "penalized_sum": lambda b: F.mse_loss(b.logits, b.soft, reduction="sum") + b.penalty(),
}
# These only look like the others.
BY_SAMPLES = {
    "sum_over_len": lambda b: b.cross_entropy(reduction="sum") / b.samples,
    "batchmean": lambda b: F.kl_div(b.logits.log_softmax(2), b.soft, reduction="batchmean"),
    "soft": lambda b: F.cross_entropy(b.flat, b.soft.flatten(0, 1)),
    "sum_of_means": lambda b: b.of_each_token().mean(0).sum(),
    "sum_of_shares": lambda b: (b.of_each_token() * (1 / b.samples)).sum(),
    "mean_times_count": lambda b: (
        F.cross_entropy(b.logits[:, 0], b.labels[:, 0], CLASS_WEIGHTS)
        * CLASS_WEIGHTS[b.labels[:, 0]].mean()
    ),
    "tokens_first": lambda b: F.mse_loss(b.logits.transpose(0, 1), b.soft.transpose(0, 1)),
    "in_proportion": lambda b: (
        F.cross_entropy(b.logits[:, 0], b.labels[:, 0])
        + F.mse_loss(b.logits, b.soft)
        + 0.1 * b.logits.square().mean()
    ),
}
LOSSES = COUNTED | SUMS | BY_SAMPLES


def make():
    torch.manual_seed(5)
    models = nn.ModuleDict()
    for name in LOSSES:
        models[name] = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, CLASSES))
    groups = [{"params": models[n].parameters(), "lr": 0.003 if n in SUMS else 0.3} for n in LOSSES]
    return models, torch.optim.SGD(groups)


def plain():
    models, optimizer = make()
    for name, loss_of in LOSSES.items():
        for _ in range(EPOCHS):
            for batch in DataLoader(dataset(), BATCH_SIZE):
                loss_of(Batch(models[name], *batch)).backward()
                optimizer.step()
                optimizer.zero_grad()
    return models


def train(trainers, scaled=False):
    models, optimizer = make()
    scaler = torch.amp.GradScaler("cpu", enabled=scaled)
    meet(trainers)
    job = paceline.distribute(models, optimizer, scaler=scaler)
    for name, loss_of in LOSSES.items():
        for batch in job.batches(dataset(), BATCH_SIZE, epochs=EPOCHS):
            scaler.scale(loss_of(Batch(models[name], *batch))).backward()
            scaler.step(optimizer)
            scaler.update()
