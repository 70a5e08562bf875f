"""Child processes that compute on one thread, talk on loopback, and never outlive their parent."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

_ROOT = Path(__file__).resolve().parents[2]
_PR_SET_PDEATHSIG = 1
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


def die_with_parent() -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL)) != 0:
        raise OSError(ctypes.get_errno(), "cannot tie this process to its parent")


@contextlib.contextmanager
def python_module(
    module: str, *arguments: str, log: IO[str] | None = None, **environment: str
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `python -m module` until the block ends. The caller must have no other threads."""
    child = subprocess.Popen(
        [sys.executable, "-m", module, *arguments],
        cwd=_ROOT,
        env=os.environ | _ENVIRONMENT | environment,
        stdout=log,
        stderr=log,
        preexec_fn=die_with_parent,  # noqa: PLW1509 - safe without threads
    )
    try:
        yield child
    finally:
        child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(10)
        child.kill()
        child.wait()
