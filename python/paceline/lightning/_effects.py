"""What a module's step does beside returning: logs, metrics, and changes to its attributes.

A trainer computes only some pieces, and may compute one twice. So it records their effects and
undoes them, and then every trainer applies those of all pieces, in order.
"""

import contextlib
import dataclasses
import inspect
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import lightning.pytorch as pl
import torch
from lightning.pytorch.utilities.data import extract_batch_size
from torchmetrics import Metric

from paceline._hosting.attributes import Snapshot, containers_of, is_plain
from paceline._hosting.patches import replaced
from paceline.lightning._metrics import Metrics, Update

_LOG = inspect.signature(pl.LightningModule.log)
_LOG_OPTIONS = list(_LOG.parameters)[3:]
_LIGHTNINGS_OWN = ("_current_fx_name", "_param_requires_grad_state", "training")


class _OfMetric(NamedTuple):
    name: str
    is_value: bool  # What calling it has returned, and not the metric itself.


class Logged(NamedTuple):
    hook: str
    name: str
    value: Any
    options: dict[str, Any]


@dataclasses.dataclass
class Effects:
    size: int
    weight: float = 1  # In the step's mean.
    loss: Any = None
    extra: dict[str, Any] = dataclasses.field(default_factory=dict)  # Returned with the loss.
    logs: list[Logged] = dataclasses.field(default_factory=list)
    metrics: dict[str, Update] = dataclasses.field(default_factory=dict)
    appended: dict[tuple[Any, ...], list[Any]] = dataclasses.field(default_factory=dict)
    # By name: the number that an attribute had, and has.
    assigned: dict[str, tuple[Any, Any]] = dataclasses.field(default_factory=dict)
    has_others: bool = False  # It has changed an attribute in another way, which stands.


class Recorder:
    def __init__(self, module: pl.LightningModule) -> None:
        self._module, self.metrics = module, Metrics(module)
        self._names = {id(metric): name for name, metric in self.metrics.by_name.items()}

    @contextlib.contextmanager
    def recording(self, batch: Any, size: int) -> Iterator[Effects]:
        effects, module = Effects(size), self._module

        def log(name: str, value: Any, *rest: Any, **named: Any) -> None:
            options = dict(zip(_LOG_OPTIONS, rest, strict=False)) | named
            options.pop("enable_graph", None)
            options["reduce_fx"] = _name_of(options.get("reduce_fx", "mean"))
            is_per_step = module.trainer.training and not options.get("on_epoch")
            if not (options.get("batch_size") or is_per_step or isinstance(value, Metric)):
                options["batch_size"] = extract_batch_size(batch)
            effects.logs.append(Logged(module._current_fx_name, name, self._plain(value), options))

        before = Snapshot(module)
        with replaced(module, log=log), self.metrics.recording(effects.metrics):
            yield effects
        self._take_changes(before, effects)

    def apply(self, pieces: Sequence[Effects]) -> None:
        """Those of one batch."""
        module, hook = self._module, self._module._current_fx_name
        self.metrics.apply([piece.metrics for piece in pieces])
        for logs in _aligned(pieces):
            first = logs[0][0]
            sizes = [each.options.get("batch_size") or 0 for each, _ in logs]
            options = first.options | ({"batch_size": sum(sizes)} if all(sizes) else {})
            module._current_fx_name = first.hook
            module.log(first.name, self._joined(logs), **options)
        module._current_fx_name = hook
        for piece in pieces:
            for (name, *keys), items in piece.appended.items():
                home = vars(module)[name]
                (home.setdefault(keys[0], []) if keys else home).extend(items)
        for name in dict.fromkeys(name for piece in pieces for name in piece.assigned):
            having = [piece for piece in pieces if name in piece.assigned]
            old, new = having[0].assigned[name]
            if type(old) is int and type(new) is int and new == old + 1:
                vars(module)[name] += 1  # It counts batches, of which a step may have several.
            else:
                vars(module)[name] = mean([(p.assigned[name][1], p.size) for p in having])

    def _plain(self, value: Any) -> Any:
        if id(value) in self._names:
            return _OfMetric(self._names[id(value)], is_value=False)
        for name, metric in self.metrics.by_name.items():
            if value is metric._forward_cache and torch.is_tensor(value):
                return _OfMetric(name, is_value=True)
        return value.detach().clone() if torch.is_tensor(value) else value

    def _joined(self, logs: Sequence[tuple[Logged, Effects]]) -> Any:
        first = logs[0][0]
        if isinstance(first.value, _OfMetric):
            metric = self.metrics.by_name[first.value.name]
            return metric._forward_cache if first.value.is_value else metric
        values = [each.value for each, _ in logs]
        if reduce := {"sum": sum, "max": max, "min": min}.get(first.options["reduce_fx"]):
            return reduce(values)  # type: ignore[operator]
        if all(piece.loss is not None and each.value == piece.loss for each, piece in logs):
            weights = [piece.weight for _, piece in logs]
        else:
            weights = [each.options.get("batch_size") or piece.size for each, piece in logs]
        return mean([(1.0 * value, w) for value, w in zip(values, weights, strict=True)])

    def _take_changes(self, before: Snapshot, effects: Effects) -> None:
        values = vars(self._module)
        for path, now in list(containers_of(self._module)):
            then, items = before.items.get(path, (None, None))
            if then is None and len(path) > 1:  # A new list, in a dict of lists.
                then, items = now, []
            if then is not now or isinstance(now, dict):
                continue
            is_longer = isinstance(now, list) and (not items or _has_prefix(now, items))
            if is_longer and is_plain(new := now[len(items) :]):
                effects.appended |= {path: new} if new else {}
                del now[len(items) :]
            elif list(map(id, now)) != list(map(id, items)):
                effects.has_others = True
        for name, now in list(values.items()):
            then = before.values.get(name)
            if name in _LIGHTNINGS_OWN or (now is then and not before.is_written(name)):
                continue
            if _is_number(now) and (then is None or _is_number(then)):
                effects.assigned[name] = before.take_back(name)
            else:
                effects.has_others = True
        effects.has_others |= before.has_dict_changed()


