"""Jobs whose trainers run a function that is written beside the test's assertions."""

import inspect
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

from e2e.harness.process import Json
from e2e.harness.program import LIBRARY, ROOT

_PROGRAM = """\
import json, math, os, signal, sys, time
from pathlib import Path
sys.path.insert(0, {root!r})
from e2e.harness.trainer import Trainer
os.chdir({folder!r})

{source}
Trainer({library!r}).run({name}, {arguments!r})
"""


def command(script: Callable[..., None], folder: Path, **arguments: object) -> list[str]:
    """Runs `script(trainer, **arguments)` in `folder`, with the modules above and no closure."""
    path = folder / f"{script.__name__}.py"
    path.write_text(
        _PROGRAM.format(
            root=str(ROOT),
            folder=str(folder),
            source=textwrap.dedent(inspect.getsource(script)),
            library=str(LIBRARY),
            name=script.__name__,
            arguments=arguments,
        )
    )
    return [sys.executable, "-I", "-S", str(path)]


def spec(command: list[str], *, workers: int = 2, servers: int = 2, **fields: object) -> Json:
    return {
        "microBatches": 2,
        "workers": {"replicas": workers, "command": command},
        "parameterServers": {"replicas": servers},
    } | fields
