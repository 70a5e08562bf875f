"""Refuses habits of one-device scripts that would give a job another result without a word.

Looking costs more than a small model's step. So it is done in a trainer's first steps, then now and
again, and whenever a version counter shows that a gradient has been changed.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

from paceline._core.errors import UsageError
from paceline._core.library import Kind, TaskKind
from paceline._core.trainer import Task
from paceline._torch.attributes import BufferWatch, check_no_views
from paceline._torch.backward import around_backward
from paceline._torch.copies import find_copies, is_moved_towards
from paceline._torch.counters import check_no_count_in_loss
from paceline._torch.gradient_watch import GradientWatch
from paceline._torch.inventory import Entry
from paceline._torch.iterators import IteratorWatch
from paceline._torch.parts import Parts

_FIRST_STEPS = 12
_LOOK_EVERY = 251  # A prime, so that the looks meet whatever a script does every so many steps.
_MOST_SURPRISES = 8
_MOST_COMPARED_VALUES = 1 << 20

_TWO_LOOPS = (
    "    job = paceline.distribute(model, optimizer{keep})\n"
    "    for step in job.steps(...):\n"
    "        for batch in step:\n"
    "            loss.backward()\n"
    "{outer}"
)


def _two_loops(*outer_body: str, keep: str = "") -> str:
    return _TWO_LOOPS.format(
        keep=f', keep={{"{keep}": {keep}}}' if keep else "",
        outer="\n".join(" " * 8 + line for line in outer_body),
    )


class Habits:
    def __init__(self, parts: Parts, entries: Sequence[Entry], *, has_outer_body: bool) -> None:
        self._parts, self._has_outer_body = parts, has_outer_body
        self._is_on = parts.launched is not None and not parts.has_first_rules
        self._new_buffers = BufferWatch(parts.model)
        self._iterators = IteratorWatch(
            parts.model, parts.kept.values(), has_outer_body=has_outer_body
        )
        self._names = {id(entry.tensor): entry.info.name for entry in entries}
        self._trained = [e.tensor for e in entries if e.info.kind == Kind.PARAMETER]
        learning = [each for each in self._trained if each.requires_grad] or self._trained
        self._probe = max(learning, key=torch.Tensor.numel, default=None)
        self._own_buffers = [entry for entry in entries if _may_be_a_queue(entry)]
        if self._is_on and not has_outer_body:
            check_no_views(parts.model)

        self._is_split = False  # Whether a step of the present loop has several gradients.
        self._step = self._steps_seen = self._surprises = 0
        self._is_surprised = False
        self._moves: dict[str, int] = {}  # How often each variable has moved as an average does.
        self._at_loop_end: dict[str, list[torch.Tensor]] | None = None
        self._own_states: list[tuple[int, int]] = []
        self._filled: list[tuple[Entry, torch.Tensor, torch.Tensor]] = []  # Before and after.

        # Of the body that is running.
        self._is_in_body = self._looks = self._follows_gradients = False
        self._copies: dict[str, list[torch.Tensor]] = {}
        self._buffers: list[torch.Tensor] = []
        self._watch: GradientWatch | None = None
        self._following = contextlib.ExitStack()  # In that watch's mode.
        self._versions: list[tuple[torch.Tensor | None, int]] = []

    @contextlib.contextmanager
    def watching(self, *, is_split: bool) -> Iterator[None]:
        """Around a loop."""
        self._is_split = is_split and self._is_on
        watches_between = self._is_on and not self._has_outer_body
        if watches_between:
            self._check_between_loops()
        if self._is_on:
            self._iterators.begin_loop()
        try:
            with around_backward(self._backward) if self._is_split else contextlib.nullcontext():
                yield
        finally:
            self._stop_following()
        if self._is_on:
            self._iterators.look()
        if watches_between:
            self._at_loop_end, self._own_states = self._clone_copies(), self._marks_of_own_states()

    def begin_body(self, step: int) -> None:
        is_new_step = step != self._step
        if step == self._step + 1:
            self.check_merged()
        self._step, self._steps_seen = step, self._steps_seen + is_new_step
        self._is_in_body, self._versions = True, []
        self._looks = self._is_on and is_new_step and _is_time_to_look(self._steps_seen)
        self._follows_gradients = self._looks or self._is_surprised
        self._is_surprised = False
        if self._looks:
            check_no_count_in_loss()
            self._iterators.look()
            self._copies, self._filled = self._clone_copies(), []
            self._buffers = [_current(entry).detach().clone() for entry in self._own_buffers]

    def is_near_a_look(self) -> bool:
        """Whether the last body has had one, or the next step's first will."""
        return self._looks or _is_time_to_look(self._steps_seen + 1)

    def check_gradients(self) -> None:
        """When the body is done with them."""
        if not (self._watch or self._versions):
            return
        watch, versions, self._versions = self._stop_following(), self._versions, []
        if watch:
            self._check_not_bent(watch)
        elif versions and self._surprises < _MOST_SURPRISES:
            gradients = (parameter.grad for parameter in self._trained)
            self._is_surprised = any(
                now is not then or (now is not None and now._version != version)
                for now, (then, version) in zip(gradients, versions, strict=True)
            )
            self._surprises += self._is_surprised

    def end_body(self) -> None:
        self.check_gradients()
        self._is_in_body = False
        self._new_buffers.after_body()
        if not self._looks:
            return
        self._check_no_average(self._copies)
        for entry, before in zip(self._own_buffers, self._buffers, strict=True):
            if self._is_split and _is_partly_replaced(before, now := _current(entry).detach()):
                self._filled.append((entry, before, now.clone()))
        self._copies, self._buffers = {}, []

    def check_merged(self) -> None:
        """Once the buffers are those after the last body's step."""
        filled, self._filled = self._filled, []
        for entry, before, own in filled:
            if not any(torch.equal(_current(entry), each) for each in (before, own)):
                raise UsageError(
                    "each micro-batch puts its own values in a part of the buffer "
                    f"{entry.info.name}, and the step would average them. Fill it once a step, "
                    "with job.collect(keys=keys) in the inner loop:\n"
                    + _two_loops('enqueue(step.collected["keys"])', "optimizer.step()")
                )

    @contextlib.contextmanager
    def around_own_optimizers(self, task: Task) -> Iterator[None]:
        looks = self._is_on and task.kind == TaskKind.APPLY and _is_time_to_look(task.step)
        copies = self._clone_copies() if looks else {}
        yield
        self._check_no_average(copies)
        self._own_states = self._marks_of_own_states()

    @contextlib.contextmanager
    def _backward(self, *_: Any) -> Iterator[None]:
        if self._watch:
            self._check_not_bent(self._watch)
        yield
        if self._watch:  # Its mode is serving this call, and so cannot be left.
            self._watch.restart()
        elif self._is_in_body and self._follows_gradients:
            self._watch = self._following.enter_context(GradientWatch(self._trained))
        elif self._is_in_body and self._surprises < _MOST_SURPRISES:
            gradients = (parameter.grad for parameter in self._trained)
            self._versions = [(each, 0 if each is None else each._version) for each in gradients]

    def _check_not_bent(self, watch: GradientWatch) -> None:
        if bent := watch.find_bent():
            name = self._names[id(bent[0])]
            raise UsageError(
                f"the gradient of {name} is changed by {bent[1]} in each micro-batch, and their "
                "mean is not what that would make of the whole batch's. Change it after the inner "
                "loop:\n"
                + _two_loops("...  # Clip or change the gradients here.", "optimizer.step()")
            )

    def _stop_following(self) -> GradientWatch | None:
        watch, self._watch = self._watch, None
        if watch:
            self._following.close()
        return watch

    def _find_copies(self) -> dict[str, list[torch.Tensor]]:
        return {} if self._probe is None else find_copies(self._parts.model, self._probe)

    def _clone_copies(self) -> dict[str, list[torch.Tensor]]:
        return {name: [t.clone() for t in copies] for name, copies in self._find_copies().items()}

    def _check_no_average(self, before: dict[str, list[torch.Tensor]]) -> None:
        for name, copies in self._find_copies().items() if before else ():
            assert self._probe is not None
            pairs = zip(before.get(name, ()), copies, strict=False)
            if any(is_moved_towards(*pair, self._probe) for pair in pairs):
                self._moves[name] = self._moves.get(name, 0) + 1
            if self._moves.get(name, 0) > 1:
                raise UsageError(
                    f"{name} is an average of the weights, and is updated where only some trainers "
                    "see it, or more than once a step. Keep it, and update it after the inner "
                    "loop:\n"
                    + _two_loops("optimizer.step()", f"...  # Update {name} here.", keep=name)
                )

    def _check_between_loops(self) -> None:
        """A trainer that starts again replays what lies between loops, at later weights."""
        way_out = "which a trainer that starts again would do at a later step. Keep it, by"
        for name, copies in self._find_copies().items() if self._at_loop_end is not None else ():
            before = (self._at_loop_end or {}).get(name, [])
            if len(before) != len(copies) or not all(map(torch.equal, before, copies)):
                raise UsageError(
                    f"the script copies its weights to {name} between two loops, {way_out} "
                    f'distribute(..., keep={{"{name}": {name}}}) or, if it is made later, by '
                    f"keep={{}}"
                )
        if self._at_loop_end is not None and self._own_states != self._marks_of_own_states():
            raise UsageError(
                f"the script changes an optimizer's state between two loops, {way_out} "
                "distribute(..., keep={})"
            )

    def _marks_of_own_states(self) -> list[tuple[int, int]]:
        states = (dict.values(each.optimizer.state) for each in self._parts.optimizers)
        values = (
            v
            for each in states
            for state in each
            if isinstance(state, dict)
            for v in state.values()
        )
        return [(id(v), v._version) for v in values if isinstance(v, torch.Tensor)]


def _is_time_to_look(steps: int) -> bool:
    return steps <= _FIRST_STEPS or steps % _LOOK_EVERY == 0


def _may_be_a_queue(entry: Entry) -> bool:
    """PyTorch's own modules have none."""
    is_scripts = any(not type(module).__module__.startswith("torch.") for module, _ in entry.homes)
    is_bare = any(
        type(module) in (nn.Module, nn.Sequential, nn.ModuleDict) for module, _ in entry.homes
    )
    return (is_scripts or is_bare) and entry.tensor.is_floating_point() and entry.tensor.dim() > 1


def _current(entry: Entry) -> torch.Tensor:
    module, name = entry.homes[0]
    now = module._buffers.get(name)
    return entry.tensor if now is None else now


def _is_partly_replaced(before: torch.Tensor, now: torch.Tensor) -> bool:
    """Many of its values are still there, though they may have been shifted."""
    if before.shape != now.shape or torch.equal(before, now):
        return False
    is_small = now.numel() <= _MOST_COMPARED_VALUES
    stayed = torch.isin(now.float(), before.float()) if is_small else now == before
    return bool(stayed.float().mean() >= 0.25)