def mean(weighted: Sequence[tuple[Any, float]]) -> Any:
    """As for buffers: floats are averaged, and anything else is the first's."""
    first, counted = weighted[0][0], [each for each in weighted if each[1] > 0]
    is_float = first.is_floating_point() if torch.is_tensor(first) else isinstance(first, float)
    if not is_float or len(weighted) == 1 or not counted:
        return first
    total = sum(weight for _, weight in counted)
    return sum(value * (weight / total) for value, weight in counted)


def joined_extra(pieces: Sequence[Effects]) -> dict[str, Any]:
    extra = {}
    for name, first in pieces[0].extra.items():
        values = [piece.extra[name] for piece in pieces]
        if torch.is_tensor(first) and first.dim() > 0:
            are_alike = len({value.shape[1:] for value in values}) == 1
            extra[name] = torch.cat(values) if are_alike else first
        else:
            extra[name] = mean([(piece.extra[name], piece.size) for piece in pieces])
    return extra


def plain_extra(returned: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in returned.items() if name != "loss" and is_plain(value)}


def _aligned(pieces: Sequence[Effects]) -> Iterator[list[tuple[Logged, Effects]]]:
    """The calls that correspond to each other. A piece may make one that others do not."""
    calls: dict[tuple[str, str, int], list[tuple[Logged, Effects]]] = {}
    for piece in pieces:
        counts: dict[tuple[str, str], int] = {}
        for each in piece.logs:
            count = counts[each.hook, each.name] = counts.get((each.hook, each.name), 0) + 1
            calls.setdefault((each.hook, each.name, count), []).append((each, piece))
    return iter(calls.values())


def _name_of(reduction: Any) -> str:
    return str(getattr(reduction, "__name__", reduction)).lower()


def _has_prefix(items: list[Any], prefix: list[Any]) -> bool:
    return (
        len(items) >= len(prefix) and items[0] is prefix[0] and items[len(prefix) - 1] is prefix[-1]
    )


def _is_number(value: object) -> bool:
    is_scalar = type(value) is torch.Tensor and value.dim() == 0
    return is_scalar or (isinstance(value, numbers.Real) and not isinstance(value, bool))
