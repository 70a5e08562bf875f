"""What a dead, slow or frozen worker costs a job with a small model."""

import random
import statistics
import time
from collections.abc import Iterator
from signal import SIGCONT, SIGKILL, SIGSTOP

from bench.measure import COMPUTE_MS, Effort, commits, gaps_ms, next_commits, peer, rate, steady
from bench.report import Figure, Target, spread
from e2e.harness import jobs
from e2e.harness.process import Json

# Survivors compute a lost micro-batch again, so the delay includes up to this much.
SHORT_COMPUTE_MS = 10
FREEZE_SECONDS = 3


def workload(workers: int, compute_ms: float = COMPUTE_MS, model: Json | None = None) -> Json:
    """The size of the torchrun peer's model."""
    return jobs.synthetic(
        workers=workers,
        microBatches=min(workers, 4),
        shapes=[(100, 100), (100,)],
        compute_ms=compute_ms,
        model=model,
        optimizer={"sgd": {"lr": 0.01}},
    )


def torchrun(workers: int, compute_ms: float, seconds: float, kill_every: float | None) -> Json:
    return peer(
        "torchrun_faults",
        *("--workers", workers, "--compute-ms", compute_ms, "--duration", seconds),
        *(("--kill-every", kill_every) if kill_every else ()),
    )


def death(effort: Effort) -> Iterator[Figure]:
    delays, chance = [], random.Random(0)
    with steady(workload(2, SHORT_COMPUTE_MS)) as run:
        usual = statistics.median(gaps_ms(next_commits(run, 1)))
        for kill in range(effort.kills):
            run.wait_for_trainers([0, 1], since=time.time())
            victim = run[f"worker-{kill % 2}"]
            time.sleep(chance.uniform(0, usual / 1000))  # Anywhere in a step.
            killed = time.time()
            victim.process.signal(SIGKILL)
            # The open step may already have the victim's work, and then the next one pays.
            delays.append(max(gaps_ms(commits(run, killed, killed + 0.5))[:2]) - usual)

    seconds = effort.kill_every_seconds
    theirs = 1000 * torchrun(2, SHORT_COMPUTE_MS, seconds, seconds)["recoverySeconds"]
    ours = usual + statistics.median(delays)
    yield Figure(
        f"Delay of the next commit after kill -9 of a worker ({SHORT_COMPUTE_MS} ms compute)",
        spread(delays, "ms"),
        f"torchrun: {theirs:.0f} ms to its next step",
        f"{theirs / ours:.0f}x as soon",
        Target("at most 100 ms", max(delays) <= 100),
    )


def kills(effort: Effort) -> Iterator[Figure]:
    every = effort.kill_every_seconds
    seconds = effort.rounds * every
    with steady(workload(4)) as run:
        calm = rate(next_commits(run, effort.calm_seconds))
        begin = time.time()
        for kill in range(effort.rounds):
            time.sleep(max(0, begin + (kill + 0.5) * every - time.time()))
            run.signal(f"worker-{kill % 4}", SIGKILL)
        disturbed = rate(commits(run, begin, begin + seconds))

    their_calm = torchrun(4, COMPUTE_MS, effort.calm_seconds, None)["stepsPerSecond"]
    theirs = torchrun(4, COMPUTE_MS, seconds, every)["stepsPerSecond"]
    yield Figure(
        f"Step rate kept, one of 4 workers killed every {every:g} s",
        f"{disturbed / calm:.1%} ({disturbed:.1f} of {calm:.1f} steps/s)",
        f"torchrun: {theirs / their_calm:.1%} ({theirs:.1f} of {their_calm:.1f})",
        f"{disturbed / theirs:.2f}x as fast",
        Target("at least 95%", disturbed / calm >= 0.95),
    )


def slow(effort: Effort) -> Iterator[Figure]:
    with steady(workload(5)) as run:
        calm = rate(next_commits(run, effort.calm_seconds))
    with steady(workload(5, model={"slowTrainers": [0], "slowdown": 10})) as run:
        disturbed = rate(next_commits(run, effort.calm_seconds))
    yield Figure(
        "Step rate, one of 5 workers 10x slower, 4 micro-batches",
        f"{disturbed:.1f} steps/s",
        f"none slow: {calm:.1f} steps/s",
        f"{disturbed / calm:.1%}",
        Target("at least 90%", disturbed / calm >= 0.9),
    )


def frozen(effort: Effort) -> Iterator[Figure]:
    stalls = []
    with steady(workload(4)) as run:
        usual = statistics.median(gaps_ms(next_commits(run, 1)))
        for turn in range(effort.rounds):
            run.wait_for_trainers(range(4), since=time.time())
            begin = time.time()
            victim = run.signal(f"worker-{turn % 4}", SIGSTOP)
            stalls.append(max(gaps_ms(commits(run, begin, begin + FREEZE_SECONDS))))
            victim.process.signal(SIGCONT)
    yield Figure(
        "Longest step while one of 4 workers is frozen",
        spread(stalls, "ms"),
        f"usual step: {usual:.1f} ms",
        f"{statistics.median(stalls) / usual:.1f} steps",
        Target("at most 1000 ms", max(stalls) <= 1000),
    )
