"""The program under test."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from e2e.harness.waiting import PATIENCE_SECONDS

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("PACELINE_BIN", ROOT / "build/bin/paceline")).absolute()
LIBRARY = PROGRAM.parents[1] / "lib/libpaceline.so"

SUCCEEDED, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def _command(arguments: Sequence[object], wrapper: Sequence[str] = ()) -> list[str]:
    # Even if we are killed, nothing that we started goes on.
    return ["setpriv", "--pdeathsig=KILL", *wrapper, str(PROGRAM), *map(str, arguments)]


def paceline(
    *arguments: object, status: int = SUCCEEDED, timeout: float = PATIENCE_SECONDS
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, which must be `status`."""
    done = subprocess.run(
        _command(arguments), capture_output=True, text=True, timeout=timeout, check=False
    )
    assert done.returncode == status, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def start(
    *arguments: object, output: IO[bytes] | int, wrapper: Sequence[str] = ()
) -> subprocess.Popen[bytes]:
    """Starts a command as a shell would, in a process group of its own."""
    return subprocess.Popen(
        _command(arguments, wrapper),
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        process_group=0,
    )
