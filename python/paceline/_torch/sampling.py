"""What a loop's arguments ask for: its data, and the order of its samples."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from paceline._core import randomness
from paceline._core.accumulated import Groups
from paceline._core.errors import UsageError
from paceline._core.loop import Batching, Loop, Order, Request, whole_number
from paceline._core.program import Load
from paceline._torch import loading

_SAMPLER_SEEDS = 1


@dataclass
class _Drawn(Order):
    sampler: object


class Source(Protocol):
    def length(self) -> int:
        """In steps. Raises TypeError if that is unknown."""

    def requests(
        self, next_loop: Callable[[Request], Loop], last_loop: Callable[[], Loop | None]
    ) -> Iterator[Request]:
        """Each follows from the loops that have been run by the time that it is asked for."""

    def loader(
        self, loop: Loop, round_length: int, pieces: int
    ) -> AbstractContextManager[Load[Any]]: ...


class IndexedSource:
    """Of a map-style dataset.

    A sampler's every epoch is a loop of the job's, since only its draw shows how long it is.

    Every trainer draws every epoch in turn, also one that is over, so a sampler may keep a
    generator of its own.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        epochs: int | None,
        steps: int | None,
        options: dict[str, Any],
    ) -> None:
        self._dataset, self._options = dataset, dict(options)
        self._collate: loading.Collate | None = self._options.pop("collate_fn")
        shuffle, drop_last = (bool(self._options.pop(name)) for name in ("shuffle", "drop_last"))
        sampler, batch_sampler = (self._options.pop(name) for name in ("sampler", "batch_sampler"))
        if sampler is not None and shuffle:
            raise UsageError("give a loop either sampler= or shuffle=, not both")
        if batch_sampler is not None and (
            sampler is not None or shuffle or drop_last or batch_size != 1
        ):
            raise UsageError("batch_sampler= takes no batch_size, shuffle, sampler or drop_last")
        self._of_batches = batch_sampler is not None
        self._sampler: Iterable[Any] | None = batch_sampler if self._of_batches else sampler
        if getattr(self._sampler, "num_replicas", 1) != 1:
            raise UsageError(
                "the job shares each batch out by itself: use shuffle=, and no DistributedSampler"
            )
        loading.check_data(dataset, self._options, needs_length=self._sampler is None)

        self._epochs, self._steps = epochs, steps
        size = len(dataset) if self._sampler is None else whole_number("batch_size", batch_size, 1)
        self._request = Request.check(Batching(size, batch_size, shuffle, drop_last), epochs, steps)

    def length(self) -> int:
        """In steps, if every epoch is as long as its sampler says now."""
        if self._sampler is None or self._steps is not None:
            return self._request.steps
        if not isinstance(self._sampler, Sized):
            raise TypeError("the loop has no len(), since its sampler has none")
        return self._batching(len(self._sampler), 1).batches * self._request.steps

    def requests(
        self, next_loop: Callable[[Request], Loop], last_loop: Callable[[], Loop | None]
    ) -> Iterator[Request]:
        if self._sampler is None:
            yield self._request
            return
        left = self._request.steps  # Of epochs or of steps, whichever was asked for.
        while left > 0:
            request = self._rest_of_epoch(last_loop()) or self._draw(next_loop)
            if self._steps is not None:
                steps = min(left, request.steps)
                request = Request(request.batching, steps, False, request.order)
            left -= 1 if self._steps is None else request.steps
            yield request

    def loader(
        self, loop: Loop, round_length: int, pieces: int
    ) -> AbstractContextManager[Load[Any]]:
        return loading.loader(
            self._dataset, self._collate, self._options, loop, round_length, pieces
        )

    def _rest_of_epoch(self, last: Loop | None) -> Request | None:
        if self._steps is None or last is None or not isinstance(last.order, _Drawn):
            return None
        rest = last.batching.batches - last.batch - last.steps
        same = last.order.sampler is self._sampler and last.batching == self._batching(
            len(last.order.items), last.micro_batches
        )
        return Request(last.batching, rest, False, last.order) if same and rest > 0 else None

    def _draw(self, next_loop: Callable[[Request], Loop]) -> Request:
        coming = next_loop(Request(self._request.batching, 1, whole_epochs=True))
        randomness.seed_all(randomness.derived(coming.seed, _SAMPLER_SEEDS, coming.epoch))
        items = self._items(coming.epoch)
        whole = Request.check(self._batching(len(items), coming.micro_batches), 1, None)
        return Request(
            whole.batching, whole.steps, True, _Drawn(items, self._of_batches, self._sampler)
        )

    def _items(self, epoch: int) -> Sequence[Any] | Groups:
        assert self._sampler is not None
        items = [[*map(_key, item)] if self._of_batches else _key(item) for item in self._sampler]
        if not items or (self._of_batches and not all(items)):
            raise UsageError(
                f"the sampler has given an empty {'batch' if items else 'epoch'} in epoch "
                f"{epoch}. A generator is used up after one: give an object with __iter__"
            )
        return items

    def _batching(self, items: int, micro_batches: int) -> Batching:
        if self._of_batches:
            return Batching(items * micro_batches, micro_batches, shuffle=False, drop_last=False)
        return self._request.batching._replace(data_size=items)


def _key(item: Any) -> Any:
    return item.item() if isinstance(item, torch.Tensor) and item.dim() == 0 else item
