"""The hyperparameters of an optimizer's parameter group, as JSON."""

import json
from typing import Any

import numpy as np
import torch

Group = dict[str, Any]

NOT_PLAIN = object()
MEMBERS = ("params", "param_names")
_IMMUTABLE = frozenset((type(None), bool, int, float, str))


def plain(value: object) -> object:
    """What JSON can hold of a value, or NOT_PLAIN."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.generic) or (isinstance(value, torch.Tensor) and value.numel() == 1):
        return plain(value.item())
    if isinstance(value, tuple | list):
        items = [plain(item) for item in value]
        return NOT_PLAIN if NOT_PLAIN in items else items
    return NOT_PLAIN


def is_immutable(group: Group) -> bool:
    """Whether its hyperparameters can only be replaced, unlike a tensor or a list."""
    for key, value in group.items():
        if type(value) in _IMMUTABLE or key in MEMBERS:
            continue
        if type(value) is not tuple or not _IMMUTABLE.issuperset(map(type, value)):
            return False
    return True


def encode(group: Group) -> bytes:
    values = {key: plain(value) for key, value in group.items() if key not in MEMBERS}
    kept = {key: value for key, value in values.items() if value is not NOT_PLAIN}
    return json.dumps(kept, sort_keys=True).encode()


def decode(text: bytes, like: Group) -> Group:
    """New objects, of the types that a group has for them."""
    return {key: _typed(value, like.get(key)) for key, value in json.loads(text).items()}


def _typed(value: Any, like: Any) -> object:
    if isinstance(like, torch.Tensor) and isinstance(value, int | float):
        return torch.full_like(like, value)
    if isinstance(like, tuple | list) and isinstance(value, list):
        likes = like if len(like) == len(value) else [None] * len(value)
        items = list(map(_typed, value, likes))
        return tuple(items) if isinstance(like, tuple) else items
    return value
