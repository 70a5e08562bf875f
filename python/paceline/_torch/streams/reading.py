"""What it takes to read a stream twice and get the same samples, and to tell if it gave others."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch

from paceline._core import randomness
from paceline._core.errors import UsageError
from paceline._torch.evidence import checksum_of_data

T = TypeVar("T")


def with_own_randomness(make: Callable[[], Iterator[T]], seed: int) -> Iterator[T]:
    """Runs an iterator as if nothing else drew from the global generators between its items."""
    randomness.seed_all(seed)
    for item in make():
        python, numpy, pytorch = random.getstate(), np.random.get_state(), torch.get_rng_state()
        yield item
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(pytorch)


def landmark_of(samples: Sequence[object]) -> int:
    """A cheap checksum, which changes if samples have been shifted, shuffled or drawn anew."""
    return checksum_of_data([len(samples), *samples[:1], *samples[-1:]])


def unrepeatable(what: str) -> UsageError:
    return UsageError(
        f"{what} gives other samples when it is read a second time, so the job cannot be repeated "
        "or resumed. Give each generator that its reader makes a seed, sort what it lists, and "
        "leave its files as they are while the job lasts"
    )
