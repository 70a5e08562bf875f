"""Makes the checkout's package, over the library under test, the one that everybody imports."""

import os
import sys

import pytest

from e2e.harness.program import LIBRARY, ROOT

sys.path.insert(0, str(ROOT / "python"))


@pytest.fixture(scope="package", autouse=True)
def _package():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT / "python"), prepend=os.pathsep)
        patch.setenv("PACELINE_LIBRARY", str(LIBRARY))
        yield
