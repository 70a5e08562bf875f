"""Programs that are functions of this folder, and what a test asks of their jobs."""

import os
import subprocess
import sys
from pathlib import Path

from e2e.harness.program import ROOT
from e2e.harness.waiting import PATIENCE_SECONDS, wait_for

# Most programs are over sooner than PyTorch is imported, and a third of that would go to searching
# its modules for garbage. It imports its compiler with the first optimizer.
_CALL = """\
import gc, os, sys
sys.path.insert(0, {root!r})
os.chdir({folder!r})
gc.disable()
from {function.__module__} import {function.__name__}
if "torch" in sys.modules:
    import torch._dynamo
gc.freeze()
gc.enable()
{function.__name__}(**{arguments!r})
"""


def command(function, folder, **arguments):
    """Imports the function's module in a new process, and calls it in `folder`."""
    call = _CALL.format(root=str(ROOT), folder=str(folder), function=function, arguments=arguments)
    return [sys.executable, "-c", call]


def alone(command):
    return subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
    )


def is_first(name):
    """In a program: true for one caller, of all processes that the test's jobs ever have."""
    try:
        os.close(os.open(name, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True


def meet(trainers, place="start"):
    """In a program: waits for the others, or the quickest might take every step."""
    Path(f"met-{place}-{os.getpid()}").touch()
    wait_for(lambda: len(list(Path().glob(f"met-{place}-*"))) >= trainers, "the other trainers")


def publish(name, text):
    """In a program: writes a file that is never seen half written."""
    draft = Path(f"draft-{os.getpid()}")
    draft.write_text(text)
    draft.rename(name)
