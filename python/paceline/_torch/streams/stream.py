"""A dataset's batches, epoch after epoch, and the job's position among them."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from paceline._core import randomness
from paceline._core.errors import UsageError

_STREAM_SEEDS = 4


class Position(NamedTuple):
    """Of the next batch."""

    epoch: int
    batch: int = 0
    bookmark: Any = None  # What the epoch needs to go on from here. None at its start.


class Epochs(Protocol):
    def batches(self, start: Position, seed: int) -> Iterator[tuple[list[Any], Any]]:
        """The rest of an epoch: each batch's samples, and the bookmark that follows them."""

    def keep_from(self, position: Position) -> None:
        """Nothing before it will be asked for."""

    def state(self, position: Position) -> Any: ...

    def load(self, state: Any) -> None: ...


class Grouping(NamedTuple):
    """For steps that are groups of batches."""

    accumulated: int = 1
    limit: int | None = None  # Of an epoch's batches.
    skipped: int = 0  # The batches that the first epoch leaves out.
    on_epoch: Callable[[int], None] = lambda _: None


class Batch(NamedTuple):
    samples: list[Any]
    sizes: list[int]  # Of the batches that it is a group of.
    after: Position


class Stream:
    """It reads one batch ahead, to know which is an epoch's last."""

    def __init__(self, epochs: Epochs, grouping: Grouping) -> None:
        self._epochs, self._grouping, self._seed = epochs, grouping, 0
        self._step, self._position = 0, Position(-1)  # That step's batch is there.
        self._batches: Iterator[Batch] | None = None  # The rest of the epoch.
        self._batch: Batch | None = None  # The one at the position, once it has been read.

    def begin(self, step: int, epoch: int, batch: int, seed: int) -> None:
        """For a loop whose first step is that batch: an epoch's first, or the one that is next."""
        if self._position[:2] != (epoch, batch):
            self._position, self._batches, self._batch = Position(epoch, batch), None, None
        self._step, self._seed = step, seed

    def position_of(self, step: int) -> Position:
        """Steps are asked for in order."""
        if step > self._step:
            self._position = self.batch_of(self._step).after
            self._step, self._batch = step, None
            self._epochs.keep_from(self._position)
        return self._position

    def batch_of(self, step: int) -> Batch:
        position = self.position_of(step)
        if self._batch is None:
            if self._batches is None or position.batch == 0:
                self._batches = self._rest_of_epoch(position)
            self._batch = next(self._batches)
        return self._batch

    def state(self, step: int) -> tuple[Position, Any]:
        """Between the step before and that one."""
        position = self.position_of(step)
        return position, self._epochs.state(position)

    def load(self, step: int, state: tuple[Position, Any]) -> None:
        self._step, self._position, self._batches, self._batch = step, state[0], None, None
        self._epochs.load(state[1])

    def _rest_of_epoch(self, start: Position) -> Iterator[Batch]:
        batches, number = self._groups(start), start.batch
        if (coming := next(batches, None)) is None:
            raise UsageError(
                f"the dataset has given no batch {number} in epoch {start.epoch}. Its __iter__ "
                "must begin afresh at each call and, with drop_last, give a whole batch"
            )
        while coming:
            (group, bookmark), coming, number = coming, next(batches, None), number + 1
            after = Position(start.epoch, number, bookmark) if coming else Position(start.epoch + 1)
            yield Batch([each for batch in group for each in batch], list(map(len, group)), after)

    def _groups(self, start: Position) -> Iterator[tuple[list[list[Any]], Any]]:
        accumulated, limit, skipped, on_epoch = self._grouping
        skipped = skipped if start.epoch == 0 else 0
        first = skipped + start.batch * accumulated
        read = first if start.batch > 0 else 0  # A bookmark leads past those.
        on_epoch(start.epoch)
        seed = randomness.derived(self._seed, _STREAM_SEEDS, start.epoch)
        batches = self._epochs.batches(start._replace(batch=read), seed)
        batches = itertools.islice(batches, first - read, limit and limit - read)
        while group := list(itertools.islice(batches, accumulated)):
            yield [samples for samples, _ in group], group[-1][1]
