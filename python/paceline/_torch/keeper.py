"""Runs a program's own optimizers, in each trainer that keeps their state."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch

from paceline._core.library import Kind, TaskKind
from paceline._core.memory import FLOAT_BYTES, bytes_at
from paceline._core.trainer import Outcome, Task
from paceline._torch import options, snapshots
from paceline._torch.notes import Notes
from paceline._torch.optimizers import JobOptimizer
from paceline._torch.options import Group
from paceline._torch.views import Arrays


class _Change(NamedTuple):
    """A value that a step has put in a parameter group. It holds until the program sets another."""

    programs: str
    value: object


class Keeper:
    """Nothing that it does shows in the program's parameters, gradients or groups."""

    def __init__(
        self,
        optimizers: Sequence[JobOptimizer],
        notes: Mapping[JobOptimizer, Notes],
        arrays: Arrays,
    ) -> None:
        self._notes, self._arrays = notes, arrays
        owners = [each for each in optimizers for _ in each.optimizer.param_groups]
        self._numbers = {each: [n for n, o in enumerate(owners) if o is each] for each in notes}
        own = {number for numbers in self._numbers.values() for number in numbers}
        self._indices = [
            index
            for index, entry in enumerate(arrays.entries)
            if entry.info.kind == Kind.PARAMETER and entry.info.group in own
        ]
        self._changes: dict[int, dict[str, _Change]] = {number: {} for number in own}
        self._family = [member for each in notes for member in snapshots.family(each.optimizer)]
        self._snapshots = snapshots.Snapshots(self._family)

    @torch.inference_mode(False)
    def do(self, task: Task) -> Outcome:
        if task.kind == TaskKind.SAVE:
            memories = [snapshots.memory_of(optimizer) for optimizer in self._family]
            return Outcome(data=self._snapshots.save((memories, self._changes)))
        if task.kind == TaskKind.LOAD:
            memories, self._changes = self._snapshots.load(task.data)
            for optimizer, memory in zip(self._family, memories, strict=True):
                # A step may have made attributes that an earlier state does not have.
                for name in snapshots.memory_of(optimizer).keys() - memory.keys():
                    delattr(optimizer, name)
                vars(optimizer).update(memory)
        else:
            self._apply(task)
        return Outcome()

    def _apply(self, task: Task) -> None:
        weights = self._views(task.output, task.floats, self._indices)
        present = [index for index in self._indices if not task.absent[index]]
        gradients = self._views(task.output + FLOAT_BYTES * task.floats, task.floats, present)
        texts = task.data.split(b"\0")
        with _pointed_at(weights):
            for optimizer, notes in self._notes.items():
                if not notes.was_stepped(gradients):
                    continue
                for parameter in optimizer.parameters():
                    parameter.grad = notes.gradient(parameter, gradients)
                with contextlib.ExitStack() as stack:
                    groups = optimizer.optimizer.param_groups
                    for number, group in zip(self._numbers[optimizer], groups, strict=True):
                        stack.enter_context(_overlaid(group, texts[number], self._changes[number]))
                    optimizer.step(notes.closure(gradients))

    def _views(
        self, address: int, floats: int, indices: Sequence[int]
    ) -> dict[torch.Tensor, torch.Tensor]:
        array = bytes_at(address, floats)
        return {self._arrays.entries[i].tensor: self._arrays.view(array, i) for i in indices}


@contextlib.contextmanager
def _pointed_at(views: Mapping[torch.Tensor, torch.Tensor]) -> Iterator[None]:
    before = [(parameter.data, parameter.grad) for parameter in views]
    for parameter, view in views.items():
        parameter.data, parameter.grad = view, None
    yield
    for (parameter, view), (data, gradient) in zip(views.items(), before, strict=True):
        if not parameter.is_set_to(view):  # The optimizer has assigned to its .data.
            view.copy_(parameter.detach().clone())
        parameter.data, parameter.grad = data, gradient


@contextlib.contextmanager
def _overlaid(group: Group, text: bytes, changes: dict[str, _Change]) -> Iterator[None]:
    """Gives a group the step's options, and afterwards moves what has changed to `changes`."""

    def shown(key: str) -> str:
        value = options.plain(group[key]) if key in group else options.NOT_PLAIN
        return "" if value is options.NOT_PLAIN else repr(value)

    before = dict(group)
    group.update(options.decode(text, like=before))
    programs = {key: shown(key) for key in group if key not in options.MEMBERS}
    group.update({k: c.value for k, c in changes.items() if c.programs == programs.get(k, "")})
    yield
    changes.clear()
    for key, value in group.items():
        if key in options.MEMBERS:
            continue
        # What is not plain may have been changed in place.
        if shown(key) != programs.get(key) or (not shown(key) and snapshots.is_data(value)):
            changes[key] = _Change(programs.get(key, ""), value)
    group.clear()
    group.update(before)
