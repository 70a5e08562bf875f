"""Starting a job or a peer, and reading times from a ledger."""

import contextlib
import functools
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from e2e.harness import jobs
from e2e.harness.by_hand import ByHand
from e2e.harness.job import Job
from e2e.harness.namespaces import Network
from e2e.harness.process import Json
from e2e.harness.program import LIBRARY, ROOT
from e2e.harness.run import Run

COMPUTE_MS = 50
WARM_UP_STEPS = 10
# For a peer that listens on every interface.
LOOPBACK_ONLY = (
    *("unshare", "--map-root-user", "--net"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
)


@dataclass(frozen=True)
class Effort:
    # Flags change these three, and QUICK is still equal to itself afterwards.
    rounds: int = field(default=3, compare=False)  # Of each workload, and of each costly fault.
    tensorflow: bool = field(default=True, compare=False)
    torchft: bool = field(default=True, compare=False)

    dense_steps: int = 40
    share_of_steps: float = 1  # Of each workload that has peers.
    kills: int = 10
    calm_seconds: float = 15  # For the rate of a job that is left alone.
    kill_every_seconds: float = 15
    busy_seconds: float = 30  # Beside processes that take all the cores.
    training_seconds: float = 25  # Of each mode, on real data.
    jobs: int = 500
    idle_seconds: float = 70  # Longer than a watch, so that each is taken up again.


QUICK = Effort(
    rounds=1,
    dense_steps=10,
    share_of_steps=0.25,
    kills=2,
    calm_seconds=2,
    kill_every_seconds=4,
    busy_seconds=3,
    training_seconds=3,
    jobs=20,
    idle_seconds=3,
)


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """On the project's disk, because the usual temporary directory may be memory."""
    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / "build") as folder:
        yield Path(folder)


def _endless(spec: Json) -> Json:
    length = {"steps": jobs.ENDLESS} if "model" in spec else {}  # A program sets its own.
    return spec | length | {"checkpoint": {"everySteps": jobs.ENDLESS}}


def _warm_up(job: Job, spec: Json) -> None:
    job.poll_interval = 0.1  # We share the job's cores.
    job.wait_for_step(1)
    job.wait_for(lambda: job.status()["workers"] == spec["workers"]["replicas"], "the workers")
    job.wait_for_step(job.out.step() + WARM_UP_STEPS)


@contextlib.contextmanager
def steady(spec: Json, wrapper: Sequence[str] = ()) -> Iterator[Run]:
    """A job that is warm, takes no checkpoint by itself, and runs until the block ends."""
    with scratch() as folder, Run(_endless(spec), folder / "out", wrapper=wrapper) as run:
        _warm_up(run, spec)
        yield run


def limit(network: Network, megabits: int) -> None:
    """Keeps offloaded packets within the limiter's burst, since it would cut up any larger one.

    At 2 Gbit/s that cutting takes most of two cores, and the link falls a quarter short.
    """
    network.limit(megabits)
    for name in network.hosts:
        with network.inside(name):
            subprocess.run(["ip", "link", "set", "eth0", "gso_max_size", str(48 << 10)], check=True)


@contextlib.contextmanager
def on_hosts(spec: Json, homes: Mapping[str, str], megabits: int | None = None) -> Iterator[ByHand]:
    """A job with each role on the host that `homes` names, which is a network namespace."""
    mtu = 1500 if megabits else 65535  # Without a limit, as on the loopback that the peers get.
    with (
        scratch() as folder,
        contextlib.closing(Network(dict.fromkeys(homes.values()), mtu)) as network,
        network.inside("hub"),
        ByHand(spec, folder, hosts={n: network.hosts[home] for n, home in homes.items()}) as job,
    ):
        if megabits:
            limit(network, megabits)
        job.poll_interval = 0.1
        for name in job.names:
            with network.inside(homes[name]):
                job.start(name)
        yield job


def over_links(spec: Json, megabits: int) -> contextlib.AbstractContextManager[ByHand]:
    """Each role has a host of its own, behind a link of that rate."""
    return on_hosts(spec, {name: name for name in ByHand.names_of(spec)}, megabits)


def in_pairs(spec: Json) -> contextlib.AbstractContextManager[ByHand]:
    """Each host has a worker and a server, which share memory. Only between hosts is there TCP."""
    homes = {name: f"host-{name.split('-')[1]}" for name in ByHand.names_of(spec)}
    return on_hosts(_endless(spec) | {"encryption": "none"}, homes)  # The peers have none.


@contextlib.contextmanager
def steady_over_links(spec: Json, megabits: int) -> Iterator[ByHand]:
    with over_links(_endless(spec), megabits) as job:
        job.wait_for_step(1)
        job.wait_for_trainers(range(spec["workers"]["replicas"]))
        _warm_up(job, spec)
        yield job


@functools.cache
def frameworks_python(option: str = "--frameworks") -> str:
    """One with that option's packages. The first call installs them, over the network."""
    command = [f"{ROOT}/scripts/python", option, "-c", "import sys; print(sys.executable)"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def python_command(module: str, *arguments: object, python: str = sys.executable) -> list[str]:
    """With this checkout's package."""
    checkout = ("env", f"PYTHONPATH={ROOT}:{ROOT / 'python'}", f"PACELINE_LIBRARY={LIBRARY}")
    return [*checkout, python, "-m", module, *map(str, arguments)]


@contextlib.contextmanager
def python_job(flags: Sequence[object], module: str, *arguments: object) -> Iterator[Run]:
    command = (*flags, "--", *python_command(module, *arguments))
    with scratch() as folder, Run(None, folder / "out", *command) as run:
        run.poll_interval = 0.1  # We share the job's cores.
        yield run


def flags_for(workers: int, fields: Mapping[str, object]) -> list[str]:
    return [f"--workers={workers}", *(f"--set=spec.{key}={value}" for key, value in fields.items())]


def next_times(job: Job, steps: int) -> list[float]:
    """Of the last commit so far, and of that many more."""
    first = job.out.step()
    job.wait_for_step(first + steps)
    return [line["time"] for line in job.out.ledger()[first - 1 : first + steps]]


def median_step_ms(job: Job, steps: int) -> float:
    return statistics.median(gaps_ms(next_times(job, steps)))


def peer(module: str, *arguments: object, python: Sequence[str] = (sys.executable,)) -> Json:
    command = [*python, "-m", f"bench.peers.{module}", *map(str, arguments)]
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
