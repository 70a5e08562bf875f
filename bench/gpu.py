"""Training steps on this machine's GPUs, beside DistributedDataParallel over NCCL."""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import json
import os
import re
import signal
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch

from bench import report
from bench.measure import gaps_ms, next_times, python_job, scratch
from bench.peers.processes import python_module
from e2e.harness import jobs
from e2e.harness.program import LIBRARY, ROOT
from e2e.harness.run import Run

_PROGRAM = "bench.peers.gpu_step"
_PATIENCE_SECONDS = 120

_NOTES = """\
Figures are medians of rounds' means, with the least and the greatest round in brackets. Each line
is a process of its own. All use bfloat16 autocast, a fused optimizer, data that is already on the
device and, unless they say otherwise, deterministic kernels. Jobs log their loss, and their checks
are on. Memory is all that the driver counts on the first GPU."""
_STAND_IN_NOTES = """\
NO GPU WAS USED. Apart from the share that is hidden and the time that the queue is empty, these
figures only show that the benchmark works: they are of narrow networks on the stand-in device,
beside DDP over Gloo."""


@dataclasses.dataclass(frozen=True)
class Setup:
    workload: str
    samples: int  # For each rank.
    steps: int  # In a round.
    device: str = "cuda"
    ranks: int = 1
    warm_up: int = 20
    rounds: int = 2

    def arguments(self, result: Path) -> list[str]:
        values = vars(self) | {"result": result}
        return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


class Contender(NamedTuple):
    name: str
    program: tuple[str, ...]  # Its first arguments.
    flags: tuple[object, ...] = ()  # Of a job.
    only_for: str = ""  # A workload.
    fewest_ranks: int = 1


class Result(NamedTuple):
    ms: list[float]
    bytes: int


# A round is as long as the time between two checks.
_SETUPS = (Setup("ResNet-50", samples=64, steps=100), Setup("GPT-2", samples=16, steps=100))
_DDP = Contender("DDP", ("ddp",))
_CONTENDERS = (
    Contender("job.steps", ("steps",)),
    Contender("job.batches", ("batches",)),
    Contender("NCCL's own sum", ("steps",), ("--set", "spec.gpu.reduction=nccl"), fewest_ranks=2),
    Contender("2 servers", ("batches",), ("--ps", 2), only_for="ResNet-50"),
    Contender("DDP that reads its loss", ("ddp", "--reads-loss")),
    Contender("DDP with any kernels", ("ddp", "--any-kernels")),
)


def flags_of(workers: int, trainers: int, checkpoint_steps: int = jobs.ENDLESS) -> list[object]:
    fields = {
        "workers.replicas": workers,
        "workers.trainers": trainers,
        "microBatches": workers * trainers,
        "gpu": "{}",
        "checkpoint.everySteps": checkpoint_steps,
    }
    return [part for name, value in fields.items() for part in ("--set", f"spec.{name}={value}")]


def as_a_job(setup: Setup, contender: Contender, result: Path) -> None:
    flags = (*flags_of(1, setup.ranks), *contender.flags)
    with python_job(flags, _PROGRAM, *contender.program, *setup.arguments(result)) as run:
        run.patience = _PATIENCE_SECONDS
        run.wait_for(lambda: result.exists() and result.read_text(), "the result")


def as_ranks(setup: Setup, contender: Contender, result: Path) -> None:
    arguments = (*contender.program, *setup.arguments(result))
    environment = {
        "PYTHONPATH": str(ROOT / "python"),
        "NCCL_SOCKET_IFNAME": "lo",
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    }
    logs, ranks = [result.with_name(f"rank-{rank}") for rank in range(setup.ranks)], []
    with contextlib.ExitStack() as stack:
        for rank, path in enumerate(logs):
            log = stack.enter_context(path.open("w"))
            child = python_module(_PROGRAM, *arguments, f"--rank={rank}", log=log, **environment)
            ranks.append(stack.enter_context(child))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (statuses := [rank.poll() for rank in ranks]) != [0] * setup.ranks:
            if any(statuses) or time.monotonic() > deadline:
                printed = "\n".join(log.read_text() for log in logs)
                sys.exit(f"{printed}\nDDP failed or hung; its ranks' statuses are {statuses}")
            time.sleep(0.1)


def measure(setup: Setup, contender: Contender) -> Result:
    with scratch() as folder:
        path = folder / "result.json"
        (as_ranks if contender.program[0] == "ddp" else as_a_job)(setup, contender, path)
        result = Result(**json.loads(path.read_text()))
    print(f"{setup.workload}, {contender.name}: {result}", file=sys.stderr)
    return result


def compare(setup: Setup, pattern: str) -> list[report.Figure]:
    chosen = [
        each
        for each in _CONTENDERS
        if each.only_for in ("", setup.workload)
        and setup.ranks >= each.fewest_ranks
        and re.search(pattern, f"{setup.workload}, {each.name}")
    ]
    if not chosen:
        return []
    theirs, figures = measure(setup, _DDP), []
    for contender in chosen:
        ours = measure(setup, contender)
        speed = statistics.median(theirs.ms) / statistics.median(ours.ms)
        figure = report.Figure(
            f"{setup.workload}, {setup.ranks} x {setup.samples} samples, {contender.name}",
            f"{report.spread(ours.ms, 'ms')}, {ours.bytes / 2**30:.2f} GiB",
            f"DDP: {report.spread(theirs.ms, 'ms')}, {theirs.bytes / 2**30:.2f} GiB",
            f"{speed:.3f}x as fast, in {ours.bytes / theirs.bytes:.2f}x the memory",
        )
        figures.append(figure)
    return figures


