"""What a dead, slow or frozen worker costs a job with a small model."""

import collections
import itertools
import json
import math
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from signal import SIGCONT, SIGKILL, SIGSTOP

from bench.measure import (
    COMPUTE_MS,
    LOOPBACK_ONLY,
    WARM_UP_STEPS,
    Effort,
    commits,
    flags_for,
    frameworks_python,
    gaps_ms,
    next_commits,
    peer,
    python_job,
    rate,
    steady,
)
from bench.peers.kills import SAMPLES_A_BATCH, Outcome, Rates, kill_times
from bench.report import Figure, Target, spread
from e2e.harness import jobs
from e2e.harness.load import busy_processes
from e2e.harness.process import Json
from e2e.harness.run import Run

# Survivors compute a lost micro-batch again, so the delay includes up to this much.
SHORT_COMPUTE_MS = 10
FREEZE_SECONDS = 3
BUSY_PROCESSES = 8
BATCH_SIZE = 4 * SAMPLES_A_BATCH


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


def lost_samples(ledger: list[Json], micro_batches: int) -> int:
    """A micro-batch's samples follow from its step and number, so each pair must count once."""
    counted = collections.Counter(
        (line["step"], piece["microBatch"]) for line in ledger for piece in line["contributions"]
    )
    drawn = itertools.product(range(1, ledger[-1]["step"] + 1), range(micro_batches))
    return math.ceil(BATCH_SIZE / micro_batches) * sum(abs(counted[each] - 1) for each in drawn)


def under_kills(run: Run, micro_batches: int, effort: Effort) -> Outcome:
    """Of a warm job of 4 workers, which is first left alone."""
    calm = time.time()
    begin = calm + effort.calm_seconds
    end = begin + effort.rounds * effort.kill_every_seconds
    for kill, moment in enumerate(kill_times(begin, effort.rounds, effort.kill_every_seconds)):
        time.sleep(max(0, moment - time.time()))
        run.signal(f"worker-{kill % 4}", SIGKILL)
    commits(run, begin, end)
    ledger = run.out.ledger()
    steps = [(line["time"], line["samples"]) for line in ledger]
    rates = Rates.between(calm, begin, steps), Rates.between(begin, end, steps)
    return Outcome(*rates, lost_samples(ledger, micro_batches))


def built_in_under_kills(effort: Effort) -> Outcome:
    with steady(workload(4) | {"batchSize": BATCH_SIZE}) as run:
        return under_kills(run, 4, effort)


def script_under_kills(micro_batches: int, effort: Effort) -> Outcome:
    """A new worker has PyTorch to import, as the peers' have, and the others do its share."""
    flags = flags_for(4, {"microBatches": micro_batches, "checkpoint.everySteps": jobs.ENDLESS})
    script = (f"--compute-ms={COMPUTE_MS * 4 / micro_batches}", f"--batch-size={BATCH_SIZE}")
    with python_job(flags, "bench.small_trainer", *script, f"--steps={jobs.ENDLESS}") as run:
        run.wait_for_trainers(range(4))
        run.wait_for_step(run.out.step() + WARM_UP_STEPS)
        return under_kills(run, micro_batches, effort)


def torchft_under_kills(effort: Effort) -> Outcome | None:
    if not effort.torchft:
        return None
    flags = ("--calm", effort.calm_seconds, "--compute-ms", COMPUTE_MS)
    schedule = ("--kills", effort.rounds, "--kill-every", effort.kill_every_seconds)
    try:
        python = (*LOOPBACK_ONLY, frameworks_python("--torchft"))
        told = peer("torchft_faults", *flags, *schedule, python=python)
    except subprocess.CalledProcessError as error:
        print(f"torchft failed, and is left out: {error}", file=sys.stderr)
        return None
    return Outcome(Rates(*told["calm"]), Rates(*told["disturbed"]), told["lost_samples"])


def kept(disturbed: float, calm: float) -> str:
    return f"{disturbed / calm:.1%} ({disturbed:.1f} of {calm:.1f} a second)"


def beside_torchft(name: str, ours: Outcome, theirs: Outcome) -> Iterator[Figure]:
    """Its steps are smaller while a replica is away, which only the rate of samples shows."""
    for index, unit in enumerate(("Step", "Sample")):
        our_share, their_share = ours.kept[index], theirs.kept[index]
        yield Figure(
            f"{unit} rate kept, {name}",
            kept(ours.disturbed[index], ours.calm[index]),
            f"torchft: {kept(theirs.disturbed[index], theirs.calm[index])}",
            f"{100 * (our_share - their_share):+.1f} points",
            Target("more than torchft", our_share > their_share),
        )
    yield Figure(
        f"Samples lost, {name}",
        f"{ours.lost_samples}",
        f"torchft: {theirs.lost_samples}",
        target=Target("fewer than torchft", ours.lost_samples < theirs.lost_samples),
    )


