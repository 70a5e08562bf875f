"""All of a job's memory beside DDP's and ZeRO's, and beside what the job's own plan says."""

import collections
import contextlib
import json
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.measure import Effort, flags_for, gaps_ms, python_command, python_job
from bench.plan import TOLERANCE, forecast_of
from bench.report import Figure, Target
from e2e.harness import jobs
from e2e.harness.process import Process
from e2e.harness.program import ROOT, paceline

GIB = 1 << 30
STEPS, SAVE_EVERY = 12, 5
_SAMPLE_SECONDS = 0.1
# Its inode, its file if any, and its resident KiB.
_MAPPING = re.compile(r"^\w+-\w+ \S+ \S+ \S+ (\d+) *(.*)\n(?:.*\n)*?Rss: +(\d+)", re.MULTILINE)


class Cost(NamedTuple):
    peak: int
    # Of the largest worker, with what it shares with its trainers.
    worker: int = 0
    planned: int = 0


def proportional_bytes(process: Process) -> int:
    """Memory that several processes share counts once. Files, such as libraries, do not count."""
    with contextlib.suppress(OSError):  # It has just exited.
        lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
        kinds = ("Pss_Anon:", "Pss_Shmem:")
        return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(kinds))
    return 0


def worker_bytes(worker: Process) -> int:
    """What a plan counts: its resident memory, and what only its trainers touch of that shared."""
    own, shared = 0, collections.Counter[str]()
    with contextlib.suppress(OSError):  # One has just exited.
        for process in worker.family():
            mapped = collections.Counter[str]()
            for inode, name, kib in _MAPPING.findall(
                Path(f"/proc/{process.pid}/smaps").read_text()
            ):
                if name.startswith("/memfd:"):
                    mapped[inode] += int(kib)
                elif process.pid == worker.pid:
                    own += int(kib)
            shared |= mapped
    return 1024 * (own + shared.total())


def peak_while(running: Callable[[], bool], root: Process) -> int:
    peak = 0
    while running():
        peak = max(peak, sum(map(proportional_bytes, root.family())))
        time.sleep(_SAMPLE_SECONDS)
    return peak


def peer_command(mib: int, ranks: int, micro_batches: int, *flags: str) -> Sequence[str]:
    sizes = (f"--mib={mib}", f"--ranks={ranks}", f"--micro-batches={micro_batches}")
    length = (f"--steps={STEPS}", f"--save-every={SAVE_EVERY}")
    return python_command("bench.peers.layers", *sizes, *length, *flags)


def peer(command: Sequence[str]) -> Cost:
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as child:
        peak = peak_while(lambda: child.poll() is None, Process.of(child.pid))
        assert child.returncode == 0
    return Cost(peak)


def job_of(
    form: str, mib: int, workers: int, accumulate: int = 1, **fields: int
) -> tuple[list[str], list[str]]:
    """Its flags, and its script."""
    settings = {"checkpoint.everySteps": SAVE_EVERY, "checkpoint.keep": 1, **fields}
    script = ["bench.layers", form, f"--mib={mib}", f"--steps={STEPS}"]
    return flags_for(workers, settings), [*script, f"--accumulate={accumulate}"]


def ours(form: str, mib: int, workers: int, accumulate: int = 1, **fields: int) -> Cost:
    flags, script = job_of(form, mib, workers, accumulate, **fields)
    with python_job(flags, *script) as run:
        processes, worker = [run[f"worker-{i}"].process for i in range(workers)], 0

        def running() -> bool:
            nonlocal worker
            worker = max(worker, *map(worker_bytes, processes))
            return run.launcher.alive

        peak = peak_while(running, run.launcher)
        run.finish()
    plan = paceline("plan", "--json", *flags, "--", *python_command(*script))
    return Cost(peak, worker, json.loads(plan.stdout)["forecast"]["worker"]["peak"])


def beside(name: str, cost: Cost, peer_name: str, other: Cost, most: float) -> Iterator[Figure]:
    yield Figure(
        f"Memory: {name}",
        f"{cost.peak / GIB:.2f} GiB",
        f"{peer_name}: {other.peak / GIB:.2f} GiB",
        f"{cost.peak / other.peak:.2f}",
        Target(f"at most {most}", cost.peak <= most * other.peak),
    )
    yield Figure(
        f"Plan: a worker's peak, {name}",
        f"{cost.planned / GIB:.2f} GiB",
        f"measured: {cost.worker / GIB:.2f} GiB",
        f"{cost.planned / cost.worker:.2f}",
        Target(f"within {TOLERANCE:.0%}", abs(cost.planned / cost.worker - 1) <= TOLERANCE),
    )


def small(_: Effort) -> Iterator[Figure]:
    ddp = peer(peer_command(96, 2, 64))
    for form in ("batches", "steps"):
        cost = ours(form, 96, 2, microBatches=64)
        yield from beside(f"96 MiB, 2 workers, 64 micro-batches, job.{form}", cost, "DDP", ddp, 1.8)
    cost = ours("steps", 96, 2, accumulate=32, microBatches=2)
    yield from beside("96 MiB, 2 workers, accumulate=32, job.steps", cost, "DDP", ddp, 1.2)


def large(_: Effort) -> Iterator[Figure]:
    ddp, zero = peer(peer_command(256, 4, 4)), peer(peer_command(256, 4, 4, "--zero"))
    for form in ("batches", "steps"):
        name = f"256 MiB, 4 workers, job.{form}"
        yield from beside(name, ours(form, 256, 4, microBatches=4), "DDP", ddp, 1.3)
        sharded = ours(form, 256, 4, microBatches=4, stateCopies=2)
        yield from beside(f"{name}, 2 copies", sharded, "ZeRO", zero, 1.4)


def step(_: Effort) -> Iterator[Figure]:
    """Apart from the memory, since reading that slows the processes down."""
    command = peer_command(256, 4, 4, "--zero")
    printed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    zero = json.loads(printed)[2:]  # Both make their optimizer's state in the first two.
    for form in ("batches", "steps"):
        flags, script = job_of(form, 256, 4, microBatches=4, stateCopies=2)
        with python_job(flags, *script) as run:
            run.finish()
            steps = gaps_ms([line["time"] for line in run.out.ledger()])[1:]
        # ZeRO stops for its checkpoints, which its median leaves out. Ours go on beside the steps.
        for average in (statistics.median, statistics.mean):
            yield Figure(
                f"A {average.__name__} step: 256 MiB, 4 workers, job.{form}, 2 copies",
                f"{average(steps):.0f} ms",
                f"ZeRO: {average(zero):.0f} ms",
                f"{average(steps) / average(zero):.2f}",
                Target("at most 1", average(steps) <= average(zero)),
            )


def many_workers(_: Effort) -> Iterator[Figure]:
    spec = jobs.synthetic(shapes=[(25_000, 1000)], workers=1000, strategy="allreduce")
    spec |= {"microBatches": 1000, "batchSize": 1000}
    peak = forecast_of(spec)["worker"]["peak"]
    target = Target("under 2 GiB", peak < 2 * GIB)
    yield Figure("Plan: a worker of 1,000, 100 MB", f"{peak / GIB:.2f} GiB", target=target)
