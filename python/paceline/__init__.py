"""Train a PyTorch program on many machines that fail, to the same weights bit for bit.

    job = paceline.distribute(model, optimizer)
    for x, y in job.batches(dataset, batch_size=256, epochs=5, shuffle=True):
        ...  # The body that you had.

`paceline.arrays` does the same for other frameworks, through NumPy.
"""

import importlib
from typing import TYPE_CHECKING

from paceline._core import launch
from paceline._core.errors import UsageError

if TYPE_CHECKING:
    from paceline import arrays
    from paceline._torch.job import Job, distribute

__all__ = ["Job", "UsageError", "arrays", "distribute"]

launch.join()


def __getattr__(name: str) -> object:
    """PyTorch is imported only by programs that use it."""
    if name == "arrays":
        return importlib.import_module("paceline.arrays")
    if name not in ("Job", "distribute"):
        raise AttributeError(f"module 'paceline' has no attribute {name!r}")
    from paceline._torch import job

    return getattr(job, name)
