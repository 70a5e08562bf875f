"""Real PyTorch programs: two examples beside DDP, and a tiny model beside a plain loop."""

import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.measure import Effort, peer, rate
from bench.peers.ddp import CNN, LANGUAGE_MODEL, TINY, Workload
from bench.report import Figure, Target, spread
from e2e.harness import jobs
from e2e.harness.program import LIBRARY, ROOT
from e2e.harness.run import Run

WORKLOADS = (CNN, LANGUAGE_MODEL, TINY)


def step_ms(workload: Workload) -> float:
    """The mean, from when every trainer is warm."""
    arguments = (
        *("--workers", workload.workers, "--ps", 1, "--", sys.executable, "-m", workload.module),
        *("--steps", jobs.ENDLESS, "--batch-size", workload.batch_size),
    )
    checkout = ("env", f"PYTHONPATH={ROOT}:{ROOT / 'python'}", f"PACELINE_LIBRARY={LIBRARY}")
    # On the project's disk, because the usual temporary directory may be memory.
    (ROOT / "build").mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / "build") as folder,
        Run(None, Path(folder) / "out", *arguments, wrapper=checkout) as run,
    ):
        run.poll_interval = 0.1  # We share the job's cores.
        run.wait_for_trainers(range(workload.workers))
        first = run.out.step() + workload.warm_up_steps
        last = first + workload.steps
        run.wait_for_step(last)
        return 1000 / rate([line["time"] for line in run.out.ledger()[first - 1 : last]])


def measure(effort: Effort) -> Iterator[Figure]:
    ours: dict[Workload, list[float]] = {workload: [] for workload in WORKLOADS}
    theirs: dict[Workload, list[float]] = {workload: [] for workload in WORKLOADS}
    for _ in range(effort.rounds):  # In turns, so that a machine that drifts is fair to all.
        times = peer("ddp")
        for workload in WORKLOADS:
            theirs[workload].append(times[workload.name])
            ours[workload].append(step_ms(workload))

    for workload in (CNN, LANGUAGE_MODEL):
        speed = statistics.median(theirs[workload]) / statistics.median(ours[workload])
        yield Figure(
            f"{workload.name}'s step, {workload.workers} workers",
            spread(ours[workload], "ms"),
            f"DDP on Gloo: {spread(theirs[workload], 'ms')}",
            f"{speed:.2f}x as fast",
            Target("at least 1x", speed >= 1),
        )
    more = statistics.median(ours[TINY]) - statistics.median(theirs[TINY])
    yield Figure(
        f"{TINY.name}'s step, 1 worker",
        spread(ours[TINY], "ms", digits=2),
        f"Plain PyTorch: {spread(theirs[TINY], 'ms', digits=2)}",
        f"{more:+.2f} ms",
        Target("at most +1 ms", more <= 1),
    )
