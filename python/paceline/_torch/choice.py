"""Which exchange a launched trainer needs."""

import json
from collections.abc import Sequence

import torch
from torch import nn

from paceline._core import cuda
from paceline._core.mode import Mode
from paceline._core.trainer import LaunchedTrainer
from paceline._torch.exchange import Clipping, Exchange
from paceline._torch.groups import Groups
from paceline._torch.inventory import Entry
from paceline._torch.on_device import Mirrored, Resident
from paceline._torch.on_host import OnHost
from paceline._torch.optimizers import JobOptimizer


def choose_exchange(
    trainer: LaunchedTrainer,
    model: nn.Module,
    entries: list[Entry],
    optimizers: Sequence[JobOptimizer],
    clipping: Clipping,
    device: torch.device,
) -> Exchange:
    if device.type == "cpu" and not cuda.has_stand_in():
        return OnHost(trainer, entries, Groups(optimizers, entries, resident=False), clipping)

    mode, gpu = Mode.of(trainer.job.spec), json.loads(trainer.job.spec).get("gpu", {})
    on_servers = trainer.is_all_on_servers(any(entry.table for entry in entries))
    resident = mode.name == "sync" and not on_servers and not gpu.get("shared")
    groups = Groups(optimizers, entries, resident=resident)
    exchange = (Resident if groups.resident else Mirrored)(
        trainer, entries, groups, clipping, device
    )
    cuda.hold_rnn_weights(model.modules())
    promises_bits = not mode.asynchronous and gpu.get("reduction") != "REDUCTION_NCCL"
    if promises_bits and not cuda.is_deterministic():
        trainer.warn(
            "PyTorch may choose GPU kernels whose bits differ from run to run. For the same "
            "weights whatever dies, call torch.use_deterministic_algorithms(True) and leave "
            "torch.backends.cudnn.benchmark off"
        )
    return exchange
