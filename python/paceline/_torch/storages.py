"""Whether memory can be taken from under a tensor without the script noticing."""

import torch

# Older builds of PyTorch have it only with CUDA.
CAN_COUNT = hasattr(torch._C, "_storage_Use_Count")


def can_move(tensor: torch.Tensor) -> bool:
    """Whether it can be given other memory. A view of it would not follow."""
    return (
        type(tensor) is torch.nn.Parameter
        and tensor.is_cpu
        and tensor.is_contiguous()
        and CAN_COUNT
        and tensors_in(tensor.untyped_storage()) == 1
    )


def tensors_in(storage: torch.UntypedStorage) -> int:
    """Needs CAN_COUNT."""
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1
