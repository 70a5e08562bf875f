"""How a launched trainer whose script has one loop works with its job."""

import torch

from paceline._core import cuda
from paceline._core.trainer import LaunchedTrainer
from paceline._torch.devices import device_of, is_on_host, is_resident
from paceline._torch.exchange import Exchange
from paceline._torch.groups import Groups
from paceline._torch.inventory import Entry
from paceline._torch.on_device import Mirrored, Resident
from paceline._torch.on_host import OnHost
from paceline._torch.parts import Parts


def needs_replicas(parts: Parts, entries: list[Entry]) -> bool:
    """Whether the job is to share out optimizers that trainers run, which only replicas can do.

    The two ways store their state differently, so a job keeps the one that it began with.
    """
    trainer, has_tables = parts.launched, any(entry.table for entry in entries)
    if trainer is None or parts.scaler:
        return False
    on_gpus = not is_on_host(device_of(entries)) and is_resident(trainer, has_tables)
    if not any((each.is_own or on_gpus) and each.is_divisible() for each in parts.optimizers):
        return False
    if trainer.job.declared:
        return bool(trainer.job.replicated)
    may_share_out = not parts.has_first_rules and not trainer.is_all_on_servers(has_tables)
    return may_share_out and trainer.states_copies()


def choose_exchange(
    trainer: LaunchedTrainer, parts: Parts, entries: list[Entry], device: torch.device
) -> Exchange:
    if is_on_host(device):
        return OnHost(trainer, parts, entries, Groups(parts.optimizers, entries, resident=False))

    resident = is_resident(trainer, any(entry.table for entry in entries))
    groups = Groups(parts.optimizers, entries, resident=resident)
    exchange = (Resident if groups.resident else Mirrored)(trainer, parts, entries, groups, device)
    cuda.hold_rnn_weights(parts.model.modules())
    return exchange
