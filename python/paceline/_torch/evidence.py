"""What a PyTorch trainer tells the job's checks about a micro-batch, beside its result."""

import dataclasses
import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import nn

from paceline._core import cuda
from paceline._core.trainer import Evidence
from paceline._torch.attributes import AttributeWatch

_MOST_NAMED_SAMPLES = 4
_DEEPEST_NESTING = 8


class Witness:
    def __init__(self, model: nn.Module) -> None:
        self._attributes = AttributeWatch(model)
        self._loaded: Evidence | None = None

    def begin(self, samples: Sequence[object], batch: object, *, is_checked: bool) -> None:
        """Before the body, which may change its batch."""
        self._loaded = Evidence(checksum_of_data(batch), _names_of(samples)) if is_checked else None
        self._attributes.begin_body()

    def end(self) -> Evidence | None:
        """None if the micro-batch needs no check."""
        changed = self._attributes.end_body()
        if not changed and not self._loaded:
            return None
        gpu = cuda.name_in_use()
        kernels = f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
        return (self._loaded or Evidence())._replace(
            changed=changed,
            platform=f"PyTorch {torch.__version__} ({gpu or kernels})",
            deterministic=cuda.is_deterministic() or not (gpu or cuda.has_stand_in()),
        )


def _names_of(samples: Sequence[object]) -> str:
    names, more = samples[:_MOST_NAMED_SAMPLES], len(samples) - _MOST_NAMED_SAMPLES
    return f"samples {', '.join(map(str, names))}" + (f" and {more} more" if more > 0 else "")


def checksum_of_data(batch: object) -> int:
    checksum = 0
    for part in _contents(batch, _DEEPEST_NESTING):
        checksum = zlib.crc32(part, checksum)
    return checksum + 1  # 0 stands for none.


def _contents(value: object, depth: int) -> Iterator[bytes | memoryview]:
    """It passes over what it cannot read, since a result's own checksum decides a check."""
    if type(value) is torch.Tensor:
        if value.layout == torch.strided and not (value.is_nested or value.is_quantized):
            plain = value.detach().cpu().resolve_conj().resolve_neg()
            dense = plain.reshape(-1).clone(memory_format=torch.contiguous_format)
            yield dense.view(torch.uint8).numpy().data if dense.numel() else b""
    elif isinstance(value, np.ndarray):
        yield b"" if value.dtype.hasobject else value.tobytes()
    elif isinstance(value, str | bytes | int | float):
        yield ascii(value).encode()
    elif depth > 0:
        if dataclasses.is_dataclass(value):
            value = getattr(value, "__dict__", {})
        if isinstance(value, Mapping):
            value = [value[key] for key in sorted(value, key=str)]
        for item in value if isinstance(value, list | tuple) else ():
            yield from _contents(item, depth - 1)
