"""Loads micro-batches, so that each is the same whichever process loads it."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, default_collate

from paceline._core import cuda, randomness
from paceline._core.errors import UsageError
from paceline._core.guesses import Guesses, Key
from paceline._core.library import TaskKind
from paceline._core.loop import Loop, MicroBatch, whole_number
from paceline._core.trainer import Task
from paceline._torch.own_generators import OwnGenerator, find_generators

Collate = Callable[[list[Any]], Any]

_OWN_ORDER = ("generator", "in_order")


def is_stream(dataset: object) -> bool:
    """An iterator is none, since it cannot be read again."""
    if isinstance(dataset, IterableDataset):
        return True
    is_other = hasattr(dataset, "__getitem__") or isinstance(dataset, Iterator | DataLoader | Set)
    return isinstance(dataset, Iterable) and not is_other


def check_data(dataset: object, options: dict[str, Any], *, needs_length: bool = True) -> None:
    """For one that is no stream."""
    if isinstance(dataset, DataLoader):
        raise UsageError("give the job the DataLoader's dataset, and its options as keywords")
    methods = ("__getitem__", "__len__") if needs_length else ("__getitem__",)
    if not all(hasattr(dataset, method) for method in methods):
        raise UsageError(
            f"the job cannot read a {type(dataset).__name__} again, in the same order. Give it a "
            "dataset with __getitem__ and __len__, or one whose __iter__ begins afresh at each call"
        )
    if "shuffle_buffer" in options:
        raise UsageError("shuffle_buffer= is for streams. shuffle= mixes all of this dataset")
    check_options(options)


def check_options(options: dict[str, Any]) -> None:
    for option in _OWN_ORDER:
        if option in options:
            raise UsageError(
                f"the job decides the order of samples, so it takes no {option}=. Use shuffle= "
                "or sampler="
            )


class Collator:
    """Seeds whatever `collate_fn` may draw from."""

    def __init__(self, collate: Collate | None) -> None:
        self._collate = collate
        self._own: dict[int, OwnGenerator] | None = None

    def find_generators(self) -> dict[int, OwnGenerator]:
        self._own = find_generators(self._collate)
        return self._own

    def collate(self, samples: list[Any], micro_batch: MicroBatch) -> Any:
        if self._collate is None:
            return default_collate(samples)
        seed = ~micro_batch.seed % 2**64  # Not the numbers that the body will draw.
        randomness.seed_all(seed)
        with contextlib.ExitStack() as stack:
            for generator in (self.find_generators() if self._own is None else self._own).values():
                stack.enter_context(generator.restored())
                generator.seed(seed)
            return self._collate(samples)


class _Reader:
    def __init__(self, dataset: Any, collate: Collate | None) -> None:
        self._dataset, self._collator = dataset, Collator(collate)
        self._is_tensors = type(dataset) is TensorDataset and collate is None
        self._drawn_from: set[int] = set()  # The generators that the dataset is known to use.
        # Each process finds its own, since a DataLoader's worker has a copy of the dataset.
        self._own: dict[int, OwnGenerator] | None = None

    def load(self, micro_batch: MicroBatch) -> Any:
        if self._is_tensors:
            # NumPy reads a list sooner than torch.tensor() does.
            indices = torch.from_numpy(np.array(micro_batch.samples, np.int64))
            return [each.index_select(0, _beside(each, indices)) for each in self._dataset.tensors]
        if self._own is None:
            return self._load_first(micro_batch)
        with contextlib.ExitStack() as stack:
            for generator in self._own.values():
                stack.enter_context(generator.restored())
            return self._collator.collate(self._samples(micro_batch, self._own), micro_batch)

    def _load_first(self, micro_batch: MicroBatch) -> Any:
        """A dataset may make its generator at its first read."""
        before = self._find_generators()
        batch = self.load(micro_batch)
        return self.load(micro_batch) if self._find_generators() - before else batch

    def _find_generators(self) -> set[int]:
        self._own = find_generators(self._dataset)
        return {*self._own, *self._collator.find_generators()}

    def _samples(self, micro_batch: MicroBatch, own: dict[int, OwnGenerator]) -> list[Any]:
        """As if every generator were seeded for every sample, which costs more than most loads."""
        generators: dict[int, randomness.Generator | OwnGenerator] = {
            **dict(enumerate(randomness.generators())),
            **own,
        }
        while True:
            seeded = [g for n, g in generators.items() if n in self._drawn_from]
            others = {n: g.state() for n, g in generators.items() if n not in self._drawn_from}
            samples = []
            if not seeded and callable(getattr(self._dataset, "__getitems__", None)):
                samples = self._dataset.__getitems__(micro_batch.samples)
            else:
                for index, seed in zip(micro_batch.samples, micro_batch.sample_seeds, strict=True):
                    for generator in seeded:
                        generator.seed(seed)
                    samples.append(self._dataset[index])
            moved = {
                number for number, state in others.items() if generators[number].state() != state
            }
            if not moved:
                return samples
            self._drawn_from |= moved


class Listed(_Reader):
    """A dataset's batches, with the keys that a batch sampler has given."""

    def __init__(self, dataset: Any, batches: list[list[Any]], collate: Collate | None) -> None:
        super().__init__(dataset, collate)
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def micro_batch(self, index: int, seed: int) -> MicroBatch:
        keys, seed = self._batches[index], randomness.derived(seed, index)
        return MicroBatch(seed, 0, keys, [(seed + 1 + n) % 2**64 for n in range(len(keys))])


