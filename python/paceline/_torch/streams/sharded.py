"""The batches of a dataset that has shards.

An epoch opens the shards in its own order, a few at a time. A *window* is the next block of each
open shard, and its samples are shuffled together. None of this depends on who reads the blocks.
"""

import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from paceline._core import randomness
from paceline._core.errors import UsageError
from paceline._core.loop import Batching
from paceline._core.trainer import Trainer
from paceline._torch.streams.blocks import Block, BlockKey, BlockReader, BlockSize, following
from paceline._torch.streams.catalog import Catalog
from paceline._torch.streams.pool import Pool
from paceline._torch.streams.readers import Readers
from paceline._torch.streams.stream import Position

# These decide the order of samples, and so the bits.
_OPEN_SHARDS = 16
_WINDOW_SAMPLES, _WINDOW_BYTES = 8192, 32 << 20

_SHARDS_A_CHECK = 100
_ORDER_SEEDS, _SHARD_SEEDS = range(2)


class _Window(NamedTuple):
    topic: int
    keys: tuple[BlockKey, ...]
    opened: int  # The shards of the epoch's order that have been begun.


class _Bookmark(NamedTuple):
    window: _Window
    taken: int


class ShardedEpochs:
    def __init__(
        self,
        catalog: Catalog,
        batching: Batching,
        batch_size: int,
        *,
        buffer: int | None,
        options: dict[str, Any],
        trainer: Trainer | None,
        has_checks: bool,
    ) -> None:
        """The `batching` is of whole steps, each of which may be several batches."""
        _, step_size, shuffle, self._drop_last = batching
        self._batch_size = batch_size
        self._shuffle, self._has_checks = shuffle or catalog.is_shuffled, has_checks
        self._width = min(_OPEN_SHARDS, len(catalog.names)) if self._shuffle else 1
        # A window of two steps has arrived a whole step before it is needed.
        least = -(-2 * step_size // self._width)
        most = max(least, -(-(buffer or _WINDOW_SAMPLES) // self._width))
        size = BlockSize(least, most, math.inf if buffer else _WINDOW_BYTES / self._width)
        self._pool = Pool(trainer, Readers(BlockReader(catalog, size), options))
        self._names, self._shape = catalog.base_names(), (self._width, *size)
        self._identity = zlib.crc32(ascii((self._names, catalog.variant, self._shape)).encode())

    def batches(self, start: Position, seed: int) -> Iterator[tuple[list[Any], _Bookmark]]:
        order = self._permutation(len(self._names), randomness.derived(seed, _ORDER_SEEDS))
        first = _Window(randomness.derived(seed, self._identity), (), 0)
        window, taken = start.bookmark or (self._filled(first, order, seed), 0)
        batch: list[Any] = []
        self._pool.request(window.topic, window.keys)
        while window.keys:
            blocks = self._pool.collect(window.topic)
            coming = self._filled(_advanced(window, blocks), order, seed)
            if coming.keys:
                self._pool.request(coming.topic, coming.keys)
            samples = self._mixed(
                blocks, randomness.derived(window.keys[0].seed, window.keys[0].number)
            )
            while more := samples[taken : taken + self._batch_size - len(batch)]:
                batch, taken = batch + more, taken + len(more)
                if len(batch) == self._batch_size:
                    yield batch, _Bookmark(window, taken)
                    batch = []
                    self._pool.poll()
            window, taken = coming, 0
        if batch and not self._drop_last:
            yield batch, _Bookmark(window, 0)

    def keep_from(self, position: Position) -> None:
        self._pool.keep_from(position.bookmark.window.topic if position.bookmark else None)

    def state(self, position: Position) -> dict[str, Any]:
        own = {"names": self._names, "shape": self._shape, "identity": self._identity}
        return own | {"pool": self._pool.state()}

    def load(self, state: dict[str, Any]) -> None:
        for number, (then, now) in enumerate(itertools.zip_longest(state["names"], self._names)):
            if then != now:
                raise UsageError(
                    f"shard {number} of the job's stream is {then or 'past its end'}, but this "
                    f"trainer has {now or 'no more'} there. Every trainer must list the same files "
                    "in the same order: restore any that is missing, and sort the list"
                )
        if state["identity"] != self._identity:
            cause = "shuffle_buffer" if state["shape"] != self._shape else "seed for its shuffle()"
            raise UsageError(f"this trainer's stream has another {cause} than the job's")
        self._pool.load(state["pool"])

    def _filled(self, window: _Window, order: Sequence[int], seed: int) -> _Window:
        """With new shards in the places of those that have ended."""
        places = range(window.opened, len(order))[: self._width - len(window.keys)]
        new = (
            BlockKey(
                order[place],
                randomness.derived(seed, _SHARD_SEEDS, order[place]),
                is_read_twice=self._has_checks and place % _SHARDS_A_CHECK == 0,
            )
            for place in places
        )
        return _Window(window.topic, (*window.keys, *new), window.opened + len(places))

    def _mixed(self, blocks: Sequence[Block], seed: int) -> list[Any]:
        samples = [sample for block in blocks for sample in block.opaque()]
        return [samples[index] for index in self._permutation(len(samples), seed)]

    def _permutation(self, count: int, seed: int) -> Sequence[int]:
        if not self._shuffle:
            return range(count)
        # NumPy keeps the numbers of this kind of generator the same from release to release.
        generator = np.random.RandomState(list(divmod(seed, 2**32)))
        return list(map(int, generator.permutation(count)))


def _advanced(window: _Window, blocks: Sequence[Block]) -> _Window:
    pairs = zip(window.keys, blocks, strict=True)
    keys = tuple(following(key, block) for key, block in pairs if not block.is_last)
    return _Window(randomness.derived(window.topic), keys, window.opened)
