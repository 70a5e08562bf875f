"""A job under torchrun's elastic agent, while its workers are killed.

The clock starts at the first finished step. Prints {"stepsPerSecond", "kills", "recoverySeconds"},
the last being the median time from a kill to the next finished step, or null without kills.
"""

import argparse
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bench.peers.processes import python_module

PATIENCE_SECONDS = 120  # For a start or a recovery.


class Step(NamedTuple):
    number: int
    time: float  # On the monotonic clock, which processes share.
    restart: int
    pid: int  # Of the worker that recorded it.


class StalledError(Exception):
    pass


@dataclass
class Job:
    agent: subprocess.Popen[bytes]
    ledger: Path

    def steps(self) -> list[Step]:
        whole_lines = self.ledger.read_text().split("\n")[:-1]
        return [Step(*json.loads(line)) for line in whole_lines]

    def first_step(self, wanted: Callable[[Step], bool]) -> Step:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (step := next(filter(wanted, self.steps()), None)):
            if self.agent.poll() is not None:
                raise StalledError(f"torchrun exited with status {self.agent.returncode}")
            if time.monotonic() > deadline:
                raise StalledError(f"no step finished in {PATIENCE_SECONDS} s")
            time.sleep(0.1)
        return step

    def run_until(self, moment: float) -> Step:
        """Returns the first step from then on, which shows that the job is alive."""
        time.sleep(max(0, moment - time.monotonic()))
        return self.first_step(lambda step: step.time >= moment)

    def kill_worker(self) -> float:
        """Returns the seconds until the next finished step."""
        latest = self.steps()[-1]
        killed = time.monotonic()
        os.kill(latest.pid, signal.SIGKILL)
        return self.first_step(lambda step: step.restart > latest.restart).time - killed


def measure(job: Job, duration: float, kill_every: float) -> dict[str, float | None]:
    first = job.first_step(lambda _: True)
    end = first.time + duration
    recoveries = []
    due = first.time + kill_every / 2  # So that n periods hold n kills.
    while max(due, time.monotonic()) < end:
        job.run_until(due)
        recoveries.append(job.kill_worker())
        due = first.time + (len(recoveries) + 0.5) * kill_every
    job.run_until(end)
    reached = max(step.number for step in job.steps() if step.time <= end)
    return {
        "stepsPerSecond": (reached - first.number) / duration,
        "kills": len(recoveries),
        "recoverySeconds": statistics.median(recoveries) if recoveries else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--duration", type=float, default=60, metavar="SECONDS")
    parser.add_argument(
        "--kill-every", type=float, default=math.inf, metavar="SECONDS", help="default: never"
    )
    parser.add_argument("--compute-ms", type=float, default=50)
    options = parser.parse_args()
    if min(options.workers, options.duration, options.kill_every, options.compute_ms) <= 0:
        parser.error("every option must be positive")

    with tempfile.TemporaryDirectory() as name, (Path(name) / "log").open("w") as log:
        folder = Path(name)
        (folder / "ledger").touch()
        # The stores are files, because PyTorch's TCP store listens on every interface.
        with python_module(
            "torch.distributed.run",
            "--nnodes=1",
            f"--nproc-per-node={options.workers}",
            "--max-restarts=10000",
            "--rdzv-backend=c10d",
            "--rdzv-conf=store_type=file",
            f"--rdzv-endpoint={folder}/rendezvous",
            "--local-addr=127.0.0.1",
            f"--log-dir={folder}",
            "--module",
            "bench.peers.torchrun_worker",
            str(folder),
            str(options.compute_ms),
            str(math.ceil(options.duration) + 2 * PATIENCE_SECONDS),
            log=log,
            TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1",
        ) as agent:
            try:
                result = measure(
                    Job(agent, folder / "ledger"), options.duration, options.kill_every
                )
            except StalledError as error:
                sys.exit(f"{(folder / 'log').read_text()[-4000:]}\n{error}")
    print(json.dumps(result))


if __name__ == "__main__":
    main()
