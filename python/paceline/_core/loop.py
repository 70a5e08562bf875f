"""One loop of a program: which steps it takes, and what each of their micro-batches holds."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from ctypes import c_uint64
from dataclasses import dataclass
from typing import Any, NamedTuple

from paceline._core import library, randomness
from paceline._core.accumulated import Groups, Piece, even_part, pieces_of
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

    items: Sequence[Any] | Groups  # Keys of samples or, if `of_batches`, lists of them.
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

    def continues(self, loop: "Loop") -> bool:
        """Whether it has the same batches."""
        return self.batching == loop.batching and self.order is loop.order and type(loop) is Loop

    def loop(self, before: "Loop", epoch: int, batch: int) -> "Loop":
        return Loop(
            *(self.batching, before.seed, before.micro_batches, before.last_step),
            *(self.steps, epoch, batch, self.order),
        )


class MicroBatch(NamedTuple):
    """Which samples a micro-batch has, and the seeds for computing and loading them."""

    seed: int
    epoch: int
    samples: list[Any]
    sample_seeds: list[int]
    pieces: tuple[Piece, ...] = ()  # If its step is a group of batches.

    def cut(self, count: int) -> list["MicroBatch"]:
        """Into at most so many pieces, none of which is empty."""
        if count == 1:
            return [self] if self.samples else []
        if self.pieces:
            bounds = itertools.accumulate((piece.size for piece in self.pieces), initial=0)
            parts = [slice(*ends) for ends in itertools.pairwise(bounds)]
        else:
            parts = [even_part(len(self.samples), count, number) for number in range(count)]
        return [
            MicroBatch(
                randomness.derived(self.seed, part.start),
                *(self.epoch, self.samples[part], self.sample_seeds[part]),
                self.pieces[number : number + 1],
            )
            for number, part in enumerate(parts)
            if part.stop > part.start
        ]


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
        epoch, batch = self.end()
        if batch > 0 and (request.whole_epochs or not request.continues(self)):
            epoch, batch = epoch + 1, 0
        return request.loop(self, epoch, batch)

    @functools.cached_property
    def stage(self) -> library.Stage:
        size, batch_size, shuffle, drop_last = self.batching
        return library.Stage(
            *(library.StageKind.LOOP, self.step, self.steps, size, batch_size),
            *(self.epoch, self.batch, shuffle, drop_last),
            sampled=self.order is not None,
        )

    # A replica calls these as it goes. They are for loops that learn their batches as they read.

    def begin(self) -> None:
        """Before any other of them."""

    def has(self, step: int) -> bool:
        return step <= self.last_step

    def is_last(self, step: int) -> bool:
        return step == self.last_step

    def position_after(self, steps: int) -> tuple[int, int]:
        """The epoch and the batch that follow so many of its steps."""
        epochs, batch = divmod(self.batch + steps, self.batching.batches)
        return self.epoch + epochs, batch

    def ended(self, steps: int, position: tuple[int, int]) -> "Loop":
        """The loop as it has turned out, with its `position_after` that many steps."""
        return dataclasses.replace(self, steps=steps)

    def end(self) -> tuple[int, int]:
        return self.position_after(self.steps)

    def state(self, steps: int) -> Any:
        """What a replica needs to go on after so many of its steps."""
        return self.order and self.order.items  # It may follow from a model that is gone.

    def load(self, steps: int, state: Any) -> None:
        if self.order:
            self.order.items = state

    def epoch_of(self, step: int) -> int:
        return self.epoch + (self.batch + step - self.step - 1) // self.batching.batches

    def ends_epoch(self, step: int) -> bool:
        return self._batch_of(step) + 1 == self.batching.batches

    def batch_sizes(self, step: int) -> list[int]:
        """For a step that is a group of batches."""
        assert self.order and isinstance(self.order.items, Groups)
        return self.order.items.sizes(self._batch_of(step))

    def step_samples(self, step: int) -> int:
        """How many that step's whole batch has."""
        size, batch_size = self.batching.data_size, self.batching.batch_size
        batch = self._batch_of(step)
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
        items = self.order.items
        batch = items[samples[0] // self.micro_batches]
        if isinstance(items, Groups):
            sizes = self.batch_sizes(step)
            part, pieces = pieces_of(sizes, items.accumulated, self.micro_batches, number)
        else:
            part, pieces = even_part(len(batch), self.micro_batches, number), ()
        own_seeds = [randomness.derived(seeds[0], place) for place in range(len(batch))[part]]
        return MicroBatch(preview.seed, preview.epoch, batch[part], own_seeds, pieces)

    def _batch_of(self, step: int) -> int:
        return (self.batch + step - self.step - 1) % self.batching.batches
