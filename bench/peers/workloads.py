"""What is timed, for how long, and how a round's steps become one figure."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from bench.peers import resnet50

WORKERS = 2
ADAM_RATE, ADAGRAD_RATE = 0.001, 0.01
ROWS, WIDTH, IDS = 2_000_000, 64, 26 * 2048
BATCHES = 32


@dataclass(frozen=True)
class Workload:
    name: str
    warm_up_steps: int
    steps: int
    summary: Callable[[Sequence[float]], float] = statistics.median
    shapes: tuple[resnet50.Shape, ...] = ()

    def shortened(self, share: float) -> "Workload":
        return replace(self, steps=max(1, round(share * self.steps)))


# Communication and the optimizer only.
DENSE = Workload("dense", 3, 20, shapes=tuple(resnet50.shapes()))
# Each step first copies the gradient, as after backward(). A job watches a script's first steps.
COPIED = replace(DENSE, name="copied", warm_up_steps=15)
TINY = Workload("tiny", 200, 1000, shapes=((90, 100), (90,), (10, 90), (10,)))
SPARSE = Workload("sparse", BATCHES, BATCHES)  # By then each batch has touched its rows.
BY_NAME = {workload.name: workload for workload in (DENSE, COPIED, TINY, SPARSE)}


@dataclass(frozen=True)
class Program:
    """Real training. Its figure is a mean, so that its occasional work counts too."""

    workload: Workload
    module: str  # Paceline's side.
    workers: int
    batch_size: int


CNN = Program(Workload("CNN", 10, 80, statistics.mean), "examples.cnn", WORKERS, 128)
LANGUAGE_MODEL = Program(
    Workload("Language model", 10, 80, statistics.mean), "examples.language_model", WORKERS, 64
)
CLASSIFIER = Program(
    Workload("Small classifier", 100, 1000, statistics.mean), "bench.peers.classifier", 1, 32
)


def zipf_batches(worker: int) -> npt.NDArray[np.int64]:
    """Zipf(1.1) over the rows, whose ranks are scattered over the table."""
    cumulative = np.cumsum(np.arange(1, ROWS + 1, dtype=np.float64) ** -1.1)
    rows = np.random.default_rng(0).permutation(ROWS)
    draws = np.random.default_rng(1 + worker).random((BATCHES, IDS)) * cumulative[-1]
    return np.asarray(rows[np.searchsorted(cumulative, draws)])
