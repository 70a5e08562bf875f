"""Finds state that a module keeps in a plain attribute, where the job cannot see it."""

import collections

import torch
from torch import nn

from paceline._core.errors import UsageError

# Walking the model costs more than a small one's step, so it is done at first and then rarely.
_FIRST_LOOKS = 8
_LOOK_EVERY = 256
# weight_norm, spectral_norm and pruning compute an attribute afresh from tensors with these names.
_SOURCES = ("_orig", "_g")
_REGISTRIES = ("_parameters", "_buffers")
MODULES_OWN = frozenset(vars(nn.Module()))
_CONTAINERS = (list, dict, set, collections.deque)
_FIRST_CHANGES = 4
_MOST_NAMED = 3
# As good as id(), which is ten times as slow once there is an audit hook: see _core/sources.py.
_identity = object.__hash__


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
                if tensor.is_sparse or _is_computed(module, attribute):
                    continue
                if name := names.get(tensor.untyped_storage().data_ptr()):
                    raise UsageError(
                        f"{f'{prefix}.{attribute}'.lstrip('.')} is a view of {name}, and would not "
                        "follow the job's weights. Take the view in forward(), or loop over "
                        "job.steps()"
                    )


class BufferWatch:
    """Refuses a buffer that a body has registered."""

    def __init__(self, model: nn.Module) -> None:
        self._model, self._bodies = model, 0
        self._buffers = {name for name, _ in model.named_buffers(remove_duplicate=False)}

    def after_body(self) -> None:
        self._bodies += 1
        if not _is_time_to_look(self._bodies):
            return
        for prefix, module in self._model.named_modules():
            for attribute, _ in module.named_buffers(recurse=False):
                name = f"{prefix}.{attribute}".lstrip(".")
                is_cache = attribute in module._non_persistent_buffers_set
                if name not in self._buffers and not is_cache:
                    raise UsageError(
                        f"the buffer {name} is new since the first loop began, so the job does not "
                        "hold it. Give it a value of its final shape before distribute()"
                    )


class AttributeWatch:
    """Sees a body assign to a plain attribute, grow one, or write to a tensor in one.

    Most such changes are harmless, as of a cache or of the last loss, and some come in every body.
    So each attribute is reported for its first few changes, and then ever more rarely.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model, self._bodies = model, 0
        self._changes: collections.Counter[str] = collections.Counter()
        self._modules: list[tuple[str, nn.Module]] = []
        self._sizes: list[int] = []  # Of the modules' vars().
        # Of each attribute that a module has beyond nn.Module's own: the module's number and
        # vars(), and its name.
        self._numbers: list[int] = []
        self._homes: list[dict[str, object]] = []
        self._names: list[str] = []
        self._mutable: list[int] = []  # Which of those may change in place.
        self._identities: list[int] = []
        self._marks: list[int] = []

    def begin_body(self) -> None:
        self._bodies += 1
        if _is_time_to_look(self._bodies):
            self._modules = list(self._model.named_modules())
            self._list_attributes()
        elif self._sizes != list(map(len, self._all_vars)):
            self._list_attributes()
        self._identities, self._marks = self._look()

    def end_body(self) -> str:
        """Such as "the attribute encoder.scale", or empty if there is nothing to report."""
        (identities, marks), sizes = self._look(), list(map(len, self._all_vars))
        if (identities, marks, sizes) == (self._identities, self._marks, self._sizes):
            return ""
        known = list(zip(self._numbers, self._names, strict=True))
        changed = {
            known[place]
            for places, before, after in (
                (range(len(known)), self._identities, identities),
                (self._mutable, self._marks, marks),
            )
            for place, then, now in zip(places, before, after, strict=True)
            if then != now
        }
        if sizes != self._sizes:
            self._list_attributes()
            changed |= set(zip(self._numbers, self._names, strict=True)).difference(known)
        names = [
            f"{self._modules[number][0]}.{name}".lstrip(".")
            for number, name in sorted(changed)
            if not _is_computed(self._modules[number][1], name)
        ]
        self._changes.update(names)
        counts = (self._changes[name] for name in names)
        if not any(count <= _FIRST_CHANGES or count.bit_count() == 1 for count in counts):
            return ""
        names.sort(key=self._changes.__getitem__)
        return "the attribute " + " or ".join(names[:_MOST_NAMED])

    def _list_attributes(self) -> None:
        self._all_vars = [vars(module) for _, module in self._modules]
        self._sizes = list(map(len, self._all_vars))
        self._numbers, self._homes, self._names, self._mutable = [], [], [], []
        for number, home in enumerate(self._all_vars):
            for name in (each for each in home if each not in MODULES_OWN):
                if isinstance(home[name], (torch.Tensor, *_CONTAINERS)):
                    self._mutable.append(len(self._names))
                self._numbers.append(number)
                self._homes.append(home)
                self._names.append(name)

    def _look(self) -> tuple[list[int], list[int]]:
        """It holds on to no value, which may be an activation."""
        values = list(map(dict.get, self._homes, self._names))
        return list(map(_identity, values)), [_mark_of(values[place]) for place in self._mutable]


def _is_time_to_look(bodies: int) -> bool:
    return bodies <= _FIRST_LOOKS or bodies % _LOOK_EVERY == 0


def _is_computed(module: nn.Module, attribute: str) -> bool:
    return any(hasattr(module, attribute + end) for end in _SOURCES)


def _mark_of(value: object) -> int:
    if isinstance(value, torch.Tensor):
        return 0 if value.is_inference() else int(value._version)
    return len(value) if isinstance(value, _CONTAINERS) else 0
