"""Which micro-batches a trainer is likely to be dealt next."""

from collections.abc import Iterator
from typing import NamedTuple

from paceline._core.loop import Loop

Key = tuple[int, int]  # A step and a micro-batch.


class _Place(NamedTuple):
    """In the order in which a trainer goes through them."""

    round: int  # The round's first step. Except in the mode diloco, a round is one step.
    micro_batch: int
    step: int


class Guesses:
    """A round should bring the micro-batch numbers of the last. None is guessed twice."""

    def __init__(self, loop: Loop, round_length: int) -> None:
        self._loop, self._length = loop, round_length
        self._now = _Place(0, 0, 0)
        self._dealt: set[int] = set()  # The micro-batch numbers of this round.
        self._dealt_before: set[int] = set()

    def see(self, key: Key) -> None:
        place = self._place(key)
        if place.round != self._now.round:
            self._dealt_before, self._dealt = self._dealt, set()
        self._dealt.add(place.micro_batch)
        self._now = place

    def is_behind(self, key: Key) -> bool:
        return self._place(key) < self._now

    def may_come(self, key: Key) -> bool:
        """A round's numbers may come in any order."""
        return self._place(key).round >= self._now.round

    def __iter__(self) -> Iterator[Key]:
        """Each follows from all that has been seen by the time that it is asked for."""
        place = self._now
        while (place := self._after(max(place, self._now))).step <= self._loop.last_step:
            yield place.step, place.micro_batch

    def _after(self, place: _Place) -> _Place:
        first, next_round = place.round, place.round + self._length
        if place.step + 1 < next_round and place.step < self._loop.last_step:
            return place._replace(step=place.step + 1)
        numbers = self._dealt_before or self._dealt
        if later := [number for number in numbers if number > place.micro_batch]:
            return _Place(first, min(later), first)
        return _Place(next_round, min(numbers), next_round)

    def _place(self, key: Key) -> _Place:
        step, micro_batch = key
        return _Place(step - (step - self._loop.step - 1) % self._length, micro_batch, step)
