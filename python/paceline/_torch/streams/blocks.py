"""Cuts shards into blocks. A block's samples follow from its key alone, whoever reads it."""

import contextlib
import dataclasses
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from paceline._core import packing, randomness
from paceline._torch.own_generators import find_generators
from paceline._torch.streams.catalog import Catalog
from paceline._torch.streams.reading import landmark_of, unrepeatable, with_own_randomness

_LONGEST_RECORD = 16  # The items of a longer list are taken to be alike.
_BYTES_OF_A_NUMBER, _BYTES_OF_THE_UNKNOWN = 8, 256 << 10


class ShardError(OSError):
    """A shard is missing or damaged."""


class BlockKey(NamedTuple):
    shard: int
    seed: int  # Of this shard in this epoch.
    is_read_twice: bool
    number: int = 0
    landmark: int = 0  # Of the block before.


class Packed(bytes):
    """A sample in the form in which it travels."""


class Block(NamedTuple):
    samples: list[Any]  # Each as bytes, if `is_packed`.
    is_packed: bool
    is_last: bool
    landmark: int

    def opaque(self) -> list[Any]:
        """The samples, with those that are still to be unpacked as `Packed`."""
        return list(map(Packed, self.samples)) if self.is_packed else self.samples


class BlockSize(NamedTuple):
    least_samples: int
    most_samples: int
    most_bytes: float


class BlockReader:
    """It keeps each shard open where its last block ended."""

    def __init__(self, catalog: Catalog, size: BlockSize) -> None:
        self._catalog, self._size = catalog, size
        self._open: dict[int, tuple[BlockKey, Iterator[Block]]] = {}  # By shard: what comes next.

    def read(self, key: BlockKey, on_progress: Callable[[], None] = lambda: None) -> Block:
        coming, blocks = self._open.pop(key.shard, (None, iter(())))
        if coming is None or coming.seed != key.seed or coming.number > key.number:
            coming, blocks = key._replace(number=0, landmark=0), self._blocks(key)
        landmark = coming.landmark
        for _ in range(coming.number, key.number):
            passed = next(blocks, None)
            landmark = passed.landmark if passed else 0
            on_progress()
        block = next(blocks, None)
        is_checked = key.is_read_twice and key.number == 0
        if (
            block is None
            or landmark != key.landmark
            or (is_checked and next(self._blocks(key)).landmark != block.landmark)
        ):
            raise unrepeatable(f"shard {self._catalog.names[key.shard]}")
        if not block.is_last:
            self._open[key.shard] = following(key, block), blocks
        return _packed(block)

    def close(self, shard: int) -> None:
        """For one that another trainer has gone on with."""
        self._open.pop(shard, None)

    def _blocks(self, key: BlockKey) -> Iterator[Block]:
        return with_own_randomness(lambda: self._cut(key), key.seed)

    def _cut(self, key: BlockKey) -> Iterator[Block]:
        generators = find_generators(self._catalog.origin).values()
        samples, seed, is_last = self._samples(key.shard), key.seed, False
        while not is_last:
            seed = randomness.derived(seed)
            with contextlib.ExitStack() as stack:
                for generator in generators:
                    stack.enter_context(generator.restored())
                    generator.seed(seed)
                taken, is_last = self._take(samples)
            yield Block(taken, False, is_last, landmark_of(taken))

    def _take(self, samples: Iterator[Any]) -> tuple[list[Any], bool]:
        least, most, room = self._size
        taken = []
        for sample in samples:
            taken.append(sample)
            room -= _size_of(sample)
            if len(taken) >= (most if room > 0 else least):
                return taken, False
        return taken, True

    def _samples(self, shard: int) -> Iterator[Any]:
        count = 0
        try:
            for sample in self._catalog.open(shard):
                yield sample
                count += 1
        except Exception as error:
            raise ShardError(
                f"shard {self._catalog.names[shard]} cannot be read after {count} samples: "
                f"{type(error).__name__}: {error}. Once it is mended, run the job again, and it "
                "resumes"
            ) from error


def following(key: BlockKey, block: Block) -> BlockKey:
    return key._replace(number=key.number + 1, landmark=block.landmark)


def _packed(block: Block) -> Block:
    """It stays as it is if a sample is no plain data, such as a PIL image."""
    try:
        samples = [packing.pack(sample, is_trusting=False) for sample in block.samples]
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError):
        return block
    return block._replace(samples=samples, is_packed=True)


def _size_of(value: Any) -> int:
    """An estimate. It decides where blocks end, so it may not depend on how a value is stored."""
    if isinstance(value, torch.Tensor):
        return value.numel() * value.itemsize
    if isinstance(value, np.ndarray | np.generic):
        return int(value.nbytes)
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, int | float | None):
        return _BYTES_OF_A_NUMBER
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return sum(map(_size_of, value.values()))
    if not isinstance(value, list | tuple):
        return _BYTES_OF_THE_UNKNOWN
    return (
        sum(map(_size_of, value))
        if len(value) <= _LONGEST_RECORD
        else len(value) * _size_of(value[0])
    )
