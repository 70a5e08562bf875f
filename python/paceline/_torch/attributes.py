"""Finds state that a module keeps in a plain attribute, where the job cannot see it."""

from collections.abc import Callable

import torch
from torch import nn

from paceline._core.errors import UsageError

# Looking costs more than a small model's step, so it is done at first and then now and again.
_FIRST_LOOKS = 8
_LOOK_EVERY = 256
# weight_norm, spectral_norm and pruning compute an attribute afresh from tensors with these names.
_SOURCES = ("_orig", "_g")
_REGISTRIES = ("_parameters", "_buffers")


def _tensors_in(value: object) -> list[torch.Tensor]:
    if isinstance(value, dict):
        value = list(value.values())
    items = value if isinstance(value, tuple | list) else [value]
    return [
        item
        for item in items
        if isinstance(item, torch.Tensor) and not isinstance(item, nn.Parameter)
    ]


def check_no_views(model: nn.Module) -> None:
    """For parameters that are about to move to the job's memory, which a view would not follow."""
    dense = (each for each in model.named_parameters() if each[1].numel() > 0)
    names = {parameter.untyped_storage().data_ptr(): name for name, parameter in dense}
    for prefix, module in model.named_modules():
        for attribute, value in vars(module).items():
            for tensor in [] if attribute in _REGISTRIES else _tensors_in(value):
                is_computed = any(hasattr(module, attribute + end) for end in _SOURCES)
                if tensor.is_sparse or is_computed:
                    continue
                if name := names.get(tensor.untyped_storage().data_ptr()):
                    raise UsageError(
                        f"{f'{prefix}.{attribute}'.lstrip('.')} is a view of {name}, and would not "
                        "follow the job's weights. Take the view in forward(), or loop over "
                        "job.steps()"
                    )


class AttributeWatch:
    def __init__(self, model: nn.Module, warn: Callable[[str], None] | None) -> None:
        """Without `warn`, it looks only for new buffers."""
        self._model, self._warn = model, warn
        self._buffers = {name for name, _ in model.named_buffers(remove_duplicate=False)}
        self._bodies = 0
        self._seen: dict[str, list[torch.Tensor]] = {}
        self._warned: set[str] = set()

    def after_body(self) -> None:
        self._bodies += 1
        if self._bodies > _FIRST_LOOKS and self._bodies % _LOOK_EVERY:
            return
        for prefix, module in self._model.named_modules():
            for attribute, value in vars(module).items():
                tensors = [] if attribute in _REGISTRIES else _tensors_in(value)
                if tensors and not any(hasattr(module, attribute + end) for end in _SOURCES):
                    self._compare(f"{prefix}.{attribute}".lstrip("."), tensors)
            for attribute, _ in module.named_buffers(recurse=False):
                name = f"{prefix}.{attribute}".lstrip(".")
                is_cache = attribute in module._non_persistent_buffers_set
                if name not in self._buffers and not is_cache:
                    raise UsageError(
                        f"the buffer {name} is new since the first loop began, so the job does not "
                        "hold it. Give it a value of its final shape before distribute()"
                    )

    def _compare(self, name: str, tensors: list[torch.Tensor]) -> None:
        if name in self._warned or not self._warn:
            return
        if name not in self._seen:
            self._seen[name] = [tensor.detach().clone() for tensor in tensors]
        elif len(tensors) != len(self._seen[name]) or not all(
            map(_is_same, tensors, self._seen[name])
        ):
            del self._seen[name]
            self._warned.add(name)
            self._warn(
                f"the tensor attribute {name} changes between steps, and each trainer has its own. "
                "If later steps read it, register it as a buffer or keep it in job.carry"
            )


def _is_same(now: torch.Tensor, before: torch.Tensor) -> bool:
    if (now.shape, now.dtype, now.device) != (before.shape, before.dtype, before.device):
        return False
    return torch.allclose(
        now.detach().to_dense(), before.to_dense(), rtol=0, atol=0, equal_nan=True
    )
