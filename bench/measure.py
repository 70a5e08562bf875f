"""Starting a job or a peer, and reading times from a ledger."""

import contextlib
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from e2e.harness import jobs
from e2e.harness.process import Json
from e2e.harness.program import ROOT
from e2e.harness.run import Run

COMPUTE_MS = 50
WARM_UP_STEPS = 10


@dataclass(frozen=True)
class Effort:
    rounds: int = 3  # Of the dense workload, and of each costly fault.
    dense_steps: int = 40
    kills: int = 10
    calm_seconds: float = 15  # For the rate of a job that is left alone.
    kill_every_seconds: float = 15
    jobs: int = 500
    idle_seconds: float = 70  # Longer than a watch, so that each is taken up again.


QUICK = Effort(
    rounds=1, dense_steps=10, kills=2, calm_seconds=2, kill_every_seconds=4, jobs=20, idle_seconds=3
)


@contextlib.contextmanager
def steady(spec: Json) -> Iterator[Run]:
    """A job that is warm, takes no checkpoint by itself, and runs until the block ends."""
    spec = spec | {"steps": jobs.ENDLESS, "checkpoint": {"everySteps": jobs.ENDLESS}}
    # On the project's disk, because the usual temporary directory may be memory.
    (ROOT / "build").mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / "build") as folder,
        Run(spec, Path(folder) / "out") as run,
    ):
        run.poll_interval = 0.1  # We share the job's cores.
        run.wait_for_step(1)
        run.wait_for(lambda: run.status()["workers"] == spec["workers"]["replicas"], "the workers")
        run.wait_for_step(run.out.step() + WARM_UP_STEPS)
        yield run


def peer(module: str, *arguments: object) -> Json:
    command = [sys.executable, "-m", f"bench.peers.{module}", *map(str, arguments)]
    printed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    result: Json = json.loads(printed.splitlines()[-1])
    return result


def commits(run: Run, begin: float, end: float) -> list[float]:
    """Waits for `end`. Returns the times of the commits between, and of one on either side."""
    time.sleep(max(0, end - time.time()))

    def times() -> list[float] | None:
        found = [line["time"] for line in run.out.ledger()]
        return found if found and found[-1] > end else None

    found = run.wait_for(times, "a step")
    first = sum(moment <= begin for moment in found) - 1
    return found[max(first, 0) : sum(moment <= end for moment in found) + 1]


def next_commits(run: Run, seconds: float) -> list[float]:
    now = time.time()
    return commits(run, now, now + seconds)


def gaps_ms(times: list[float]) -> list[float]:
    return [1000 * (later - earlier) for earlier, later in itertools.pairwise(times)]


def rate(times: list[float]) -> float:
    """Steps a second."""
    return (len(times) - 1) / (times[-1] - times[0])