class Sequential(_Reader):
    """A dataset in batches, in order. A stream is read whole, when its length is first needed."""

    def __init__(self, dataset: Any, batch_size: int, collate: Collate | None) -> None:
        super().__init__(dataset, collate)
        if not is_stream(dataset):
            check_data(dataset, {})
        self._batch_size = whole_number("batch_size", batch_size, 1)

    @functools.cached_property
    def _starts(self) -> range:
        if is_stream(self._dataset):
            randomness.seed_all(0)
            self._dataset = list(iter(self._dataset))
        return range(0, len(self._dataset), self._batch_size)

    def __len__(self) -> int:
        return len(self._starts)

    def micro_batch(self, index: int, seed: int) -> MicroBatch:
        begin, seed = self._starts[index], randomness.derived(seed, index)
        samples = list(range(begin, min(begin + self._starts.step, self._starts.stop)))
        return MicroBatch(seed, 0, samples, [(seed + 1 + sample) % 2**64 for sample in samples])


Evaluated = Listed | Sequential


class _MicroBatches(Dataset[Any]):
    """A dataset whose items are whole micro-batches or, if they are cut, lists of their pieces."""

    def __init__(self, dataset: Any, collate: Collate | None, loop: Loop, pieces: int) -> None:
        self._reader, self._loop, self._pieces = _Reader(dataset, collate), loop, pieces

    def __getitem__(self, key: Key | MicroBatch) -> tuple[Any] | None:
        """A key is only a guess, so its error gives None. If it is wanted, it is loaded again."""
        if isinstance(key, MicroBatch):
            return (self.load(key),)
        with contextlib.suppress(Exception):
            return (self.load(self._loop.micro_batch(*key)),)
        return None

    def load(self, micro_batch: MicroBatch) -> Any:
        if self._pieces == 1:
            return self._reader.load(micro_batch)
        return list(map(self._reader.load, micro_batch.cut(self._pieces)))


class _Prefetcher:
    """A trainer is usually dealt the same micro-batch numbers step after step, so those are loaded
    ahead. One that was not foreseen is loaded when it comes, by a worker that stands by.

    The trainer itself reads nothing. A dataset may open its file at the first read, and workers
    that were forked after that would share one offset in it.
    """

    def __init__(
        self, micro_batches: _MicroBatches, guesses: Guesses, options: dict[str, Any]
    ) -> None:
        self._guesses = guesses
        self._loader = _loader_of(
            micro_batches, self._orders(), options | {"persistent_workers": False}
        )
        self._unforeseen: list[MicroBatch] = []
        self._standby = _loader_of(
            micro_batches,
            self._unforeseen,
            options | {"num_workers": 1, "persistent_workers": True},
        )
        self._first: Key
        self._arrivals: Iterator[tuple[Any] | None] | None = None
        self._ordered: collections.deque[Key] = collections.deque()
        self._arrived: dict[Key, tuple[Any] | None] = {}

    def load(self, task: Task, micro_batch: MicroBatch) -> Any:
        # A load for the outer body says nothing of what this trainer will be dealt.
        if task.kind != TaskKind.COMPUTE:
            return self._load_unforeseen(micro_batch)
        key, guesses = (task.batch, task.micro_batch), self._guesses
        guesses.see(key)
        self._arrived = {k: batch for k, batch in self._arrived.items() if guesses.may_come(k)}
        if self._arrivals is None:
            self._first = key
            self._arrivals = iter(self._loader)
        while self._ordered and (guesses.is_behind(self._ordered[0]) or key in self._ordered):
            self._arrived[self._ordered[0]] = next(self._arrivals)
            self._ordered.popleft()
        if arrived := self._arrived.pop(key, None):
            return arrived[0]
        return self._load_unforeseen(micro_batch)

    def _load_unforeseen(self, micro_batch: MicroBatch) -> Any:
        self._unforeseen[:] = [micro_batch]
        return next(iter(self._standby))[0]

    def _orders(self) -> Iterator[Key]:
        for key in itertools.chain([self._first], self._guesses):
            self._ordered.append(key)
            yield key

    def close(self) -> None:
        del self._arrivals, self._standby  # Their workers end with them.


def _beside(tensor: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """A plain copy to a GPU would wait for all its work."""
    if tensor.is_cpu:
        return indices
    pinned: torch.Tensor = cuda.pinned(indices)
    return pinned.to(tensor.device, non_blocking=True)


def _loader_of(
    micro_batches: _MicroBatches, keys: Iterable[Any], options: dict[str, Any]
) -> DataLoader[Any]:
    own: dict[str, Any] = {"batch_size": None, "collate_fn": _as_is, "generator": torch.Generator()}
    return DataLoader(micro_batches, sampler=keys, **options | own)


def _as_is(batch: Any) -> Any:
    return batch


@contextlib.contextmanager
def loader(
    dataset: Any,
    collate: Collate | None,
    options: dict[str, Any],
    loop: Loop,
    round_length: int,
    pieces: int = 1,
) -> Iterator[Callable[[Task, MicroBatch], Any]]:
    micro_batches = _MicroBatches(dataset, collate, loop, pieces)
    if not options.get("num_workers"):
        DataLoader(micro_batches, sampler=(), **options)  # Only to check the options.
        place = cuda.pinned if options.get("pin_memory") else _as_is
        yield lambda _, micro_batch: place(micro_batches.load(micro_batch))
        return
    with contextlib.closing(
        _Prefetcher(micro_batches, Guesses(loop, round_length), options)
    ) as prefetcher:
        yield prefetcher.load
