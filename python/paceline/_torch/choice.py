"""Which exchange a launched trainer needs."""

import torch

from paceline._core import cuda
from paceline._core.trainer import LaunchedTrainer
from paceline._torch.devices import is_on_host, is_resident, warn_of_gpu_kernels
from paceline._torch.exchange import Exchange
from paceline._torch.groups import Groups
from paceline._torch.inventory import Entry
from paceline._torch.on_device import Mirrored, Resident
from paceline._torch.on_host import OnHost
from paceline._torch.parts import Parts


def choose_exchange(
    trainer: LaunchedTrainer, parts: Parts, entries: list[Entry], device: torch.device
) -> Exchange:
    if is_on_host(device):
        return OnHost(trainer, parts, entries, Groups(parts.optimizers, entries, resident=False))

    resident = is_resident(trainer, any(entry.table for entry in entries))
    groups = Groups(parts.optimizers, entries, resident=resident)
    exchange = (Resident if groups.resident else Mirrored)(trainer, parts, entries, groups, device)
    cuda.hold_rnn_weights(parts.model.modules())
    warn_of_gpu_kernels(trainer)
    return exchange
