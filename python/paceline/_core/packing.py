"""Carried state and the results of `once`, as bytes."""

import functools
import io
import sys
from typing import Any

from paceline._core import plain_data


def _tensor_from(
    dtype: str, shape: tuple[int, ...], data: bytearray, place: str = "cpu", *, own: str = "cpu"
) -> object:
    """`place` is a type of device. Another trainer's GPU stands for this one's `own`."""
    import torch

    kind = getattr(torch, dtype)
    # A fresh tensor is aligned alike in every trainer, and so takes the same kernels.
    tensor = torch.empty(shape, dtype=kind, device=own if own.startswith(place) else place)
    return tensor.copy_(torch.frombuffer(data, dtype=kind).view(shape)) if data else tensor


class _Pickler(plain_data.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Only a tensor's values: PyTorch would keep all of its storage, and refuse its history."""
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(value, torch.Tensor):
            return NotImplemented if value is _tensor_from else super().reducer_override(value)
        # Unlike contiguous(), a copy also straightens the strides of a single element.
        flat = torch.empty(value.shape, dtype=value.dtype, device="cpu")
        flat = flat.copy_(value.detach()).view(-1)
        data = bytearray(flat.view(torch.uint8).numpy()) if len(flat) else bytearray()
        dtype = str(value.dtype).removeprefix("torch.")
        return _tensor_from, (dtype, tuple(value.shape), data, value.device.type)


class _Unpickler(plain_data.Unpickler):
    device: str

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _tensor_from.__name__):
            return functools.partial(_tensor_from, own=self.device)
        return super().find_class(module, name)


def pack(value: object, *, is_trusting: bool) -> bytes:
    pickler = _Pickler(packed := io.BytesIO(), protocol=5)
    pickler.is_trusting = is_trusting
    pickler.dump(value)
    return packed.getvalue()


def unpack(data: bytes, device: str, *, is_trusting: bool) -> Any:
    """Tensors that were on a device like this one come back on it."""
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.device, unpickler.is_trusting = device, is_trusting
    return unpickler.load()
