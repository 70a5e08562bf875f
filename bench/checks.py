"""What a job's checks cost, at the default `check.fraction`.

Two runs on one machine differ by more than that. So each run is its own peer: the time that its
checked steps take beyond the others, as a share of the whole.
"""

import statistics
from collections.abc import Iterator, Sequence

from bench.measure import COMPUTE_MS, Effort, gaps_ms, python_job, steady
from bench.peers.workloads import CNN
from bench.report import Figure, Target, spread
from e2e.harness import jobs
from e2e.harness.process import Json

WORKERS = 16
# From step 101 to step 500 there are four checks.
FIRST_STEP, LAST_STEP = 100, 500


def cost(ledger: Sequence[Json]) -> tuple[float, float]:
    """The share of the step rate in percent, and a plain step's mean in ms."""
    lines = ledger[FIRST_STEP - 1 : LAST_STEP]
    gaps = gaps_ms([line["time"] for line in lines])
    plain = statistics.mean(
        g for g, line in zip(gaps, lines[1:], strict=True) if "check" not in line
    )
    return 100 * (1 - plain / statistics.mean(gaps)), plain


def timed_wait(fraction: float) -> tuple[float, float]:
    spec = jobs.synthetic(
        workers=WORKERS, servers=0, compute_ms=COMPUTE_MS, microBatches=WORKERS, batchSize=WORKERS
    )
    with steady(spec | {"check": {"fraction": fraction}}) as run:
        run.wait_for_step(LAST_STEP)
        return cost(run.out.ledger())


def cnn(fraction: float) -> tuple[float, float]:
    flags = (f"--workers={CNN.workers}", f"--set=spec.check.fraction={fraction}")
    with python_job(flags, "bench.loops", "cnn", "batches", "--steps", jobs.ENDLESS) as run:
        run.patience = 600
        run.wait_for_step(LAST_STEP)
        return cost(run.out.ledger())


def measure(effort: Effort) -> Iterator[Figure]:
    for name, run in ((CNN.workload.name, cnn), (f"{WORKERS} workers", timed_wait)):
        rounds = [(*run(0.01), run(0)[1]) for _ in range(effort.rounds)]
        shares, between, without = map(list, zip(*rounds, strict=True))
        yield Figure(
            f"{name}: the checks' share of the step rate",
            spread(shares, "%", 2),
            target=Target("under 2%", statistics.median(shares) < 2),
        )
        yield Figure(
            f"{name}: a step between two checks",
            spread(between, "ms"),
            f"with checks off: {spread(without, 'ms')}",
        )
