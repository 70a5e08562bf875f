"""`paceline.Shards`."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from paceline._core.errors import UsageError


class Shards(IterableDataset[Any]):
    """A dataset of many files, each of which one trainer reads for all.

        def read(path):
            with gzip.open(path, "rt") as lines:
                yield from map(json.loads, lines)

        dataset = paceline.Shards(sorted(Path("data").glob("*.jsonl.gz")), read)

    Args:
        files: Paths, URLs or anything else that names a shard, in the same order in every trainer.
        read: Gives one shard's samples, the same each time.
    """

    def __init__(self, files: Iterable[Any], read: Callable[[Any], Iterable[Any]]) -> None:
        if isinstance(files, str | bytes | os.PathLike):
            raise UsageError(
                f"Shards() takes a list of files, not {files!r}. For a pattern, write "
                "sorted(glob.glob(pattern))"
            )
        self.files, self.read = list(files), read
        if not self.files:
            raise UsageError("Shards() has been given no files")
        if not callable(read):
            raise UsageError(f"Shards() takes a function that reads one file, not {read!r}")

    def __iter__(self) -> Iterator[Any]:
        """Outside a job it is an ordinary dataset, whose files a DataLoader's workers share."""
        worker = get_worker_info()
        for file in self.files[worker.id :: worker.num_workers] if worker else self.files:
            yield from self.read(file)
