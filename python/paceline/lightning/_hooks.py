"""Calling a script's hooks, and finding out whether they need a batch to be loaded."""

import dis
import functools
import inspect
from collections.abc import Callable
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch.trainer import call

_PLACES = {"start": {"batch": 0}, "end": {"outputs": 0, "batch": 1}}


def call_hooks(trainer: pl.Trainer, name: str, *arguments: Any) -> Any:
    """The callbacks', and then the module's, whose result it returns."""
    call._call_callback_hooks(trainer, name, *arguments)
    return call._call_lightning_module_hook(trainer, name, *arguments)


def on_device(trainer: pl.Trainer, batch: Any, loader: int = 0) -> Any:
    batch = trainer.precision_plugin.convert_input(batch)
    batch = trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=loader)
    return call._call_strategy_hook(trainer, "batch_to_device", batch, dataloader_idx=loader)


def is_read(trainer: pl.Trainer, hook: str, argument: str) -> bool:
    """Whether any `on_..._batch_start` or `_end` of the script's reads that argument."""
    place = _PLACES[hook.rpartition("_")[2]][argument]
    # Before it come `self` and, in a callback, the Trainer and the module.
    homes = [(trainer.lightning_module, 1), *((each, 3) for each in trainer.callbacks)]
    return any(_reads(getattr(type(home), hook), first + place) for home, first in homes)


@functools.cache
def _reads(function: Callable[..., Any], place: int) -> bool:
    if function.__module__.startswith("lightning.pytorch.callbacks.progress"):
        return False  # They count batches.
    code = inspect.unwrap(function).__code__
    # An argument without a name of its own is in *args.
    name = code.co_varnames[place if place < code.co_argcount else code.co_argcount]
    operands = (each.argval for each in dis.get_instructions(code) if "LOAD_FAST" in each.opname)
    is_loaded = any(name in (each if isinstance(each, tuple) else [each]) for each in operands)
    return is_loaded or name in code.co_cellvars
