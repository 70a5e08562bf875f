"""Where a trainer reads its blocks: in its own process, or in those of `num_workers`."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from paceline._core.errors import UsageError
from paceline._torch.streams.blocks import Block, BlockKey, BlockReader, ShardError


class Readers:
    def __init__(self, reader: BlockReader, options: dict[str, Any]) -> None:
        DataLoader(_Blocks(reader), sampler=(), **options)  # Only to check the options.
        self._reader, self._options = reader, options
        self._workers: list[_Worker] = []
        self._worker_of: dict[int, _Worker] = {}  # By shard, while it is open.

    def start(self, key: BlockKey, on_progress: Callable[[], None]) -> Future[Block]:
        if not self._options.get("num_workers"):
            future: Future[Block] = Future()
            future.set_result(self._reader.read(key, on_progress))
            return future
        if key.shard not in self._worker_of:
            self._worker_of[key.shard] = self._least_busy()
        return self._worker_of[key.shard].start(key)

    def close(self, shard: int) -> None:
        self._reader.close(shard)
        if worker := self._worker_of.pop(shard, None):
            worker.start(shard)

    def _least_busy(self) -> "_Worker":
        busy = list(self._worker_of.values())
        if len(self._workers) < self._options["num_workers"] and all(
            each in busy for each in self._workers
        ):
            self._workers.append(_Worker(self._reader, self._options))
        return min(self._workers, key=busy.count)


class _Blocks(Dataset[Any]):
    def __init__(self, reader: BlockReader) -> None:
        self._reader = reader

    def __getitem__(self, key: BlockKey | int) -> Block | Exception | None:
        """A shard's number closes it. An error is returned, since a DataLoader would reword it."""
        if isinstance(key, int):
            self._reader.close(key)
            return None
        try:
            return self._reader.read(key)
        except (ShardError, UsageError) as error:
            return error


class _Worker:
    """A DataLoader's worker, and the thread that waits for it."""

    def __init__(self, reader: BlockReader, options: dict[str, Any]) -> None:
        self._order: list[BlockKey | int] = []
        own: dict[str, Any] = {"num_workers": 1, "persistent_workers": True, "pin_memory": False}
        self._loader = DataLoader(
            _Blocks(reader),
            batch_size=None,
            sampler=self._order,
            collate_fn=_as_is,
            generator=torch.Generator(),
            **options | own,
        )
        iter(self._loader)  # Forks here, since another thread could fork in the midst of a step.
        self._thread = ThreadPoolExecutor(1)

    def start(self, key: BlockKey | int) -> Future[Any]:
        return self._thread.submit(self._read, key)

    def _read(self, key: BlockKey | int) -> object:
        self._order[:] = [key]
        if isinstance(result := next(iter(self._loader)), Exception):
            raise result
        return result


def _as_is(result: Any) -> Any:
    return result
