"""A program of the host that runs beside a cluster."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from e2e.harness.waiting import PATIENCE_SECONDS, wait_for


class HostProgram:
    """Is killed at the end of its `with`, or else when the thread that started it ends."""

    def __init__(
        self, wrapper: Sequence[str], argv: Sequence[str], output: IO[Any] | int | None, state: Path
    ) -> None:
        self._process = subprocess.Popen(
            [*wrapper, *argv], stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        self.pid = self._process.pid
        wait_for(lambda: self._is_unwrapped(len(argv), state), f"{argv[0]} to start")

    def _is_unwrapped(self, words: int, state: Path) -> bool:
        """Each wrapper becomes the next. All of them name the cluster's state directory."""
        if self.poll() is not None:
            return True
        line = Path(f"/proc/{self.pid}/cmdline").read_bytes().split(b"\0")[:-1]
        return bool(line) and not any(bytes(state) in word for word in line[:-words])

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def poll(self) -> int | None:
        return self._process.poll()

    def wait(self, timeout: float = PATIENCE_SECONDS) -> int:
        """Returns the exit status, or the negated number of the signal that ended it."""
        return self._process.wait(timeout)

    def __enter__(self) -> "HostProgram":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
