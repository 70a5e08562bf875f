"""One loop of a program: which steps it takes, and what each of their micro-batches holds."""

import functools
import math
import operator
from collections.abc import Sequence
from ctypes import c_uint64
from dataclasses import dataclass
from typing import Any, NamedTuple

from paceline._core import library, randomness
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


@dataclass
class Order:
    """One epoch, as a sampler of the program's has drawn it."""

    items: Sequence[Any]  # Keys of samples or, if `of_batches`, lists of them.
    of_batches: bool


@dataclass(frozen=True)
class Request:
    batching: Batching
    steps: int
    whole_epochs: bool
    order: Order | None = None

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
            raise UsageError("give a loop either epochs= or steps=, not both")
        if steps is not None:
            return cls(batching, whole_number("steps", steps, 0), whole_epochs=False)
        epochs = whole_number("epochs", 1 if epochs is None else epochs, 0)
        return cls(batching, epochs * batching.batches, whole_epochs=True)


class MicroBatch(NamedTuple):
    """Which samples a micro-batch has, and the seeds for computing and loading them."""

    seed: int
    epoch: int
    samples: list[Any]
    sample_seeds: list[int]

    def cut(self, count: int) -> list["MicroBatch"]:
        """Into at most so many pieces, none of which is empty."""
        if count == 1:
            return [self] if self.samples else []
        pieces = (_even_part(len(self.samples), count, number) for number in range(count))
        return [
            MicroBatch(
                randomness.derived(self.seed, piece.start),
                *(self.epoch, self.samples[piece], self.sample_seeds[piece]),
            )
            for piece in pieces
            if piece.stop > piece.start
        ]


def _even_part(size: int, count: int, number: int) -> slice:
    """The first is never empty."""
    return slice(-(-size * number // count), -(-size * (number + 1) // count))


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
    order: Order | None = None

    @property
    def last_step(self) -> int:
        return self.step + self.steps

    def then(self, request: Request) -> "Loop":
        """Steps go on within an epoch of the same batches. Anything else begins a new epoch."""
        epochs, batch = divmod(self.batch + self.steps, self.batching.batches)
        same = request.batching == self.batching and request.order is self.order
        if batch > 0 and (request.whole_epochs or not same):
            epochs, batch = epochs + 1, 0
        return Loop(
            *(request.batching, self.seed, self.micro_batches),
            *(self.last_step, request.steps, self.epoch + epochs, batch),
            order=request.order,
        )

    @functools.cached_property
    def stage(self) -> library.Stage:
        size, batch_size, shuffle, drop_last = self.batching
        return library.Stage(
            *(library.StageKind.LOOP, self.step, self.steps, size, batch_size),
            *(self.epoch, self.batch, shuffle, drop_last),
            sampled=self.order is not None,
        )

    def epoch_of(self, step: int) -> int:
        return self.epoch + (self.batch + step - self.step - 1) // self.batching.batches

    def step_samples(self, step: int) -> int:
        """How many that step's whole batch has."""
        size, batch_size = self.batching.data_size, self.batching.batch_size
        batch = (self.batch + step - self.step - 1) % self.batching.batches
        if self.order and self.order.of_batches:
            return len(self.order.items[batch])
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
        if self.order is None:
            return MicroBatch(preview.seed, preview.epoch, samples[:count], seeds[:count])
        if not self.order.of_batches:
            keys = [self.order.items[position] for position in samples[:count]]
            return MicroBatch(preview.seed, preview.epoch, keys, seeds[:count])
        # Each micro-batch stands for one position, so that batches may be of any sizes.
        batch = self.order.items[samples[0] // self.micro_batches]
        part = _even_part(len(batch), self.micro_batches, number)
        own_seeds = [randomness.derived(seeds[0], place) for place in range(len(batch))[part]]
        return MicroBatch(preview.seed, preview.epoch, batch[part], own_seeds)