def kills(effort: Effort) -> Iterator[Figure]:
    every = effort.kill_every_seconds
    name = f"one of 4 workers killed every {every:g} s"
    ours = built_in_under_kills(effort)
    their_calm = torchrun(4, COMPUTE_MS, effort.calm_seconds, None)["stepsPerSecond"]
    theirs = torchrun(4, COMPUTE_MS, effort.rounds * every, every)["stepsPerSecond"]
    yield Figure(
        f"Step rate kept, {name}",
        kept(ours.disturbed.steps, ours.calm.steps),
        f"torchrun: {kept(theirs, their_calm)}",
        f"{ours.disturbed.steps / theirs:.2f}x as fast",
        Target("at least 95%", ours.kept.steps >= 0.95),
    )

    if torchft := torchft_under_kills(effort):
        yield from beside_torchft(name, ours, torchft)
        for micro_batches in (4, 12):  # Three survivors can share only the second evenly.
            label = f"{name}, from Python, {micro_batches} micro-batches"
            yield from beside_torchft(label, script_under_kills(micro_batches, effort), torchft)
    else:
        yield Figure(f"Samples lost, {name}", f"{ours.lost_samples}", "torchft: not measured")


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


def stall_ms(run: Run, name: str) -> float:
    """The longest step while that worker is frozen."""
    begin = time.time()
    victim = run.signal(name, SIGSTOP)
    longest = max(gaps_ms(commits(run, begin, begin + FREEZE_SECONDS)))
    victim.process.signal(SIGCONT)
    run.wait_for_trainers(range(4), since=time.time())
    return longest


def stall_figure(name: str, stalls: list[float], usual: float, most: float) -> Figure:
    return Figure(
        f"Longest step while {name}",
        spread(stalls, "ms"),
        f"usual step: {usual:.1f} ms",
        f"{statistics.median(stalls) / usual:.1f} steps",
        Target(f"under {most:g} ms", max(stalls) < most),
    )


def usual_ms(run: Run) -> float:
    run.wait_for_trainers(range(4))
    return statistics.median(gaps_ms(next_commits(run, 1)))


def recorded_group(run: Run) -> Json:
    """The last that was opened. Its members are by rank, and its number counts every change."""
    _, state = (run.out.path / "job").read_text().split("\n", 1)
    group: Json = json.loads(state)["lineup"]
    return group


def frozen_member(effort: Effort) -> Iterator[Figure]:
    stalls: dict[str, list[float]] = {"the first": [], "another": []}
    for turn in range(effort.rounds):
        # A job of its own, since a worker that keeps freezing comes to be waited for.
        with steady(workload(4) | {"strategy": "allreduce"}) as run:
            usual = usual_ms(run)
            for rank, each in zip((0, 1 + turn % 3), stalls.values(), strict=True):
                member = recorded_group(run)["members"][rank]
                each.append(stall_ms(run, f"worker-{member.get('index', 0)}"))
    for victim, each in stalls.items():
        yield stall_figure(f"{victim} of 4 that all-reduce is frozen", each, usual, 500)


def busy_group(effort: Effort) -> Figure:
    """Giving up on a frozen member soon is no gain if healthy ones are given up on too."""
    with steady(workload(4) | {"strategy": "allreduce"}) as run:
        usual = usual_ms(run)
        before = int(recorded_group(run)["number"])
        with busy_processes(BUSY_PROCESSES):
            longest = max(gaps_ms(next_commits(run, effort.busy_seconds)))
        run.wait_for_trainers(range(4), since=time.time())  # A change under way has then ended.
        changes = int(recorded_group(run)["number"]) - before
    return Figure(
        f"Changes of a group of 4 in {effort.busy_seconds:g} s, "
        f"beside {BUSY_PROCESSES} busy processes",
        f"{changes} (the longest step: {longest:.0f} ms)",
        f"usual step: {usual:.1f} ms",
        target=Target("0", changes == 0),
    )


def frozen(effort: Effort) -> Iterator[Figure]:
    with steady(workload(4)) as run:
        usual = usual_ms(run)
        stalls = [stall_ms(run, f"worker-{turn % 4}") for turn in range(effort.rounds)]
    yield stall_figure("one of 4 workers is frozen, with servers", stalls, usual, 1000)
    yield from frozen_member(effort)
    yield busy_group(effort)
