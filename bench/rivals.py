"""One round of a workload: in a Python job, in its peers, or at its floor. All give ms a step."""

import math
import subprocess
import sys
from collections.abc import Sequence

from bench.measure import (
    LOOPBACK_ONLY,
    Effort,
    frameworks_python,
    gaps_ms,
    in_pairs,
    next_times,
    peer,
    python_command,
    python_job,
)
from bench.peers.workloads import COPIED, DENSE, SPARSE, TINY, WORKERS, Workload
from e2e.harness import jobs, namespaces, scripted
from e2e.harness.job import Job
from e2e.harness.process import Json
from e2e.harness.program import ROOT

FLOOR = ROOT / "build/bin/paceline-floor"
TENSORFLOW = "TensorFlow's parameter server"
# The servers that each strategy gets.
STRATEGIES = {"ps": 2, "allreduce": 0}
PAIRS = "ps in pairs"


def _step_ms(job: Job, workload: Workload, trainers: int) -> float:
    """From when every trainer is warm."""
    job.wait_for_step(1)
    job.wait_for_trainers(range(trainers))
    job.wait_for_step(job.out.step() + workload.warm_up_steps)
    return workload.summary(gaps_ms(next_times(job, workload.steps)))


def script_ms(
    workload: Workload, workers: int, flags: Sequence[object], module: str, *arguments: object
) -> float:
    flags = ("--workers", workers, f"--set=spec.microBatches={workers}", *flags)
    with python_job(flags, module, *arguments, "--steps", jobs.ENDLESS) as run:
        return _step_ms(run, workload, workers)


def trainer_ms(
    workload: Workload, effort: Effort, servers: int, transport: str = "auto", *more: str
) -> float:
    """The strategy follows from the servers."""
    flags = ("--ps", servers, f"--set=spec.transport={transport}", *more)
    workload = workload.shortened(effort.share_of_steps)
    return script_ms(workload, WORKERS, flags, "bench.trainer", workload.name)


def in_pairs_ms(spec: Json, workload: Workload, effort: Effort) -> float | None:
    """As the peers have it: two hosts, each with half the optimizer. None without namespaces."""
    if namespaces.obstacle():
        return None
    with in_pairs(spec) as job:
        return _step_ms(job, workload.shortened(effort.share_of_steps), WORKERS)


def trainer_in_pairs_ms(workload: Workload, effort: Effort) -> float | None:
    command = python_command("bench.trainer", workload.name, "--steps", jobs.ENDLESS)
    spec = scripted.spec(command, workers=WORKERS, servers=WORKERS, microBatches=WORKERS)
    return in_pairs_ms(spec, workload, effort)


def peers_ms(workload: Workload, effort: Effort) -> dict[str, float | None]:
    """By name, with None for a peer that was not measured."""
    flags = [f"--workload={workload.name}", f"--share={effort.share_of_steps}"]
    if workload != TINY:  # Its buffers are too small to gain, and one arena is one lock.
        flags.append("--tuned-malloc")
    if workload == COPIED:
        return peer("ranks", "dense", f"--ranks={WORKERS}", *flags)
    flags.append(f"--ranks={WORKERS + 1}")
    times = peer("ranks", "sparse" if workload == SPARSE else "dense", *flags) | {TENSORFLOW: None}
    if effort.tensorflow:
        try:
            python = (*LOOPBACK_ONLY, frameworks_python())
            times |= peer("ranks", "tensorflow_ps", *flags, python=python)
        except subprocess.CalledProcessError as error:
            print(f"{TENSORFLOW} failed, and is left out: {error}", file=sys.stderr)
    return times


def floor_ms(workload: Workload, effort: Effort, transport: str = "auto") -> float:
    if not FLOOR.exists():
        sys.exit(f"{FLOOR} is missing; run cmake --build build --target paceline-floor")
    short = workload.shortened(effort.share_of_steps)
    command = [
        str(FLOOR),
        "shared" if transport == "auto" else transport,
        "in-place" if workload == DENSE else "copied",
        str(sum(map(math.prod, short.shapes))),
        str(short.warm_up_steps + short.steps),
    ]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return short.summary([float(line) for line in printed.split()[short.warm_up_steps :]])
