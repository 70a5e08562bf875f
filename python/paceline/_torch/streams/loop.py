"""A loop over a stream, in the form in which the job takes any other."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from paceline._core import cuda, library, packing, randomness
from paceline._core.accumulated import even_part, pieces_of
from paceline._core.errors import UsageError
from paceline._core.loop import Batching, Loop, MicroBatch, Request, whole_number
from paceline._core.mode import Mode
from paceline._core.program import Load
from paceline._core.trainer import Trainer
from paceline._torch import loading
from paceline._torch.streams.blocks import Packed
from paceline._torch.streams.catalog import catalog_of
from paceline._torch.streams.plain import PlainEpochs
from paceline._torch.streams.sharded import ShardedEpochs
from paceline._torch.streams.stream import Epochs, Grouping, Stream

_MICRO_BATCH_SEEDS = 5
_NUMBERS_AND_TEXT = {int, float, bool, str, bytes}


@dataclass(frozen=True, kw_only=True)
class _StreamRequest(Request):
    """If it is for `whole_epochs`, its `steps` are those."""

    source: "StreamSource"

    def continues(self, loop: Loop) -> bool:
        return isinstance(loop, _StreamLoop) and loop.source.stream is self.source.stream

    def loop(self, before: Loop, epoch: int, batch: int) -> Loop:
        return _StreamLoop(
            *(self.batching, before.seed, before.micro_batches, before.last_step),
            *(self.steps, epoch, batch),
            source=self.source,
            counts_epochs=self.whole_epochs,
        )


@dataclass(frozen=True, kw_only=True)
class _StreamLoop(Loop):
    source: "StreamSource"
    counts_epochs: bool  # And so do its `steps`, until it has ended.
    ended_at: tuple[int, int] = (0, 0)

    @functools.cached_property
    def stage(self) -> library.Stage:
        _, batch_size, shuffle, drop_last = self.batching
        return library.Stage(
            *(library.StageKind.LOOP, self.step, self.steps, 0, batch_size),
            *(self.epoch, self.batch, shuffle, drop_last),
            sampled=True,
            counts_epochs=self.counts_epochs,
        )

    def begin(self) -> None:
        self.source.stream.begin(self.step + 1, self.epoch, self.batch, self.seed)

    def has(self, step: int) -> bool:
        """It reads that step's batch."""
        if self.counts_epochs:
            is_within = self.epoch_of(step) < self.epoch + self.steps
        else:
            is_within = step <= self.last_step
        return is_within and bool(self.source.stream.batch_of(step))

    def is_last(self, step: int) -> bool:
        if not self.counts_epochs:
            return step == self.last_step
        return self.source.stream.batch_of(step).after.epoch == self.epoch + self.steps

    def position_after(self, steps: int) -> tuple[int, int]:
        return self.source.stream.position_of(self.step + steps + 1)[:2]

    def ended(self, steps: int, position: tuple[int, int]) -> Loop:
        return dataclasses.replace(self, steps=steps, ended_at=position)

    def end(self) -> tuple[int, int]:
        return self.ended_at

    def state(self, steps: int) -> Any:
        return self.source.stream.state(self.step + steps + 1)

    def load(self, steps: int, state: Any) -> None:
        self.source.stream.load(self.step + steps + 1, state)

    def epoch_of(self, step: int) -> int:
        return self.source.stream.position_of(step).epoch

    def ends_epoch(self, step: int) -> bool:
        return self.source.stream.batch_of(step).after.batch == 0

    def batch_sizes(self, step: int) -> list[int]:
        return self.source.stream.batch_of(step).sizes

    def step_samples(self, step: int) -> int:
        return len(self.source.stream.batch_of(step).samples)

    def micro_batch(self, step: int, number: int) -> MicroBatch:
        """Its samples are named by their places in the epoch."""
        position = self.source.stream.position_of(step)
        first = position.batch * self.batching.batch_size
        places = range(first, first + self.step_samples(step))
        seed = randomness.derived(self.seed, _MICRO_BATCH_SEEDS, step, number)
        if grouping := self.source.grouping:
            sizes = self.batch_sizes(step)
            part, pieces = pieces_of(sizes, grouping.accumulated, self.micro_batches, number)
        else:
            part, pieces = even_part(len(places), self.micro_batches, number), ()
        return MicroBatch(seed, position.epoch, list(places[part]), [], pieces)


