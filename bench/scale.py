"""What more workers cost: real processes up to 64, and the control plane alone up to 1,024."""

import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from bench.measure import QUICK, Effort, next_times, rate, steady
from bench.report import Figure, Target
from e2e.harness import jobs
from e2e.harness.program import PROGRAM

COMPUTE_MS = 200
SIMULATOR = PROGRAM.with_name("paceline-sim")


class Cost(NamedTuple):
    steps_a_second: float
    processor_us: float  # Of the servers and the coordinator, for a worker and step.


def cost_of(strategy: str, workers: int, effort: Effort) -> Cost:
    spec = jobs.synthetic(
        workers=workers,
        microBatches=workers,
        batchSize=workers,
        compute_ms=COMPUTE_MS,
        strategy=strategy,
    )
    steps = effort.dense_steps // 2
    with steady(spec) as run:
        run.wait_for_trainers(range(workers))
        roles = run.roles()
        shared = [roles[name].process for name in roles if name.startswith(("ps", "coordinator"))]

        def spent() -> float:
            return sum(process.processor_seconds() for process in shared)

        run.poll_interval = 0.02  # Both readings fall just after a commit, and so span whole steps.
        run.wait_for_step(run.out.step() + 1)
        before = spent()
        times = next_times(run, steps)
        return Cost(rate(times), 1e6 * (spent() - before) / (steps * workers))


def processes(effort: Effort) -> Iterator[Figure]:
    counts = (2, 4) if effort == QUICK else (8, 16, 32, 64)
    few, most = counts[0], counts[-1]
    alone = cost_of("ps", 1, effort).steps_a_second
    costs = {workers: cost_of("ps", workers, effort) for workers in counts}
    for workers, cost in costs.items():
        kept = cost.steps_a_second / alone
        yield Figure(
            f"Steps a second, {workers} workers, ps, {COMPUTE_MS} ms of compute",
            f"{cost.steps_a_second:.3f}",
            f"1 worker: {alone:.3f}",
            f"{kept:.1%}",
            Target("at least 90%", kept >= 0.9) if workers == most else None,
        )
    growth = costs[most].processor_us / costs[few].processor_us
    yield Figure(
        f"Servers' and coordinator's processor time for a worker and step, {most} workers",
        f"{costs[most].processor_us:.0f} us",
        ", ".join(f"{workers}: {costs[workers].processor_us:.0f} us" for workers in counts[:-1]),
        f"{growth:.2f}x that of {few}",
        Target("at most 1.5x", growth <= 1.5),
    )


def all_reduce(effort: Effort) -> Iterator[Figure]:
    counts = (2, 3) if effort == QUICK else (8, 32, 64)
    alone = cost_of("allreduce", 1, effort).steps_a_second
    for workers in counts:
        steps = cost_of("allreduce", workers, effort).steps_a_second
        yield Figure(
            f"Steps a second, {workers} workers, allreduce, {COMPUTE_MS} ms of compute",
            f"{steps:.3f}",
            f"1 worker: {alone:.3f}",
            f"{steps / alone:.1%}",
            Target("at least 95%", steps / alone >= 0.95) if workers == counts[-1] else None,
        )


def control_plane(effort: Effort) -> Iterator[Figure]:
    counts = ("8", "16") if effort == QUICK else ("64", "256", "1024")
    printed = subprocess.check_output([SIMULATOR, "--workers", *counts], text=True)
    header, *lines = (line.split() for line in printed.splitlines())
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    for row in (row for row in rows if row["WORKERS"] == counts[-1]):
        fewer = [
            other
            for other in rows
            if other is not row and (other["ROLE"], other["KILLS"]) == (row["ROLE"], row["KILLS"])
        ]
        yield Figure(
            f"Simulated {row['ROLE']}, for a worker and step, "
            f"{row['WORKERS']} workers, {row['KILLS']} kills",
            f"{row['MICROSECONDS']} us, {row['MESSAGES']} messages, {row['BYTES']} bytes",
            ", ".join(f"{other['WORKERS']}: {other['MICROSECONDS']} us" for other in fewer),
            f"{float(row['MICROSECONDS']) / float(fewer[0]['MICROSECONDS']):.2f}x "
            f"that of {fewer[0]['WORKERS']}",
        )


def measure(effort: Effort) -> Iterator[Figure]:
    yield from processes(effort)
    yield from all_reduce(effort)
    yield from control_plane(effort)
