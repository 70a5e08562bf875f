"""Carried state and the results of `once`, as bytes."""

import io
import pickle
import sys
from typing import Any


def _tensor_from(dtype: str, shape: tuple[int, ...], data: bytearray) -> object:
    import torch

    kind = getattr(torch, dtype)
    # A fresh tensor is aligned alike in every trainer, and so takes the same kernels.
    tensor = torch.empty(shape, dtype=kind)
    return tensor.copy_(torch.frombuffer(data, dtype=kind).view(shape)) if data else tensor


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Only a tensor's values: PyTorch would keep all of its storage, and refuse its history."""
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(value, torch.Tensor):
            return NotImplemented
        # Unlike contiguous(), a copy also straightens the strides of a single element.
        flat = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach()).view(-1)
        data = bytearray(flat.view(torch.uint8).numpy()) if len(flat) else bytearray()
        return _tensor_from, (str(value.dtype).removeprefix("torch."), tuple(value.shape), data)


def pack(value: object) -> bytes:
    packed = io.BytesIO()
    _Pickler(packed, protocol=5).dump(value)
    return packed.getvalue()


def unpack(data: bytes) -> Any:
    return pickle.loads(data)