class StreamSource:
    """What a loop's arguments ask for, if its dataset is iterable."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        epochs: int | None,
        steps: int | None,
        options: dict[str, Any],
        trainer: Trainer | None,
        grouping: Grouping | None = None,
    ) -> None:
        self._dataset, self._options, self.grouping = dataset, dict(options), grouping
        self._collate: loading.Collate | None = self._options.pop("collate_fn")
        for name in ("sampler", "batch_sampler"):
            if self._options.pop(name) is not None:
                raise UsageError(f"an iterable dataset has its own order, so it takes no {name}=")
        loading.check_options(self._options)
        batch_size = whole_number("batch_size", batch_size, 1)
        shuffle, drop_last = (bool(self._options.pop(name)) for name in ("shuffle", "drop_last"))
        grouping = grouping or Grouping()
        size = batch_size * grouping.accumulated
        # As if an epoch had one batch, so that the request's steps are whichever was asked for.
        batching = Batching(size, size, shuffle, drop_last)
        self._request = _StreamRequest(**vars(Request.check(batching, epochs, steps)), source=self)
        self.stream = Stream(self._epochs(batching, batch_size, trainer), grouping)

    def length(self) -> int:
        if not self._request.whole_epochs:
            return self._request.steps
        if not hasattr(self._dataset, "__len__"):
            raise TypeError("the loop has no len(), since its dataset has none")
        batching = self._request.batching._replace(data_size=len(self._dataset))
        return batching.batches * self._request.steps

    def requests(
        self, next_loop: Callable[[Request], Loop], last_loop: Callable[[], Loop | None]
    ) -> Iterator[Request]:
        if isinstance(last := last_loop(), _StreamLoop) and self._is_like(last.source):
            self.stream = last.source.stream
        yield self._request

    @contextlib.contextmanager
    def loader(self, loop: Loop, round_length: int, pieces: int) -> Iterator[Load[Any]]:
        collator = loading.Collator(self._collate)
        place = cuda.pinned if self._options.get("pin_memory") else lambda batch: batch

        def collated(samples: list[Any], piece: MicroBatch) -> Any:
            size = loop.batching.batch_size
            return collator.collate([self._fresh(samples[n % size]) for n in piece.samples], piece)

        def load(step: int, whole: MicroBatch) -> Any:
            samples = self.stream.batch_of(step).samples
            batches = [collated(samples, piece) for piece in whole.cut(pieces)]
            return place(batches if pieces > 1 else batches[0])

        yield lambda task, whole: load(task.step, whole)

    def _epochs(self, batching: Batching, batch_size: int, trainer: Trainer | None) -> Epochs:
        options = dict(self._options)
        buffer = options.pop("shuffle_buffer", None)
        if catalog := catalog_of(self._dataset):
            return ShardedEpochs(
                catalog,
                batching,
                batch_size,
                buffer=None if buffer is None else whole_number("shuffle_buffer", buffer, 1),
                options=options,
                trainer=trainer,
                has_checks=bool(trainer and Mode.of(trainer.job.spec).has_checks),
            )
        if batching.shuffle or buffer is not None:
            raise UsageError(
                "only a stream with shards can be shuffled: use paceline.Shards(files, read), or "
                "shuffle in the dataset's __iter__"
            )
        return PlainEpochs(self._dataset, batch_size, batching.drop_last, options)

    def _is_like(self, other: "StreamSource") -> bool:
        return (
            other._dataset is self._dataset
            and other._request.batching == self._request.batching
            and all(
                other._options.get(name) == self._options.get(name)
                for name in ("shuffle_buffer", "num_workers")
            )
        )

    def _fresh(self, sample: Any) -> Any:
        """A micro-batch may be loaded again, after `collate_fn` or the body has changed it."""
        if isinstance(sample, Packed):
            return packing.unpack(sample, "cpu", is_trusting=False)
        return sample if self._collate is None else _copied(sample)


def _copied(value: Any) -> Any:
    """Like deepcopy, which copies all of a tensor's storage, and is slow on lists of numbers."""
    if isinstance(value, torch.Tensor):
        return value.clone()
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        is_flat = set(map(type, value)) <= _NUMBERS_AND_TEXT
        return type(value)(value if is_flat else map(_copied, value))
    try:
        return copy.deepcopy(value)
    except TypeError:  # Such as an open file.
        return value