def longest_pause(run: Run, steps: int, cause: Callable[[], object]) -> str:
    """By how much the longest of the next steps is longer than the median one."""
    first = run.out.step()
    cause()
    run.wait_for_step(first + steps)
    gaps = gaps_ms([line["time"] for line in run.out.ledger()[first - 1 : first + steps]])
    return f"{(max(gaps) - statistics.median(gaps)) / 1000:.2f} s"


def checkpoint_pause(setup: Setup) -> list[report.Figure]:
    endless = dataclasses.replace(setup, steps=jobs.ENDLESS)
    flags = flags_of(1, setup.ranks, checkpoint_steps=40)
    with python_job(flags, _PROGRAM, "steps", *endless.arguments(Path(os.devnull))) as run:
        run.patience = _PATIENCE_SECONDS
        run.wait_for_step(20)
        pause = longest_pause(run, 40, lambda: None)
    return [report.Figure(f"{setup.workload}, pause for a checkpoint", pause)]


def fault_pauses(setup: Setup) -> list[report.Figure]:
    """Four workers share the first GPU, and NCCL joins them by sockets."""
    endless = dataclasses.replace(setup, samples=2, ranks=4, steps=jobs.ENDLESS)
    sharing = {
        # A worker that is told of a device library hands out no GPUs.
        "PACELINE_DEVICE_LIBRARY": str(LIBRARY.with_name("libpaceline_cuda.so")),
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
    }
    arguments = ("steps", "--shares-gpu", *endless.arguments(Path(os.devnull)))
    with (
        mock.patch.dict(os.environ, sharing | dict(os.environ)),
        python_job(flags_of(4, 1), _PROGRAM, *arguments) as run,
    ):
        run.patience = _PATIENCE_SECONDS
        run.wait_for_step(1)
        run.wait_for_trainers(range(4))
        figures = []
        for name, victim, number in (
            ("killed", "worker-3", signal.SIGKILL),
            ("frozen", "trainer-2", signal.SIGSTOP),
        ):
            next_times(run, 5)
            pause = longest_pause(run, 5, functools.partial(run.signal, victim, number))
            figures.append(report.Figure(f"{setup.workload}, pause for a {name} rank", pause))
    return figures


def hidden_share() -> list[report.Figure]:
    """On the stand-in, whose link can be limited. Each of two ranks sends the 64 MiB once."""
    setup, megabits = Setup("timed", 1, steps=2, device="cpu", ranks=2, warm_up=5), 400
    wire_ms = (64 << 20) * 8 / megabits / 1000
    free = statistics.median(measure(setup, _CONTENDERS[0]).ms)
    with mock.patch.dict(os.environ, PACELINE_STAND_IN_LINK=str(megabits)):
        limited = statistics.median(measure(setup, _CONTENDERS[0]).ms)
    figure = report.Figure(
        f"Step with a backward pass of 1.6 s, and {wire_ms:.0f} ms on the link",
        f"{limited:.0f} ms",
        f"No limit: {free:.0f} ms",
        f"{1 - (limited - free) / wire_ms:.0%} hidden",
    )
    return [figure]


def idle_times() -> list[report.Figure]:
    """On the stand-in, where two ranks queue 54 ms of timed kernels for each micro-batch."""
    figures = []
    for each, form in itertools.product((1, 4), ("batches", "steps")):
        flags = (*flags_of(2, 1), "--set", f"spec.microBatches={2 * each}")
        with scratch() as folder:
            with python_job(flags, "bench.timed_trainer", form, folder / "result") as run:
                run.patience = _PATIENCE_SECONDS
                run.finish()
            ms = json.loads((folder / "result").read_text())
        name = f"job.{form}, 2 ranks with {each} of {2 * each} micro-batches each"
        idle = f"Queue empty for {ms['idle']:.1f} ms"
        figures.append(report.Figure(name, f"{ms['step']:.1f} ms", "", idle))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the lines that match it")
    parser.add_argument("--samples", type=int, help="in each GPU's micro-batch")
    parser.add_argument(
        "--stand-in", action="store_true", help="with no GPU; adds `overlap`, `idle`"
    )
    options = parser.parse_args()
    if options.stand_in:
        os.environ["PACELINE_DEVICE_LIBRARY"] = str(LIBRARY.with_name("libpaceline_stand_in.so"))
        setups = [Setup(each.workload, 2, 3, "cpu", ranks=2, warm_up=1) for each in _SETUPS]
        devices = "No GPU"
    elif count := torch.cuda.device_count():
        setups = [
            dataclasses.replace(each, ranks=count, samples=options.samples or each.samples)
            for each in _SETUPS
        ]
        devices = f"{count} x {torch.cuda.get_device_name()}, CUDA {torch.version.cuda}"
    else:
        sys.exit("PyTorch sees no GPU. With --stand-in, this shows only that the benchmark works.")

    hardware = report.hardware()
    figures = [figure for setup in setups for figure in compare(setup, options.pattern)]
    if re.search(options.pattern, "pauses"):
        figures += [*checkpoint_pause(setups[1]), *fault_pauses(setups[0])]
    if options.stand_in and re.search(options.pattern, "overlap"):
        figures += hidden_share()
    if options.stand_in and re.search(options.pattern, "idle"):
        figures += idle_times()
    print(f"{devices}, PyTorch {torch.__version__}; {hardware}", end="\n\n")
    print(report.table(figures), _STAND_IN_NOTES if options.stand_in else _NOTES, sep="\n\n")


if __name__ == "__main__":
    main()
