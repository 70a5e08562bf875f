"""When workers are killed, and how the cost is counted, for Paceline and torchft alike."""

import random
from collections.abc import Sequence
from typing import NamedTuple, Self

SAMPLES_A_BATCH = 8  # Of each worker.


class Rates(NamedTuple):
    """Both are for a second."""

    steps: float
    samples: float

    @classmethod
    def between(cls, begin: float, end: float, commits: Sequence[tuple[float, int]]) -> Self:
        """A commit is its time and its samples. The steps that straddle either end count whole."""
        first = max(index for index, (moment, _) in enumerate(commits) if moment <= begin)
        last = min(index for index, (moment, _) in enumerate(commits) if moment > end)
        seconds = commits[last][0] - commits[first][0]
        samples = sum(samples for _, samples in commits[first + 1 : last + 1])
        return cls((last - first) / seconds, samples / seconds)


class Outcome(NamedTuple):
    calm: Rates
    disturbed: Rates
    lost_samples: int  # They were drawn and never counted in a committed step, or counted twice.

    @property
    def kept(self) -> Rates:
        return Rates(*(now / calm for now, calm in zip(self.disturbed, self.calm, strict=True)))


def kill_times(begin: float, kills: int, every: float) -> list[float]:
    """Near the middle of each period, and anywhere in a step."""
    chance = random.Random(0)
    return [begin + (kill + 0.5) * every + chance.uniform(0, 0.1) for kill in range(kills)]
