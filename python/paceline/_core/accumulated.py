"""Steps that are groups of a DataLoader's batches, as with a library's gradient accumulation.

Such a step's loss is the mean of its batches' losses. So no piece of a micro-batch may reach across
two batches, and a batch is cut only if there are more micro-batches than batches to go round.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Piece(NamedTuple):
    """The samples of one batch that are computed at once."""

    batch: int  # Within its step.
    size: int
    batch_size: int
    # Whether the step's batches are cut. If not, each piece counts as much as any other.
    is_cut: bool


def even_part(size: int, count: int, number: int) -> slice:
    """The first is never empty."""
    return slice(-(-size * number // count), -(-size * (number + 1) // count))


def pieces_of(
    sizes: Sequence[int], accumulated: int, micro_batches: int, number: int
) -> tuple[slice, tuple[Piece, ...]]:
    """A micro-batch's places among its step's samples, and its pieces.

    The step has batches of those `sizes`: `accumulated` of them, unless it is an epoch's last.
    """
    if accumulated >= micro_batches:
        mine = even_part(len(sizes), micro_batches, number)
        pieces = (Piece(b, sizes[b], sizes[b], False) for b in range(len(sizes))[mine])
        return slice(sum(sizes[: mine.start]), sum(sizes[: mine.stop])), tuple(pieces)
    batch = number * len(sizes) // micro_batches
    sharers, first = even_part(micro_batches, len(sizes), batch), sum(sizes[:batch])
    part = even_part(sizes[batch], sharers.stop - sharers.start, number - sharers.start)
    piece = Piece(batch, part.stop - part.start, sizes[batch], True)
    return slice(first + part.start, first + part.stop), (piece,)


@dataclasses.dataclass
class Groups:
    """An epoch's steps. It is saved and compared at each checkpoint, and so is made of arrays."""

    keys: Any  # An array of numbers, or a list of whatever else names the samples.
    bounds: np.ndarray  # Of the batches, among the keys.
    accumulated: int

    @classmethod
    def of(cls, batches: Sequence[Sequence[Any]], accumulated: int) -> "Groups":
        keys = [key for batch in batches for key in batch]
        are_numbers = all(isinstance(key, int | np.integer) for key in keys)
        bounds = np.cumsum([0, *map(len, batches)])
        return cls(np.array(keys, np.int64) if are_numbers else keys, bounds, accumulated)

    def __len__(self) -> int:
        return len(range(0, len(self.bounds) - 1, self.accumulated))

    def __getitem__(self, step: int) -> list[Any]:
        first, *_, last = self._bounds_of(step)
        keys = self.keys[first:last]
        return keys if isinstance(keys, list) else list(map(int, keys))

    def sizes(self, step: int) -> list[int]:
        return list(map(int, np.diff(self._bounds_of(step))))

    def _bounds_of(self, step: int) -> np.ndarray:
        return self.bounds[step * self.accumulated : (step + 1) * self.accumulated + 1]
