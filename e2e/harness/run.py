"""A job under `paceline run`."""

import contextlib
import json
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from e2e.harness import jobs, program
from e2e.harness.job import Job
from e2e.harness.process import Json, Process, Role
from e2e.harness.waiting import wait_for


class Run(Job):
    def __init__(
        self,
        job: Json | Path | None,
        out: Path,
        *arguments: object,
        scratch: Path | None = None,
        terminal: int | None = None,
        wrapper: Sequence[str] = (),
    ) -> None:
        """`job` is a spec or a file. The console is kept under `scratch`, or beside `out`."""
        super().__init__(out)
        folder = Path(tempfile.mkdtemp(prefix="launcher-", dir=scratch or out.parent))
        if isinstance(job, dict):
            job = jobs.write(job, folder / "job.yaml")
        self._console = folder / "console"
        with self._console.open("wb") as console:
            self._child = program.start(
                "run",
                *(("-f", job) if job else ()),
                *("--out", out, *arguments),
                output=console if terminal is None else terminal,
                wrapper=wrapper,
            )
        self.launcher = self._watch(Process.of(self._child.pid))

    def console(self) -> str:
        return self._console.read_text()

    def listed(self) -> list[Json]:
        listed: list[Json] = json.loads((self.out.path / "processes.json").read_text())
        return listed

    def roles(self) -> dict[str, Role]:
        try:
            listed, token = self.listed(), (self.out.path / "secret").read_text().strip()
        except FileNotFoundError:
            return {}
        roles = {}
        for entry in listed:
            name, process = f"{entry['role']}-{entry['index']}", Process.of(entry["pid"])
            # The file may be an earlier launcher's, whose pids are anybody's by now.
            if process.alive and process.descends_from(self.launcher):
                roles[name] = Role(name, self._watch(process), entry["http"], entry["grpc"], token)
        return roles

    def logs(self) -> list[Path]:
        return [self._console, *sorted(self.out.path.glob("logs/*"))]

    def wait(self) -> int:
        return self._child.wait(self.patience)

    def interrupt(self) -> int:
        """Returns the step of the checkpoint that the job leaves."""
        self.launcher.signal(signal.SIGTERM)
        assert self.wait() == program.INTERRUPTED
        return self.out.checkpoints()[-1]

    def keep_interrupting(self, timeout: float = 5) -> None:
        """As someone does who will not wait for the checkpoint."""

        def has_ended() -> bool:
            with contextlib.suppress(ProcessLookupError):
                self.launcher.signal(signal.SIGINT)
            return not self.launcher.alive

        wait_for(has_ended, "the launcher to end", timeout=timeout)

    def expect(self, status: int) -> str:
        """Waits for that exit status, and returns the console."""
        assert self.wait() == status, f"the exit status is {self.wait()}\n{self.console()}"
        return self.console()

    def kill_everything(self) -> None:
        super().kill_everything()
        self._child.wait()

    def _check_running(self) -> None:
        assert self._child.poll() is None, f"the launcher exited early\n{self.console()}"


def final_weights(run: Run) -> dict[str, NDArray[np.generic]]:
    """Waits for the job to succeed."""
    run.finish()
    return load_file(run.out.model)


def failure(run: Run, status: int = program.FAILED) -> str:
    """Waits for the job to fail, and returns why."""
    console = run.expect(status)
    result = run.out.result()
    assert result["state"] == "Failed"
    assert result["message"].splitlines()[-1] in console
    assert not run.out.model.exists()
    return str(result["message"])
