"""Train a PyTorch program on many machines that fail, to the same weights bit for bit.

    job = paceline.distribute(model, optimizer)
    for step in job.steps(dataset, batch_size=256, epochs=5, shuffle=True):
        for x, y in step:
            loss_of(model(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()

`paceline.arrays` does the same for other frameworks, through NumPy.
"""

import importlib
from typing import TYPE_CHECKING

from paceline._core import launch
from paceline._core.errors import UsageError
from paceline._core.serving import ExportedTable, open_table

if TYPE_CHECKING:
    from paceline import arrays
    from paceline._torch.embedding import Embedding
    from paceline._torch.job import Job, distribute
    from paceline._torch.steps import Step
    from paceline._torch.streams.shards import Shards

__all__ = [
    "Embedding",
    "ExportedTable",
    "Job",
    "Shards",
    "Step",
    "UsageError",
    "arrays",
    "distribute",
    "open_table",
]

_NEED_TORCH = {
    "Embedding": "embedding",
    "Job": "job",
    "Shards": "streams.shards",
    "Step": "steps",
    "distribute": "job",
}

launch.join()


def __getattr__(name: str) -> object:
    """PyTorch is imported only by programs that use it."""
    if name == "arrays":
        return importlib.import_module("paceline.arrays")
    if name not in _NEED_TORCH:
        raise AttributeError(f"module 'paceline' has no attribute {name!r}")
    return getattr(importlib.import_module(f"paceline._torch.{_NEED_TORCH[name]}"), name)
