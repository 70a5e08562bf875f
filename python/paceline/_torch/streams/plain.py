"""The batches of an iterable dataset that has no shards. Every trainer reads all of it."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset

from paceline._core.plain_data import generator_state, set_generator_state
from paceline._torch.own_generators import find_generators
from paceline._torch.streams.reading import landmark_of, unrepeatable, with_own_randomness
from paceline._torch.streams.stream import Position


class _Condition(NamedTuple):
    """Of a dataset, which may count its epochs or shuffle each anew."""

    numbers: dict[str, float]
    generators: dict[int, Any]


class _AsDataset(IterableDataset[Any]):
    def __init__(self, samples: Iterable[Any]) -> None:
        self._samples = samples

    def __iter__(self) -> Iterator[Any]:
        return iter(self._samples)


class PlainEpochs:
    def __init__(
        self, dataset: Any, batch_size: int, drop_last: bool, options: dict[str, Any]
    ) -> None:
        self._dataset, self._generator = dataset, torch.Generator()
        self._begun: dict[int, _Condition] = {}  # By epoch. It has only the latest.
        # Workers that outlived an epoch would have a state that no later trainer's have.
        own: dict[str, Any] = {"pin_memory": False, "persistent_workers": False}
        self._loader = DataLoader(
            dataset if isinstance(dataset, IterableDataset) else _AsDataset(dataset),
            batch_size,
            drop_last=drop_last,
            collate_fn=list,
            generator=self._generator,
            **options | own,
        )

    def batches(self, start: Position, seed: int) -> Iterator[tuple[list[Any], int]]:
        """A bookmark is the landmark of the batch before it."""
        self._begun = {start.epoch: self._condition()}
        self._generator.manual_seed(seed)
        batches = with_own_randomness(lambda: iter(self._loader), seed)
        if start.batch > 0:
            last: list[Any] = next(itertools.islice(batches, start.batch - 1, None), [])
            if landmark_of(last) != start.bookmark:
                raise unrepeatable("the dataset")
        for samples in batches:
            yield samples, landmark_of(samples)

    def keep_from(self, position: Position) -> None:
        """Nothing is kept."""

    def state(self, position: Position) -> _Condition:
        """As the position's epoch found it."""
        return self._begun.get(position.epoch) or self._condition()

    def load(self, state: _Condition) -> None:
        getattr(self._dataset, "__dict__", {}).update(state.numbers)
        for each in find_generators(self._dataset).values():
            if each.label in state.generators:
                set_generator_state(each.generator, state.generators[each.label])

    def _condition(self) -> _Condition:
        attributes = getattr(self._dataset, "__dict__", {})
        numbers = {name: each for name, each in attributes.items() if type(each) in (int, float)}
        generators = find_generators(self._dataset).values()
        return _Condition(numbers, {g.label: generator_state(g.generator) for g in generators})
