"""A job of torchft's replicas, which are killed in turn, and started again at once.

The job is first left alone, from when all replicas count. Prints the fields of `Outcome`.
torchft's manager listens on every interface, and cannot be told otherwise. So this runs only in a
network namespace that has nothing but loopback.
"""

import argparse
import collections
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, NamedTuple

from bench.peers.kills import SAMPLES_A_BATCH, Outcome, Rates, kill_times
from bench.peers.processes import python_module

PATIENCE_SECONDS = 120  # For a start or a recovery.


@dataclass(frozen=True)
class Settings:
    """Each timeout is about one step. By default they are from 5 s to a minute."""

    heartbeat_ms: int = 15
    heartbeat_timeout_ms: int = 60
    join_timeout_ms: int = 60
    quorum_tick_ms: int = 10
    group_timeout_ms: int = 60  # A survivor that is not next to the dead in the ring waits so long.
    async_quorum: bool = True  # Without it, steps are slower, but a newcomer's first batch counts.


class Draw(NamedTuple):
    time: float  # On the monotonic clock, which processes share.
    replica: int
    batch: int  # From 1, in that replica's share of the data.


class Commit(NamedTuple):
    time: float
    step: int
    batches: list[int]  # By replica, with 0 for one that did not count.


class StalledError(Exception):
    pass


class Job(contextlib.ExitStack):
    def __init__(self, options: argparse.Namespace, folder: Path, log: IO[str]) -> None:
        super().__init__()
        self._options, self._folder, self._log = options, folder, log
        self._replicas: dict[int, subprocess.Popen[bytes]] = {}
        for name in ("draws", "commits"):
            (folder / name).touch()

    def start_lighthouse(self) -> None:
        self._start()

    def start_replica(self, replica: int) -> None:
        """Kills any earlier one of that number."""
        if earlier := self._replicas.get(replica):
            earlier.kill()
            earlier.wait()
        self._replicas[replica] = self._start(replica, self._folder, self._options.compute_ms)

    def draws(self) -> list[Draw]:
        return [Draw(*json.loads(line)) for line in self._whole_lines("draws")]

    def commits(self) -> list[Commit]:
        """Each replica tells of each step. The last word on one is of those who went on from it."""
        told = (Commit(*json.loads(line)) for line in self._whole_lines("commits"))
        return sorted({commit.step: commit for commit in told}.values())

    def whole_step_after(self, moment: float) -> Commit:
        """Waits for one that counts a batch of every replica."""
        time.sleep(max(0, moment - time.monotonic()))
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            for commit in self.commits():
                if commit.time > moment and all(commit.batches):
                    return commit
            for replica, process in self._replicas.items():
                if process.poll() is not None:
                    raise StalledError(f"replica {replica} exited with status {process.returncode}")
            time.sleep(0.2)
        raise StalledError(f"no step had every replica in {PATIENCE_SECONDS} s")

    def _whole_lines(self, name: str) -> list[str]:
        return (self._folder / name).read_text().split("\n")[:-1]

    def _start(self, *own: object) -> subprocess.Popen[bytes]:
        arguments = (json.dumps(asdict(self._options.settings)), self._options.workers, *own)
        command = ("bench.peers.torchft_replica", *map(str, arguments))
        return self.enter_context(python_module(*command, log=self._log, RUST_LOG="ERROR"))


def measure(job: Job, options: argparse.Namespace) -> Outcome:
    job.start_lighthouse()
    for replica in range(options.workers):
        job.start_replica(replica)
    calm = job.whole_step_after(0).time + 1  # The first steps are slow.
    begin = calm + options.calm
    end = begin + options.kills * options.kill_every
    for kill, moment in enumerate(kill_times(begin, options.kills, options.kill_every)):
        time.sleep(max(0, moment - time.monotonic()))
        job.start_replica(kill % options.workers)
    job.whole_step_after(end + 1)  # By then, each batch that was drawn has had its chance.

    commits = job.commits()
    steps = [(each.time, SAMPLES_A_BATCH * sum(map(bool, each.batches))) for each in commits]
    counted = collections.Counter(pair for each in commits for pair in enumerate(each.batches))
    drawn = {(each.replica, each.batch) for each in job.draws() if begin <= each.time < end}
    lost = SAMPLES_A_BATCH * sum(abs(counted[batch] - 1) for batch in drawn)
    return Outcome(Rates.between(calm, begin, steps), Rates.between(begin, end, steps), lost)


def has_only_loopback() -> bool:
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    return [link["ifname"] for link in links if link] == ["lo"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--calm", type=float, default=15, metavar="SECONDS")
    parser.add_argument("--kills", type=int, default=3)
    parser.add_argument("--kill-every", type=float, default=15, metavar="SECONDS")
    parser.add_argument("--compute-ms", type=float, default=50)
    parser.add_argument(
        "--settings",
        type=lambda text: Settings(**json.loads(text)),
        default=Settings(),
        metavar="JSON",
        help=f"any of {json.dumps(asdict(Settings()))}",
    )
    options = parser.parse_args()
    if min(options.calm, options.kills, options.kill_every, options.compute_ms) <= 0:
        parser.error("every number must be positive")
    if options.workers < 3:
        parser.error("--workers must be at least 3, for the survivors to be a majority")
    if not has_only_loopback():
        parser.error("run this under `unshare --net`, with only lo up")

    with tempfile.TemporaryDirectory() as name, (Path(name) / "log").open("w") as log:
        try:
            with Job(options, Path(name), log) as job:
                outcome = measure(job, options)
        except StalledError as error:
            sys.exit(f"{Path(log.name).read_text()[-4000:]}\n{error}")
    print(json.dumps(outcome._asdict()))


if __name__ == "__main__":
    main()
