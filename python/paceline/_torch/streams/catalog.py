"""Which datasets have shards that can be read apart, and what those are called."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from paceline._core.errors import UsageError
from paceline._torch.streams.shards import Shards

# The stages of a Hugging Face dataset that give the same samples when each shard passes alone.
# Others, such as `take`, `skip` and `interleave_datasets`, count or draw across shards.
_SHUFFLING_STAGES = {"BufferShuffledExamplesIterable", "InterleavedShardsExamplesIterable"}
_SHARDWISE_STAGES = {
    *("ExamplesIterable", "ArrowExamplesIterable", "RebatchedArrowExamplesIterable"),
    *("ShuffledDataSourcesExamplesIterable", "ShuffledDataSourcesArrowExamplesIterable"),
    *("MappedExamplesIterable", "FilteredExamplesIterable", "FormattedExamplesIterable"),
    *("SelectColumnsIterable", *_SHUFFLING_STAGES),
}


class Catalog(NamedTuple):
    names: Sequence[str]
    open: Callable[[int], Iterable[Any]]
    origin: object  # Where the reader's own generators are to be found.
    is_shuffled: bool = False  # The dataset has asked for that itself.
    # What else decides the shards' samples, so that trainers which differ in it exchange none.
    variant: str = ""

    def base_names(self) -> list[str]:
        """The data may be in another folder on each machine, and after a restart."""
        return [name.partition("?")[0].rpartition("/")[2] for name in self.names]


def catalog_of(dataset: Any) -> Catalog | None:
    if isinstance(dataset, Shards) and type(dataset).__iter__ is Shards.__iter__:
        files = dataset.files
        return Catalog(_names_of(files), lambda index: dataset.read(files[index]), dataset)
    datasets = sys.modules.get("datasets")
    if type(dataset) is getattr(datasets, "IterableDataset", None):
        return _of_hugging_face(dataset)
    return None


def _names_of(files: Sequence[object]) -> list[str]:
    """Nothing else is sure to print alike in every trainer."""
    return [
        os.fsdecode(file) if isinstance(file, str | bytes | os.PathLike) else f"number {index}"
        for index, file in enumerate(files)
    ]


def _of_hugging_face(dataset: Any) -> Catalog:
    if getattr(dataset._distributed, "world_size", 1) > 1:
        raise UsageError("the job shares a stream out by itself: leave out split_dataset_by_node()")
    stages = [dataset._ex_iterable]
    while hasattr(stages[-1], "ex_iterable"):
        stages.append(stages[-1].ex_iterable)
    variant = repr([each.generator.bit_generator.state for each in stages if _draws(each)])
    functions = [getattr(each, "function", None) for each in stages]
    if not all(map(_is_shardwise, stages)):
        return Catalog(["(the whole dataset)"], lambda _: dataset, functions, variant=variant)

    count = dataset.num_shards
    lists = (each for each in stages[-1].kwargs.values() if isinstance(each, list))
    paths = (
        each for each in lists if len(each) == count and isinstance(each[0], str | os.PathLike)
    )
    return Catalog(
        _names_of(next(paths, range(count))),
        lambda index: dataset.shard(count, index),
        functions,
        is_shuffled=bool(dataset.epoch)
        or any(type(s).__name__ in _SHUFFLING_STAGES for s in stages),
        variant=variant,
    )


def _draws(stage: object) -> bool:
    return hasattr(getattr(stage, "generator", None), "bit_generator")


def _is_shardwise(stage: object) -> bool:
    counts = getattr(stage, "with_indices", False) or getattr(stage, "drop_last_batch", False)
    return type(stage).__name__ in _SHARDWISE_STAGES and not counts
