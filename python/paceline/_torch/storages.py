"""Whether memory can be taken from under a tensor without the script noticing."""

import torch

# Older builds of PyTorch have it only with CUDA.
CAN_COUNT = hasattr(torch._C, "_storage_Use_Count")


def tensors_in(storage: torch.UntypedStorage) -> int:
    """Needs CAN_COUNT."""
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1
