"""Guesses a body's lookups from the last body's, to fetch all tables' rows in one round trip."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch

from paceline._torch.ids import is_ids
from paceline._torch.tables import Table

Prefetch = Callable[[Sequence[tuple[Table, torch.Tensor]]], None]

_LONGEST_LIST = 1024  # A longer list holds samples, and not a batch's fields.


class _Part(NamedTuple):
    """A view of a tensor of this shape."""

    of_shape: torch.Size
    size: torch.Size
    stride: tuple[int, ...]
    offset: int


class _Guess(NamedTuple):
    table: Table
    source: int  # Which of the batch's tensors of whole numbers.
    part: _Part | None


def _id_tensors(batch: object) -> list[torch.Tensor]:
    if isinstance(batch, torch.Tensor):
        return [batch] if is_ids(batch) and batch.is_contiguous() else []
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    elif hasattr(batch, "__dataclass_fields__"):
        batch = [getattr(batch, name) for name in batch.__dataclass_fields__]
    if not isinstance(batch, tuple | list) or len(batch) > _LONGEST_LIST:
        return []
    return [tensor for item in batch for tensor in _id_tensors(item)]


class Forecast:
    """A wrong guess costs time, and changes no result."""

    def __init__(self, tables: Sequence[Table], prefetch: Prefetch) -> None:
        self._prefetch, self._has_tables = prefetch, bool(tables)
        self._sources: list[torch.Tensor] = []
        self._guesses: dict[_Guess, None] = {}
        for table in tables:
            table.on_lookup = self._learn

    def begin(self, batch: object) -> None:
        if not self._has_tables:
            return
        self._sources = _id_tensors(batch)
        lists = [(g.table, ids) for g in self._guesses if (ids := self._ids_of(g)) is not None]
        self._guesses = {}
        if len(lists) > 1:  # One lookup is one round trip anyway.
            self._prefetch(lists)

    def end(self) -> None:
        self._sources = []

    def _ids_of(self, guess: _Guess) -> torch.Tensor | None:
        if guess.source >= len(self._sources):
            return None
        source, part = self._sources[guess.source], guess.part
        if part is None:
            return source
        if source.shape != part.of_shape:
            return None
        return source.as_strided(part.size, part.stride, int(source.storage_offset()) + part.offset)

    def _learn(self, table: Table, ids: torch.Tensor) -> None:
        if not self._sources or not ids.numel():
            return
        last = sum((size - 1) * step for size, step in zip(ids.shape, ids.stride(), strict=True))
        for number, source in enumerate(self._sources):
            offset = (ids.data_ptr() - source.data_ptr()) // source.itemsize
            if source.dtype == ids.dtype and 0 <= offset < source.numel() - last:
                # Most of a tensor stands for all, which also holds when its shape changes.
                is_most = 4 * ids.numel() > 3 * source.numel()
                part = None if is_most else _Part(source.shape, ids.shape, ids.stride(), offset)
                self._guesses[_Guess(table, number, part)] = None
                return
