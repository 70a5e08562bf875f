"""All that the package asks of torch.cuda. Importing it does not import PyTorch."""

import os
import sys
import warnings
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


def _torch() -> Any:
    return sys.modules["torch"]


def has_stand_in() -> bool:
    """Whether the device library is the tests', which takes the host's memory for a GPU's."""
    return "stand_in" in Path(os.environ.get("PACELINE_DEVICE_LIBRARY", "")).name


def stream(device: "torch.device") -> int:
    """This thread's current CUDA stream."""
    return int(_torch().cuda.current_stream(device).cuda_stream) if device.type == "cuda" else 0


def synchronize(device: "torch.device") -> None:
    _torch().cuda.synchronize(device)


class Reading:
    """A tensor as it is now, which is read later: by values(), or by float() if it is one number.

    On a GPU that waits for the work which was queued before this was made. The tensor's own item()
    would wait for all work, and so leave the GPU with nothing to do.
    """

    def __init__(self, tensor: "torch.Tensor") -> None:
        self._arrived = None
        if tensor.is_cuda:
            self._copy = tensor.detach().to("cpu", non_blocking=True)
            self._arrived = _torch().cuda.current_stream(tensor.device).record_event()
        else:
            self._copy = tensor.detach().clone()

    def values(self) -> "torch.Tensor":
        if self._arrived is not None:
            self._arrived.synchronize()
        return self._copy.cpu()

    def __float__(self) -> float:
        return float(self.values().item())


def release_cache() -> None:
    """Lets the device library use the memory that PyTorch has freed but still holds."""
    _torch().cuda.empty_cache()


def total_bytes(device: "torch.device") -> int:
    if device.type != "cuda":
        return sys.maxsize
    return int(_torch().cuda.get_device_properties(device).total_memory)


def spare_bytes(device: "torch.device") -> int:
    """Half of the memory that a step leaves free at its peak, as far as that is known."""
    if device.type != "cuda":
        return sys.maxsize
    cuda = _torch().cuda
    uncached = cuda.max_memory_allocated(device) - cuda.memory_reserved(device)
    return int(max(cuda.mem_get_info(device)[0] - max(uncached, 0), 0)) // 2


def seed(number: int, *, later: bool = False) -> None:
    """With `later`, also if CUDA has yet to start, which is too slow to ask for every sample."""
    if later or _torch().cuda.is_initialized():
        _torch().cuda.manual_seed_all(number)


def random_state() -> list[bytes]:
    if not _torch().cuda.is_initialized():
        return []
    return [each.get_state().numpy().tobytes() for each in _torch().cuda.default_generators]


def pinned(batch: Any) -> Any:
    """As a DataLoader's `pin_memory` makes it."""
    if not _torch().cuda.is_available():
        return batch
    return _torch().utils.data._utils.pin_memory.pin_memory(batch)


def is_out_of_memory(error: BaseException) -> bool:
    return "torch" in sys.modules and isinstance(error, _torch().cuda.OutOfMemoryError)


def is_deterministic() -> bool:
    return _torch().are_deterministic_algorithms_enabled() and not _torch().backends.cudnn.benchmark


def make_deterministic() -> None:
    torch = _torch()
    if not torch.are_deterministic_algorithms_enabled():
        # It would add a kernel to every allocation, for a bug that a job's checks find anyway.
        torch.utils.deterministic.fill_uninitialized_memory = False
    elif not torch.is_deterministic_algorithms_warn_only_enabled() and is_deterministic():
        return
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = False


def lacks_deterministic_form(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and "not have a deterministic implementation" in str(
        error
    )


def name_in_use() -> str | None:
    """Of the GPU, if this process has used one."""
    return _torch().cuda.get_device_name() if _torch().cuda.is_initialized() else None


def hold_rnn_weights(modules: Iterable["torch.nn.Module"]) -> None:
    """Keeps cuDNN from moving these modules' weights to memory of its own. It copies them instead.

    The class is changed and not the modules, so that their copies and pickles are ordinary ones.
    """
    base = _torch().nn.RNNBase
    held = weakref.WeakSet(module for module in modules if isinstance(module, base))
    if held:
        flatten = base.flatten_parameters
        base.flatten_parameters = lambda module: None if module in held else flatten(module)
        warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")
