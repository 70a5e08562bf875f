"""A step of each library's Trainer as a job, beside the stock one under torchrun."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.measure import Effort, flags_for, frameworks_python, gaps_ms, python_command, scratch
from bench.report import Figure, Target, spread
from e2e.harness.run import Run

WORKERS, STEPS, TIMED_STEPS = 2, 50, 25
NAMES = {
    "transformers": "Hugging Face's Trainer",
    "lightning": "Lightning's Trainer",
    "manual": "Lightning's Trainer, manual optimization",
}


def step_ms(times: Path) -> float:
    return statistics.median(gaps_ms(json.loads(times.read_text())[-TIMED_STEPS - 1 :]))


def ours(kind: str, python: str) -> float:
    with scratch() as folder:
        command = python_command("bench.fits", kind, STEPS, folder / "times", python=python)
        with Run(None, folder / "out", *flags_for(WORKERS, {}), "--", *command) as run:
            run.patience, run.poll_interval = 300, 0.5
            run.finish()
        return step_ms(folder / "times")


def stock(kind: str, python: str) -> float:
    with scratch() as folder:
        torchrun = ("--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={WORKERS}")
        fit = ("-m", "bench.fits", kind, STEPS, folder / "times")
        command = python_command("torch.distributed.run", *torchrun, *fit, python=python)
        subprocess.run(["env", "GLOO_SOCKET_IFNAME=lo", *command], capture_output=True, check=True)
        return step_ms(folder / "times")


def measure(effort: Effort) -> Iterator[Figure]:
    python = frameworks_python("--integrations")
    for kind, name in NAMES.items():
        rounds = [(ours(kind, python), stock(kind, python)) for _ in range(effort.rounds)]
        own, peers = zip(*rounds, strict=True)
        ratio = statistics.median(peers) / statistics.median(own)
        yield Figure(
            f"{name}, {WORKERS} workers",
            spread(own, "ms"),
            f"torchrun: {spread(peers, 'ms')}",
            f"{ratio:.2f}",
            Target("no slower", ratio >= 1),
        )
