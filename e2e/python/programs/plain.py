"""Stands in for Paceline with nothing but PyTorch, so that a script is its own reference."""

import itertools

import torch
from torch.utils.data import DataLoader


class Step:
    def __init__(self, number, epoch, batch):
        self.number, self.epoch, self._batch = number, epoch, batch
        self.logged, self.collected = {}, {}

    def __iter__(self):
        yield self._batch


class Job:
    is_chief = True

    def __init__(self):
        self.step, self._epoch, self._now = 0, -1, None

    def steps(self, dataset, batch_size=1, *, epochs=1, steps=None, accumulate=1, **options):
        for batch in itertools.islice(self._batches(dataset, batch_size, epochs, options), steps):
            self.step += 1
            self._now = Step(self.step, self._epoch, batch)
            yield self._now

    def batches(self, *arguments, **options):
        for step in self.steps(*arguments, **options):
            yield from step

    def _batches(self, dataset, batch_size, epochs, options):
        for _ in range(epochs):
            self._epoch += 1
            yield from DataLoader(dataset, batch_size, **options)

    def log(self, **numbers):
        if self._now:
            self._now.logged |= {name: torch.as_tensor(n).item() for name, n in numbers.items()}

    def collect(self, **parts):
        self._now.collected |= {name: part.detach() for name, part in parts.items()}

    def evaluate(self, dataset, function, batch_size=1):
        return [function(batch) for batch in DataLoader(dataset, batch_size)]

    def once(self, function):
        return function()


def distribute(*_, **__):
    return Job()
