"""Steps a stock optimizer with Paceline's kernels, on the state that PyTorch itself would keep.

The bits are those that servers would compute, and the script may read, save or reset that state.
"""

import ctypes
from typing import Any

import torch
from torch import optim

from paceline._core import library
from paceline._core.library import Algorithm
from paceline._torch.optimizers import JobOptimizer, state_names


def step_with_kernels(optimizer: JobOptimizer) -> bool:
    """Returns False, having changed nothing, if the step needs PyTorch's own code."""
    real = optimizer.optimizer
    # A gradient scaler leaves part of its work to a fused optimizer.
    if (
        not optimizer.is_stock()
        or optimizer.stock is optim.SparseAdam
        or hasattr(real, "found_inf")
    ):
        return False
    work = []
    for group, shared in zip(real.param_groups, optimizer.hyperparameters(), strict=True):
        described = library.Optimizer.from_buffer_copy(shared)
        described.initial_accumulator_value = 0  # PyTorch has put it in the state.
        names = state_names(described)
        for parameter in group["params"]:
            if (gradient := parameter.grad) is None:
                continue
            state = real.state[parameter] if names else {}
            arrays = [state[name] for name in names if state.get(name) is not None]
            if not all(map(_is_flat, (parameter, gradient, *arrays))):
                return False
            work.append((described, names, parameter, gradient, state))

    optimize = library.load().paceline_optimize_sized
    for described, names, parameter, gradient, state in work:
        update = _count(described, state)
        for name in names:
            if state.get(name) is None:
                state[name] = torch.zeros_like(parameter)
        arrays_at = (ctypes.c_void_p * len(names))(*(state[name].data_ptr() for name in names))
        optimize(
            *(described, update, parameter.numel()),
            *(gradient.data_ptr(), parameter.data_ptr(), arrays_at, library.SIZES),
        )
    torch.autograd.graph.increment_version([parameter for _, _, parameter, *_ in work])
    return True


def _is_flat(tensor: torch.Tensor) -> bool:
    return (
        tensor.is_cpu
        and tensor.dtype == torch.float32
        and tensor.layout == torch.strided
        and tensor.is_contiguous()
    )


def _count(described: library.Optimizer, state: dict[str, Any]) -> int:
    """The number of this update, from 1. Of SGD's, only the first differs from the rest."""
    if described.algorithm == Algorithm.SGD:
        return 1 if state.get("momentum_buffer") is None else 2
    count = int(state.get("step", 0)) + 1
    state["step"] = torch.tensor(count, dtype=torch.float32, device="cpu")
    return count
