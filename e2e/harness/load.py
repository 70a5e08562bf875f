"""A busy machine, and a process that is alive but does not get on."""

import contextlib
import ctypes
import os
import subprocess
import sys
from collections.abc import Iterator

from e2e.harness.process import Process

_PTRACE_DETACH, _PTRACE_SEIZE, _PTRACE_INTERRUPT = 17, 0x4206, 0x4207
_WAIT_FOR_THREADS = 0x40000000

# It ends with its parent, however that ends.
_SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**6))"


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-I", "-S", "-c", _SPIN]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


@contextlib.contextmanager
def held_thread(process: Process, name: str | None = None) -> Iterator[None]:
    """Stops one thread, as a debugger would: the one of that name, or else the event loop's."""
    thread = process.pid if name is None else process.thread(name)
    libc = ctypes.CDLL(None, use_errno=True)

    def trace(request: int) -> bool:
        return bool(libc.ptrace(request, thread, None, None) == 0)

    assert trace(_PTRACE_SEIZE) and trace(_PTRACE_INTERRUPT), os.strerror(ctypes.get_errno())
    os.waitpid(thread, _WAIT_FOR_THREADS)
    try:
        yield
    finally:
        # If it has been killed meanwhile, its parent learns of that only after its tracer.
        if not trace(_PTRACE_DETACH):
            with contextlib.suppress(ChildProcessError):
                os.waitpid(thread, _WAIT_FOR_THREADS)
