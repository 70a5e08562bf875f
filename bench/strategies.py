"""What crosses the network: each strategy over slow links, and a worker's sum of its trainers'."""

import statistics
from collections.abc import Iterator

from bench.measure import Effort, median_step_ms, steady, steady_over_links
from bench.report import Figure, Target
from e2e.harness import jobs, namespaces

MEGABITS = 400
WORKERS, SERVERS = 6, 3
DENSE = [(1000, 1000)]
TABLE = {"rows": 200_000, "width": 64, "ids": 8192}


def hybrid(effort: Effort) -> Iterator[Figure]:
    if obstacle := namespaces.obstacle():
        yield Figure("Strategies over slow links", f"NOT MEASURED: {obstacle}")
        return
    step_ms = {}
    for strategy in ("ps", "allreduce", "hybrid"):
        spec = jobs.synthetic(
            workers=WORKERS,
            servers=SERVERS,
            microBatches=WORKERS,
            shapes=DENSE,
            model={"tables": [TABLE]},
            compute_ms=50,
            optimizer={"adagrad": {"lr": 0.01}},
            strategy=strategy,
        )
        with steady_over_links(spec, MEGABITS) as job:
            step_ms[strategy] = median_step_ms(job, effort.dense_steps // 2)
    ours = step_ms.pop("hybrid")
    yield Figure(
        f"Hybrid step over {MEGABITS} Mbit/s links",
        f"{ours:.0f} ms",
        ", ".join(f"{strategy}: {ms:.0f} ms" for strategy, ms in step_ms.items()),
        f"{min(step_ms.values()) / ours:.2f}x as fast",
        Target("at least 1x", ours <= min(step_ms.values())),
    )


def sent_a_step(workers: int, trainers: int, steps: int) -> float:
    spec = jobs.synthetic(
        shapes=DENSE, compute_ms=30, workers=workers, trainers=trainers, transport="tcp"
    )
    with steady(spec) as run:

        def sample() -> tuple[int, float]:
            sent = {"transport": "tcp", "direction": "sent"}
            roles = (run[f"worker-{i}"] for i in range(workers))
            total = sum(role.metric("paceline_link_bytes_total", **sent) for role in roles)
            return run.status("ps-0")["step"], total

        samples = []
        for _ in range(steps // 4):
            run.advance(8)
            samples.append(sample())
    return statistics.linear_regression(*zip(*samples, strict=True)).slope


def aggregation(effort: Effort) -> Iterator[Figure]:
    paired, single = (sent_a_step(*layout, effort.dense_steps) for layout in ((2, 2), (4, 1)))
    yield Figure(
        "Bytes that 2 workers of 2 trainers send a step",
        f"{paired / 1e6:.2f} MB",
        f"4 workers of 1: {single / 1e6:.2f} MB",
        f"{paired / single:.3f}x",
        Target("half, within 2%", paired <= 0.51 * single),
    )
