"""One call of `batches`: which steps it takes, and what each of their micro-batches holds."""

import functools
import math
import operator
from ctypes import c_uint64
from dataclasses import dataclass
from typing import NamedTuple

from paceline._core import library
from paceline._core.errors import UsageError


def whole_number(name: str, value: object, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < least:
        raise UsageError(f"{name} must be a whole number from {least}, not {value!r}")
    if operator.index(value) > most:
        raise UsageError(f"{name} must be at most {most}, not {value!r}")
    return operator.index(value)


class Batching(NamedTuple):
    data_size: int
    batch_size: int
    shuffle: bool
    drop_last: bool

    @property
    def batches(self) -> int:
        """The number of batches in an epoch."""
        return (self.data_size + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size


@dataclass(frozen=True)
class Request:
    batching: Batching
    steps: int
    whole_epochs: bool

    @classmethod
    def check(cls, batching: Batching, epochs: int | None, steps: int | None) -> "Request":
        batching = batching._replace(
            data_size=whole_number("the dataset's length", batching.data_size, 1),
            batch_size=whole_number("batch_size", batching.batch_size, 1),
        )
        if batching.batches == 0:
            raise UsageError(
                f"drop_last leaves no batch of {batching.batch_size} "
                f"in {batching.data_size} samples"
            )
        if epochs is not None and steps is not None:
            raise UsageError("give batches() either epochs= or steps=, not both")
        if steps is not None:
            return cls(batching, whole_number("steps", steps, 0), whole_epochs=False)
        epochs = whole_number("epochs", 1 if epochs is None else epochs, 0)
        return cls(batching, epochs * batching.batches, whole_epochs=True)


class MicroBatch(NamedTuple):
    """Which samples a micro-batch has, and the seeds for computing and loading them."""

    seed: int
    epoch: int
    samples: list[int]
    sample_seeds: list[int]


@dataclass(frozen=True)
class Loop:
    """A loop of steps. It can be pickled, for a DataLoader's workers."""

    batching: Batching
    seed: int
    micro_batches: int
    step: int  # The number of steps before the loop.
    steps: int
    epoch: int = 0
    batch: int = 0

    @property
    def last_step(self) -> int:
        return self.step + self.steps

    def then(self, request: Request) -> "Loop":
        """Steps go on within an epoch of the same batches. Anything else begins a new epoch."""
        epochs, batch = divmod(self.batch + self.steps, self.batching.batches)
        if batch > 0 and (request.whole_epochs or request.batching != self.batching):
            epochs, batch = epochs + 1, 0
        return Loop(
            *(request.batching, self.seed, self.micro_batches),
            *(self.last_step, request.steps, self.epoch + epochs, batch),
        )

    @functools.cached_property
    def stage(self) -> library.Stage:
        size, batch_size, shuffle, drop_last = self.batching
        return library.Stage(
            *(library.StageKind.LOOP, self.step, self.steps, size, batch_size),
            *(self.epoch, self.batch, shuffle, drop_last),
        )

    def step_samples(self, step: int) -> int:
        """How many that step's whole batch has."""
        size, batch_size = self.batching.data_size, self.batching.batch_size
        batch = (self.batch + step - self.step - 1) % self.batching.batches
        return min(batch_size, size - batch * batch_size)

    def micro_batch(self, step: int, number: int) -> MicroBatch:
        """The micro-batch has no samples if the step's batch is too short to reach it."""
        room = c_uint64 * -(-self.batching.batch_size // self.micro_batches)
        samples, seeds = room(), room()
        preview = library.Preview(samples=samples, sample_seeds=seeds)
        job = library.Job(seed=self.seed, micro_batches=self.micro_batches)
        library.load().paceline_look_ahead_sized(
            job, self.stage, step, number, preview, library.SIZES
        )
        count = preview.sample_count
        return MicroBatch(preview.seed, preview.epoch, samples[:count], seeds[:count])
