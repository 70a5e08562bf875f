"""The job that a library's Trainer runs its fit in."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import nn
from torch.optim import Optimizer

from paceline._core import launch, randomness
from paceline._core.accumulated import Piece
from paceline._core.errors import UsageError
from paceline._core.loop import MicroBatch
from paceline._hosting.chores import Chores
from paceline._hosting.loaders import Course, source_of
from paceline._torch import loading
from paceline._torch.aside import BufferCopy
from paceline._torch.evidence import checksum_of_data
from paceline._torch.job import Job, distribute
from paceline._torch.steps import Step
from paceline._torch.stored import Uncompared, checksum_of
from paceline._torch.two_loops import TwoLoops

T = TypeVar("T")

Restore = Callable[[], None]


class Host(abc.ABC):
    """A subclass is one library's side. Its `state_dict` is kept, but not compared."""

    # Of the process, since a script may make another Trainer to test or save what it has trained.
    is_chief: ClassVar[bool] = launch.trainer is None  # A job has none until its first step.

    def __init__(self, doers: Mapping[str, Callable[..., None]]) -> None:
        """The `doers` do the chief's chores. That which writes weights is called "save"."""
        self.job: Job | None = None
        self.in_pass = self.in_evaluation = False
        self._chores = Chores(doers)
        self._program: TwoLoops
        self._model: nn.Module
        self._step: Step | None = None
        self._pieces = 1  # The most that a micro-batch has.
        self._is_first_pass = True
        self._rewind: Restore | None = None  # To how the step before has left things.
        self._has_ended = False
        self._evaluations_at_end = 0

    # The library's part.

    @abc.abstractmethod
    def capture(self) -> Any: ...

    @abc.abstractmethod
    def restore(self, state: Any) -> None: ...

    @abc.abstractmethod
    def on_chief(self) -> None:
        """When `is_chief` has changed."""

    def bookmark(self) -> Restore:
        """Returns what undoes any later change to what a "save" writes, the weights apart."""
        return BufferCopy([self._model]).restore

    # The job.

    def connect(
        self, model: nn.Module, optimizers: Sequence[Optimizer], keep: Mapping[str, object]
    ) -> Job:
        if launch.is_claimed():
            raise UsageError(
                "a program has one job, so it can train once. Give each phase a job of its own, "
                "or change the optimizer's groups from a callback"
            )
        self.job = distribute(model, optimizers, keep={**keep, "the Trainer": self})
        self._program, self._model = self.job._two_loops("a Trainer"), model
        self._has_ended = False
        return self.job

    def state_dict(self) -> Uncompared:
        return Uncompared((self._chores.undone, self.capture()))

    def load_state_dict(self, state: Uncompared) -> None:
        self._chores.undone, own = state.value
        self.restore(own)

    def steps(self, loader: Any, course: Course) -> Iterator[Step]:
        """Call `end` after the loop over them."""
        source = source_of(loader, course, launch.trainer)
        micro_batches = launch.trainer.job.micro_batches if launch.trainer else 1
        self._pieces = -(-course.accumulated // micro_batches)
        for step in self._program.steps(source, self._pieces):
            self._step, self._is_first_pass = step, True
            self._follow_chief()
            self._rewind = self.bookmark() if self._chores.has("save") else None
            yield step

    def end(self) -> None:
        self._step, self._has_ended = None, True
        self._follow_chief()

    def chore(self, name: str, *arguments: Any) -> None:
        self._chores.note(name, *arguments)
        if self.is_chief:
            self._chores.do()

    # A step.

    @property
    def batch_sizes(self) -> list[int]:
        return self._program.loop.batch_sizes(self._program.step)

    @property
    def ends_epoch(self) -> bool:
        return self._program.loop.ends_epoch(self._program.step)

    @property
    def loss(self) -> float:
        """The mean of what the last pass has logged as such. 0 if nothing has counted."""
        assert self._step
        return self._step.logged.get("loss", 0.0)

    def scale_gradients(self, factor: float) -> None:
        for parameter in self._model.parameters() if factor != 1 else ():
            if parameter.grad is not None:
                parameter.grad.mul_(factor)

    def weight_so_far(self) -> float:
        """Of the piece that is being computed."""
        return self._program.weight_so_far()

    def run_pass(self, compute: Callable[[Any, Piece], T]) -> list[T]:
        """Leaves the mean of the batches' gradients, and returns each piece's result, in order."""
        assert self.job and self._step
        self.in_pass = True
        for batch in self._step:
            (piece,) = self._program.piece.pieces
            if not piece.is_cut:
                self.job.weight(1)
            self.job.collect(results=[compute(batch, piece)])
        self.in_pass = False
        self._follow_chief()
        if self._is_first_pass:
            # The pass would not have ended with a chief that was still at its chores.
            self._chores.undone, self._is_first_pass, self._rewind = [], False, None
        results: list[T] = self._step.collected["results"]
        return results

    def load_batch(self, number: int) -> Any:
        """One of the step's batches, whole."""
        loop, step = self._program.loop, self._program.step
        parts = [
            part
            for micro_batch in range(loop.micro_batches)
            for part in loop.micro_batch(step, micro_batch).cut(self._pieces)
            if part.pieces[0].batch == number
        ]
        samples = [sample for part in parts for sample in part.samples]
        seeds = [seed for part in parts for seed in part.sample_seeds]
        piece = Piece(number, len(samples), len(samples), is_cut=False)
        return self._load(MicroBatch(parts[0].seed, parts[0].epoch, samples, seeds, (piece,)))

    def load_first_piece(self) -> Any:
        return self._load(self._program.loop.micro_batch(self._program.step, 0))

    def seed_of_piece(self, seed: int) -> int:
        """The same in each of the step's passes."""
        assert self.job
        return randomness.derived(seed, self.job.micro_batch)

    # Evaluation.

    @property
    def can_share(self) -> bool:
        """Before the first step, a late trainer's weights are not the job's."""
        return not self.in_pass and not self.in_evaluation and bool(self._step or self._has_ended)

    def share(self, batches: loading.Evaluated, function: Callable[[int, Any], T]) -> list[T]:
        self.in_evaluation = True
        try:
            if self._step:
                return self._program.evaluate(batches, function)
            return self._program.evaluate_at_end(batches, function, self._label_of(batches))
        finally:
            self.in_evaluation = False

    def _label_of(self, batches: loading.Evaluated) -> int:
        """The script's end may have the chief evaluate what others do not, or at other weights."""
        self._evaluations_at_end += 1
        first = batches.load(batches.micro_batch(0, 0)) if len(batches) else None
        weights = (each for each in self._model.state_dict().values() if torch.is_tensor(each))
        return checksum_of(
            [self._evaluations_at_end, len(batches), checksum_of_data(first), *weights]
        )

    def _load(self, micro_batch: MicroBatch) -> Any:
        loaded = self._program.load_aside(micro_batch)
        return loaded[0] if self._pieces > 1 else loaded

    def _follow_chief(self) -> None:
        if self.is_chief != self._program.is_chief:
            Host.is_chief = self._program.is_chief
            self.on_chief()
        if not self.is_chief:
            return
        rewind, self._rewind = self._rewind, None
        forward = self.bookmark() if rewind else None
        if rewind:
            rewind()
        self._chores.do()
        if forward:
            forward()
