"""Which device a model is on, and what the job makes of that."""

import json
from collections.abc import Sequence

import torch
from torch import nn

from paceline._core import cuda
from paceline._core.errors import UsageError
from paceline._core.mode import Mode, has_first_rules
from paceline._core.trainer import LaunchedTrainer
from paceline._torch.inventory import Entry

HOST = torch.device("cpu")


def device_of(entries: Sequence[Entry]) -> torch.device:
    """A table may stay on the host whatever the rest does, since only its rows are needed."""
    placed = [
        entry
        for entry in entries
        if (entry.homes or isinstance(entry.tensor, nn.Parameter))
        and not (entry.table and entry.tensor.is_cpu)
    ]
    for entry in placed:
        if entry.tensor.device != placed[0].tensor.device:
            raise UsageError(
                f"{placed[0].info.name} is on {placed[0].tensor.device} and {entry.info.name} is "
                f"on {entry.tensor.device}, but a trainer has one device. Move the whole model "
                "with model.cuda(); only a table may stay on the CPU"
            )
    return placed[0].tensor.device if placed else HOST


def is_on_host(device: torch.device) -> bool:
    return device.type == "cpu" and not cuda.has_stand_in()


def is_resident(trainer: LaunchedTrainer, has_tables: bool) -> bool:
    """For a model on a GPU: whether its gradients are summed there."""
    is_shared = json.loads(trainer.job.spec).get("gpu", {}).get("shared")
    is_sync = Mode.of(trainer.job.spec).name == "sync"
    return is_sync and not is_shared and not trainer.is_all_on_servers(has_tables)


def must_be_deterministic(trainer: LaunchedTrainer, device: torch.device) -> bool:
    """A job under the first rules keeps the kernels that it began with, unless it is told."""
    spec = trainer.job.spec
    wanted = json.loads(spec).get("gpu", {}).get("deterministic", not has_first_rules(spec))
    return bool(wanted) and not is_on_host(device)
