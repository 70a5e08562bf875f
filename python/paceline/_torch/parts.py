"""What a script has given to `distribute`."""

from dataclasses import dataclass

import torch
from torch import nn

from paceline._core.trainer import LaunchedTrainer
from paceline._torch.exchange import Clipping
from paceline._torch.optimizers import JobOptimizer
from paceline._torch.schedules import Schedules


@dataclass(frozen=True)
class Parts:
    launched: LaunchedTrainer | None
    # A job keeps the rules that it began under.
    has_first_rules: bool
    model: nn.Module
    optimizers: list[JobOptimizer]
    schedules: Schedules
    clipping: Clipping
    scaler: torch.amp.GradScaler | None
    shared_buffers: list[str]
    kept: dict[str, object]
