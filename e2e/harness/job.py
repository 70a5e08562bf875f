"""What a running job offers, whoever started its processes."""

import abc
import signal
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self, TypeVar

from e2e.harness.output import Output
from e2e.harness.process import Json, Process, Role
from e2e.harness.waiting import PATIENCE_SECONDS, wait_for

T = TypeVar("T")

_LOG_TAIL_LINES = 40


class Job(abc.ABC):
    """A context manager: at its end, every process that the job was seen to have is gone."""

    def __init__(self, out: Path) -> None:
        self.out = Output(out)
        self.patience = PATIENCE_SECONDS
        self.poll_interval = 0.01
        self._seen: dict[Process, None] = {}  # Ordered, so that a parent dies before it restarts.
        self._last_fault = 0.0

    @abc.abstractmethod
    def roles(self) -> dict[str, Role]:
        """The living ones, by names such as coordinator-0 and ps-1."""

    @abc.abstractmethod
    def logs(self) -> Iterable[Path]: ...

    @abc.abstractmethod
    def wait(self) -> int:
        """Returns the job's exit status."""

    @abc.abstractmethod
    def _check_running(self) -> None:
        """Raises if nothing more can happen."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill_everything()

    def __getitem__(self, name: str) -> Role:
        return self.wait_for(lambda: self.roles().get(name), f"{name} to start")

    def status(self, name: str = "coordinator-0") -> Json:
        def ask() -> Json:
            return self[name].status()  # Each time anew, since it may be replaced meanwhile.

        return self.wait_for(ask, f"the status of {name}")

    def wait_for(self, condition: Callable[[], T | None], what: str) -> T:
        def unless_over() -> T | None:
            if value := condition():
                return value
            self._check_running()
            return None

        return wait_for(unless_over, what, timeout=self.patience, interval=self.poll_interval)

    def wait_for_step(self, step: int) -> None:
        self.wait_for(lambda: self.out.step() >= step, f"step {step}")

    def advance(self, steps: int, name: str = "ps-0") -> None:
        """Asks a member, since the ledger stands still while the coordinator is away."""
        goal = self.status(name)["step"] + steps
        self.wait_for(lambda: self.status(name)["step"] >= goal, f"step {goal} on {name}")

    def wait_for_trainers(self, trainers: Iterable[int], since: float = 0) -> None:
        wanted = set(trainers)
        self.wait_for(lambda: wanted <= self.out.trainers(since), f"work from trainers {wanted}")

    def wait_for_stall(self, words: str, name: str = "coordinator-0") -> str:
        """Returns the reason for waiting, once it has these words."""

        def reason() -> str | None:
            waiting: str = self.status(name)["waiting"]
            return waiting if words in waiting else None

        return self.wait_for(reason, f"{name} to say that it waits for '{words}'")

    def wait_for_replacement(self, old: Role) -> Role:
        self.wait_for(lambda: self[old.name].process != old.process, f"another {old.name}")
        return self[old.name]

    def signal(self, name: str, number: signal.Signals) -> Role:
        role = self[name]
        self.processes()  # Its children may be about to lose their parent.
        role.process.signal(number)
        self.note_fault()
        return role

    def note_fault(self) -> None:
        self._last_fault = time.time()

    def finish(self) -> str:
        """Waits for success, and returns the model's digest. Faults must have come in time."""
        status = self.wait()
        assert status == 0, f"the job's exit status is {status}"
        digest = self.out.check_success()
        assert self.out.ledger()[-1]["time"] > self._last_fault, "a fault came after the last step"
        return digest

    def processes(self) -> list[Process]:
        """Every living process of the job, including those that it does not know of."""
        for process in list(self._seen):
            self._seen.update(dict.fromkeys(process.family()))
        self._seen = {process: None for process in self._seen if process.alive}
        return list(self._seen)

    def kill_everything(self) -> None:
        while processes := self.processes():
            for process in processes:
                process.kill_if_alive()

    def describe(self) -> str:
        """The ends of its logs."""
        tails = {log: log.read_text(errors="replace").splitlines() for log in self.logs()}
        return "\n".join(
            "\n".join([f"---- {log}", *lines[-_LOG_TAIL_LINES:]]) for log, lines in tails.items()
        )

    def _watch(self, process: Process) -> Process:
        self._seen[process] = None
        return process
