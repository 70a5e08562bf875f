"""Runs the scripts that are written in the styles of well-known recipes."""

import importlib
import math
import os
from pathlib import Path

import torch

import paceline
from e2e.python import calls
from e2e.python.programs import plain, recipes


class _Sized:
    def __init__(self, items, length):
        self._items, self._length = items, length

    def __iter__(self):
        return self._items

    def __len__(self):
        return self._length


class _PlainJob(plain.Job):
    """Its loops have a length, as a DataLoader has, and `steps=` may span epochs."""

    def steps(self, dataset, batch_size=1, *, epochs=1, steps=None, **options):
        whole = math.floor if options.get("drop_last") else math.ceil
        length = steps or epochs * whole(len(dataset) / batch_size)
        items = super().steps(dataset, batch_size, epochs=steps or epochs, steps=steps, **options)
        return _Sized(items, length)


def without_paceline(*_, **__):
    return _PlainJob()


def tick_of(job):
    """For a script with one loop, which has no step to give to `recipes.tick`."""
    recipes.tick(plain.Step(job.step, 0, None))


def script(name):
    subject, function = name.split(".")
    return getattr(importlib.import_module(f"e2e.python.programs.styles_{subject}"), function)


def train(name, trainers=1, kill=()):
    """Each trainer that gets to the end leaves what it has made in a file."""
    recipes._plan.update(kill=kill)
    calls.meet(trainers)
    model, made = script(name)(paceline.distribute)
    torch.save(made, draft := f"draft-{os.getpid()}")
    Path(draft).rename(f"made-{os.getpid()}")
    return model
