"""Runs a program's own optimizers, in each trainer that keeps their state."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch

from paceline._core.library import Kind
from paceline._core.trainer import Task
from paceline._torch import options, snapshots
from paceline._torch.archive import Contents, Reserve, archive
from paceline._torch.inventory import Entry
from paceline._torch.masters import set_gradient
from paceline._torch.notes import Notes
from paceline._torch.optimizers import JobOptimizer
from paceline._torch.options import Group


class _Change(NamedTuple):
    """A value that a step has put in a parameter group. It holds until the program sets another.

    Checkpoints name this class and its module: see `snapshots._MOVED_MODULES`.
    """

    programs: str
    value: object


class OwnOptimizers:
    """Steps, saves and loads the optimizers, without a trace in the program's parameters,
    gradients or groups."""

    def __init__(
        self,
        numbers: Mapping[JobOptimizer, Sequence[int]],
        notes: Mapping[JobOptimizer, Notes],
        entries: Sequence[Entry],
        device: torch.device,
        *,
        is_trusting: bool,
    ) -> None:
        """`numbers` has the numbers of each optimizer's parameter groups."""
        self._numbers, self._notes, self._entries, self._device = numbers, notes, entries, device
        own = {number for each in numbers.values() for number in each}
        # The places in `entries` of the tensors that these optimizers update.
        self.indices = [
            index
            for index, entry in enumerate(entries)
            if entry.info.kind == Kind.PARAMETER and entry.info.group in own
        ]
        self._changes: dict[int, dict[str, _Change]] = {number: {} for number in own}
        self.family = [member for each in notes for member in snapshots.family(each.optimizer)]
        self._snapshots = snapshots.Snapshots(self.family, device, is_trusting=is_trusting)

    def save(self, reserve: Reserve) -> memoryview:
        return archive(self.outline(), reserve)

    def outline(self) -> Contents:
        memories = [snapshots.memory_of(optimizer) for optimizer in self.family]
        return self._snapshots.outline((memories, self._changes))

    @torch.inference_mode(False)
    def load(self, data: bytes) -> None:
        for optimizer in self.family:  # A GPU may have no room for both states.
            vars(optimizer).get("state", {}).clear()
        memories, self._changes = self._snapshots.load(data)
        for optimizer, memory in zip(self.family, memories, strict=True):
            snapshots.restore_memory(optimizer, memory)

    def straighten_state(self) -> None:
        """Parameters have become row-major, and a GPU's fused steps need their state to be too."""
        for optimizer in self.family:
            for state in optimizer.state.values():
                for name, value in state.items() if isinstance(state, dict) else ():
                    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
                        state[name] = value.contiguous()

    def step(self, task: Task, mean_of: Callable[[int], torch.Tensor]) -> None:
        """Updates the parameters where they are. `mean_of` gives a tensor's gradient, by index."""
        means = {self._entries[i].tensor: mean_of(i) for i in self.indices if not task.absent[i]}
        texts = task.data.split(b"\0")
        for optimizer, notes in self._notes.items():
            if not notes.was_stepped(means):
                continue
            parameters = optimizer.parameters()
            gradients = notes.gradients(parameters, means)
            for parameter in parameters:
                set_gradient(parameter, gradients.get(parameter))
            with contextlib.ExitStack() as stack:
                groups = optimizer.optimizer.param_groups
                for number, group in zip(self._numbers[optimizer], groups, strict=True):
                    stack.enter_context(_overlaid(group, texts[number], self._changes[number]))
                optimizer.step(notes.closure(means), self._device)


@contextlib.contextmanager
def pointed_at(views: Mapping[torch.Tensor, torch.Tensor]) -> Iterator[None]:
    """Makes an optimizer's step change these views in place of the parameters."""
    gradients = [parameter.grad for parameter in views]
    elsewhere = {p: p.data for p, view in views.items() if not _is_at(p, view)}
    for parameter in elsewhere:
        parameter.grad, parameter.data = None, views[parameter]
    yield
    for (parameter, view), gradient in zip(views.items(), gradients, strict=True):
        # The optimizer may have assigned to its .data.
        if not _is_at(parameter, view):
            view.copy_(parameter.detach().clone())
            parameter.data = view
        if elsewhere and parameter in elsewhere:
            parameter.grad, parameter.data = None, elsewhere[parameter]
        parameter.grad = gradient


def _is_at(parameter: torch.Tensor, view: torch.Tensor) -> bool:
    is_same = parameter.data_ptr() == view.data_ptr() and parameter.dtype is view.dtype
    return is_same and parameter.is_contiguous()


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
