"""Every tensor of a model, and what the job is to do with it."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import torch
from torch import nn

from paceline._core import cuda, library
from paceline._core.errors import UsageError
from paceline._core.library import Kind, Merge
from paceline._core.trainer import TensorInfo
from paceline._torch.optimizers import JobOptimizer
from paceline._torch.sparsity import SparseWeights
from paceline._torch.tables import Table
from paceline._torch.thawing import script_may_thaw

TRAINABLE = ("float32", "bfloat16", "float16")
# Of torch.ao.quantization. The observers with moving averages are averaged, as BatchNorm is.
_RANGE_OBSERVERS = ("MinMaxObserver", "PerChannelMinMaxObserver")
_RANGE_ENDS = {"min_val": Merge.MIN, "max_val": Merge.MAX}


@dataclass
class Entry:
    tensor: torch.Tensor
    info: TensorInfo
    # Where a buffer is registered. A module may put another tensor there at any time.
    homes: list[tuple[nn.Module, str]] = field(default_factory=list)
    table: Table | None = None
    # Whether its optimizer expects sparse gradients.
    sparse: bool = False
    # Whether several optimizers have it, as for phases. Its group is that of the first.
    is_shared: bool = False
    # Whether it is a parameter that the script trains, or seems likely to later.
    may_train: bool = False

    def follow_second_rules(self) -> None:
        """Of `spec.scriptRules`."""
        for module, name in self.homes:
            if type(module).__name__ in _RANGE_OBSERVERS:
                self.info.merge = _RANGE_ENDS.get(name, Merge.MEAN)
        # torch.compile() wraps a module, and so puts a prefix before the names in it.
        names = (name.replace("_orig_mod.", "") for name in (self.info.name, *self.info.aliases))
        self.info.name, *aliases = dict.fromkeys(names)
        self.info.aliases = tuple(aliases)


def take_inventory(
    model: nn.Module, optimizers: Sequence[JobOptimizer], extra_buffers: dict[str, torch.Tensor]
) -> list[Entry]:
    """In the order of their kinds: trained parameters, constants, buffers, and tables."""
    entries: dict[int, Entry] = {}
    may_thaw = functools.cache(script_may_thaw)

    def add(name: str, tensor: torch.Tensor, kind: Kind) -> Entry:
        if id(tensor) not in entries:
            _check_storable(name, tensor)
            dtype = str(tensor.dtype).removeprefix("torch.")
            info = TensorInfo(name, tuple(tensor.shape), dtype, kind, hidden=True)
            info.frozen = not tensor.requires_grad
            can_thaw = isinstance(tensor, nn.Parameter) and dtype in TRAINABLE
            may_train = tensor.requires_grad or (can_thaw and may_thaw())
            entries[id(tensor)] = Entry(tensor, info, may_train=may_train)
        return entries[id(tensor)]

    for name, parameter in model.named_parameters():
        add(name, parameter, Kind.CONSTANT)
    for prefix, module in model.named_modules():
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
            add(f"{prefix}.{name}".lstrip("."), buffer, Kind.BUFFER).homes.append((module, name))
    for name, buffer in extra_buffers.items():
        add(name, buffer, Kind.BUFFER)

    for name, value in model.state_dict(keep_vars=True).items():
        if isinstance(value, torch.Tensor):
            info = add(name, value, Kind.CONSTANT).info
            if info.hidden:
                info.name, info.hidden = name, False
            else:
                info.aliases += (name,)

    sparse = SparseWeights(model)
    groups = ((each, group) for each in optimizers for group in each.optimizer.param_groups)
    for number, (optimizer, group) in enumerate(groups):
        for index, parameter in enumerate(group["params"]):
            entry = add(f"parameter {index} of group {number}", parameter, Kind.CONSTANT)
            if parameter.dtype != torch.float32 and not entry.may_train:
                continue  # No optimizer changes it while it is frozen.
            if _is_anothers(entry, optimizer, optimizers):
                entry.is_shared = True
                continue
            _train(entry.info, number)
            entry.sparse = sparse.stays_sparse(entry.info.name, parameter, optimizer, group)
            if entry.sparse and entry.info.dtype != "float32":
                raise UsageError(
                    f"{entry.info.name} is {entry.info.dtype}, but sparse gradients need float32"
                )
            if entry.sparse and not optimizer.is_own:
                entry.table = sparse.make_table(entry.info, parameter)
    for entry in entries.values():
        if entry.table is None:
            sparse.check_needs_no_table(entry.info.name, entry.tensor)

    _check_apart(list(entries.values()))
    return sorted(entries.values(), key=lambda entry: entry.info.kind)


def _check_storable(name: str, tensor: torch.Tensor) -> None:
    if nn.parameter.is_lazy(tensor):
        raise UsageError(f"{name} has no shape yet: run the model once before distribute()")
    if tensor.device.type not in ("cpu", "cuda") and (tensor.is_meta or not cuda.has_stand_in()):
        raise UsageError(f"{name} is on {tensor.device}, but a job trains on the CPU or with CUDA")
    if (
        tensor.layout != torch.strided
        or str(tensor.dtype).removeprefix("torch.") not in library.DTYPES
    ):
        raise UsageError(
            f"the job cannot hold {name}, a {tensor.layout} tensor of {tensor.dtype}. Make it "
            f"a dense one of {', '.join(library.DTYPES)}, or a plain attribute if it never changes"
        )


def _is_anothers(entry: Entry, optimizer: JobOptimizer, optimizers: Sequence[JobOptimizer]) -> bool:
    """Whether an earlier optimizer trains it, with dense gradients."""
    if entry.info.kind != Kind.PARAMETER or entry.sparse:
        return False
    owners = [each for each in optimizers for _ in each.optimizer.param_groups]
    return owners[entry.info.group] is not optimizer


def _train(info: TensorInfo, group: int) -> None:
    if info.kind != Kind.CONSTANT:
        already = "a buffer" if info.kind == Kind.BUFFER else "in another parameter group"
        raise UsageError(
            f"{info.name} is given to an optimizer, but is {already}: keep one of the two"
        )
    if info.dtype not in TRAINABLE:
        refuse_training(info)
    info.kind, info.group = Kind.PARAMETER, group


def refuse_training(info: TensorInfo) -> NoReturn:
    """For a tensor that the job has no room to train."""
    if info.dtype not in TRAINABLE:
        raise UsageError(
            f"{info.name} is {info.dtype}, but a job trains float32, bfloat16 and float16. Use "
            "model.float(), or keep it frozen"
        )
    lack = "room for its gradient on the GPUs" if info.dtype == "float32" else "master weights"
    raise UsageError(
        f"{info.name} was frozen when the job began, and nothing in the script showed that it "
        f"would thaw, so it has no {lack}. Call requires_grad_() in the script's own loop"
    )


def _check_apart(entries: list[Entry]) -> None:
    """Two tensors over the same memory would each get their own, and drift apart."""
    spans = sorted(
        (tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes, entry.info.name, entry.info.kind)
        for entry in entries
        if (tensor := entry.tensor).numel() > 0
    )
    for (_, end, first, kind), (begin, _, second, other_kind) in itertools.pairwise(spans):
        if begin < end and Kind.PARAMETER in (kind, other_kind):
            raise UsageError(
                f"{first} and {second} are different tensors over the same memory. To tie them, "
                "assign the parameter itself and not its .data; otherwise clone() one"
            )
