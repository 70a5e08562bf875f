"""Real PyTorch programs: two examples beside DDP, and a tiny model beside a plain loop."""

import statistics
from collections.abc import Iterator

from bench.measure import Effort, next_times, peer, python_job, rate
from bench.peers.ddp import CNN, LANGUAGE_MODEL, TINY, Workload
from bench.report import Figure, Target, spread
from e2e.harness import jobs

WORKLOADS = (CNN, LANGUAGE_MODEL, TINY)


def step_ms(workload: Workload) -> float:
    """The mean, from when every trainer is warm."""
    arguments = ("--steps", jobs.ENDLESS, "--batch-size", workload.batch_size)
    with python_job(("--workers", workload.workers), workload.module, *arguments) as run:
        run.wait_for_step(1)
        run.wait_for_trainers(range(workload.workers))
        run.wait_for_step(run.out.step() + workload.warm_up_steps)
        return 1000 / rate(next_times(run, workload.steps))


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
