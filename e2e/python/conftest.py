"""Makes the checkout's package, over the library under test, the one that everybody imports."""

import atexit
import os
import sys

import pytest

from e2e.harness import scripted
from e2e.harness.program import LIBRARY, ROOT
from e2e.python import calls

sys.path.insert(0, str(ROOT / "python"))


@pytest.fixture(scope="package", autouse=True)
def _package():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT / "python"), prepend=os.pathsep)
        patch.setenv("PACELINE_LIBRARY", str(LIBRARY))
        yield


@pytest.fixture
def no_last_words():
    """For tests that train in pytest's own process, whose exit the package must leave alone."""
    from paceline._core import launch

    yield
    atexit.unregister(launch.fail_at_exit)


@pytest.fixture
def like_a_trainer(tmp_path, monkeypatch):
    """For a script that runs in pytest's own process: in the test's folder, on one thread."""
    import torch

    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def start(launch, tmp_path):
    """Starts a job whose trainers call a function in the test's directory: see `calls.command`."""

    def start(function, arguments=None, *, out="out", **fields):
        command = calls.command(function, tmp_path, **arguments or {})
        return launch(scripted.spec(command, **fields), out=out)

    return start
