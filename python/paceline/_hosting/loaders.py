"""A script's DataLoader, as the source of a job's steps or of an evaluation's batches."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader

from paceline._core.accumulated import Groups
from paceline._core.errors import UsageError
from paceline._core.trainer import Trainer
from paceline._torch import loading
from paceline._torch.sampling import IndexedSource, Source
from paceline._torch.streams.catalog import catalog_of
from paceline._torch.streams.loop import StreamSource
from paceline._torch.streams.stream import Grouping

_OPTIONS = ("num_workers", "worker_init_fn", "prefetch_factor", "multiprocessing_context")


class Course(NamedTuple):
    """Which of a DataLoader's batches a fit takes."""

    accumulated: int
    epochs: int | None
    steps: int | None = None  # In place of `epochs`, for a stream.
    limit: int | None = None  # Of an epoch's batches.
    # Where it begins, after a checkpoint of the library's own.
    first_epoch: int = 0
    skipped: int = 0


def is_plain_loader(loader: object) -> bool:
    return isinstance(loader, DataLoader) and type(loader).__iter__ is DataLoader.__iter__


def source_of(loader: Any, course: Course, trainer: Trainer | None) -> Source:
    if not is_plain_loader(loader):
        raise UsageError(
            f"the job takes a DataLoader's dataset, sampler and collate_fn, and a "
            f"{type(loader).__name__} gives its batches in a way of its own. Train on one "
            "torch.utils.data.DataLoader"
        )
    options = {name: getattr(loader, name) for name in _OPTIONS} | {
        "pin_memory": loader.pin_memory and torch.cuda.is_available(),
        "collate_fn": _collate_of(loader),
        "shuffle": False,
        "sampler": None,
    }
    if not loading.is_stream(loader.dataset):
        return _LoaderSource(loader, course, options)

    def on_epoch(epoch: int) -> None:
        if not catalog_of(loader.dataset):  # Shards have an order for each epoch as it is.
            _set_epoch(course.first_epoch + epoch, loader.dataset)

    return StreamSource(
        *(loader.dataset, loader.batch_size or 1, course.epochs, course.steps),
        options | {"drop_last": loader.drop_last, "batch_sampler": None},
        trainer,
        Grouping(course.accumulated, course.limit, course.skipped, on_epoch),
    )


def evaluated(loader: DataLoader[Any], limit: int | None = None) -> loading.Evaluated:
    if loading.is_stream(loader.dataset):
        return loading.Sequential(loader.dataset, loader.batch_size or 1, _collate_of(loader))
    return loading.Listed(loader.dataset, _keys_of(loader, limit), _collate_of(loader))


class _LoaderSource(IndexedSource):
    def __init__(self, loader: DataLoader[Any], course: Course, options: dict[str, Any]) -> None:
        self._loader, self._course = loader, course
        # Its batches are drawn below. It stands here so that a distributed one is refused.
        options = options | {"batch_sampler": loader.sampler, "drop_last": False}
        super().__init__(loader.dataset, 1, course.epochs, None, options)

    def _items(self, epoch: int) -> Groups:
        loader, course = self._loader, self._course
        inner = getattr(loader.batch_sampler, "sampler", None)
        _set_epoch(course.first_epoch + epoch, loader.sampler, loader.batch_sampler, inner)
        if loader.generator:  # A DataLoader draws its workers' seed before the epoch's order.
            torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
        batches = _keys_of(loader, course.limit)[course.skipped if epoch == 0 else 0 :]
        if not batches or not all(batches):
            raise UsageError(f"the DataLoader has given an empty batch, or none, in epoch {epoch}")
        return Groups.of(batches, course.accumulated)


def _keys_of(loader: DataLoader[Any], limit: int | None) -> list[list[Any]]:
    batches = loader.batch_sampler if loader.batch_sampler is not None else zip(loader.sampler)
    return [
        batch.tolist() if isinstance(batch, torch.Tensor) else list(batch)
        for batch in itertools.islice(batches, limit)
    ]


def _collate_of(loader: DataLoader[Any]) -> Callable[[list[Any]], Any] | None:
    if loader.batch_sampler is None:
        return _Unbatched(loader.collate_fn)
    return None if loader.collate_fn is torch.utils.data.default_collate else loader.collate_fn


class _Unbatched:
    """For a DataLoader whose every sample is a batch."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert

    def __call__(self, samples: Sequence[Any]) -> Any:
        return self._convert(samples[0])


def _set_epoch(epoch: int, *homes: object) -> None:
    for home in homes:
        if callable(set_epoch := getattr(home, "set_epoch", None)):
            set_epoch(epoch)
