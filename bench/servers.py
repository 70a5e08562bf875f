"""What a checkpoint, and a dead server, cost the dense workload."""

import statistics
import time
from collections.abc import Iterator
from signal import SIGKILL

from bench import dense
from bench.measure import COMPUTE_MS, Effort, commits, gaps_ms, next_commits, steady
from bench.report import Figure, Target, spread
from e2e.harness.run import Run

CALM_SECONDS = 2
# Letting go of the copy, and of older checkpoints, is part of the cost.
AFTERMATH_SECONDS = 0.5


def take_checkpoint(run: Run) -> None:
    step = run["coordinator-0"].request("POST", "/v1/checkpoint").json()["step"]
    run.wait_for(lambda: run.out.checkpoints()[-1] >= step, "the checkpoint")


def checkpoint(effort: Effort) -> Iterator[Figure]:
    delays, longest, usual_steps, durations = [], [], [], []
    with steady(dense.workload(compute_ms=COMPUTE_MS)) as run:
        for _ in range(2 * effort.rounds - 1):
            usual = statistics.mean(gaps_ms(next_commits(run, CALM_SECONDS)))
            begin = time.time()
            take_checkpoint(run)
            end = time.time()
            gaps = gaps_ms(commits(run, begin, end + AFTERMATH_SECONDS))
            delays.append(sum(gaps) - usual * len(gaps))
            longest.append(max(gaps) - usual)
            usual_steps.append(usual)
            durations.append(end - begin)

    for name, milliseconds in (
        ("Longest delay to a dense step from one checkpoint", longest),
        ("Total delay to dense steps from one checkpoint", delays),
    ):
        share = statistics.median(milliseconds) / statistics.median(usual_steps)
        yield Figure(
            name,
            spread(milliseconds, "ms"),
            f"usual step: {spread(usual_steps, 'ms')}",
            f"{share:.2f} steps",
            Target("under 1 step", share < 1),
        )
    yield Figure("From asking for that checkpoint until it is on disk", spread(durations, "s"))


def recovery(effort: Effort) -> Iterator[Figure]:
    seconds = []
    with steady(dense.workload(compute_ms=COMPUTE_MS)) as run:
        for turn in range(effort.rounds):
            take_checkpoint(run)
            generation, killed = run.status()["generation"], time.time()
            run.signal(f"ps-{turn % dense.SERVERS}", SIGKILL)
            run.wait_for(
                lambda: run.status()["generation"] > generation,  # noqa: B023 - called at once
                "the rollback",
            )
            origin = run.out.checkpoints()[-1]
            run.wait_for_step(origin + 1)
            seconds.append(run.out.ledger()[origin]["time"] - killed)
    yield Figure(
        "From kill -9 of a dense server to the first replayed commit", spread(seconds, "s", 2)
    )
