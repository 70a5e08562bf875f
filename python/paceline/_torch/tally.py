"""What each micro-batch tells all trainers of itself, beside its gradient."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from paceline._core.errors import UsageError


@dataclass
class Tally:
    weight: float = 0
    # For each name, the sum of its numbers times their weights, and the sum of those weights.
    logged: dict[str, tuple[float, float]] = field(default_factory=dict)
    collected: dict[str, list[Any]] = field(default_factory=dict)
    cleared: set[int] = field(default_factory=set)  # As in Gradients.
    rows: dict[int, list[torch.Tensor]] = field(
        default_factory=dict
    )  # Of dense tensors' gradients.
    # In the body of a loop over job.batches(): each stepped optimizer's hyperparameters.
    stepped: dict[int, list[bytes]] = field(default_factory=dict)
    losses: dict[int, float] = field(default_factory=dict)  # What their closures have returned.

    def log(self, numbers: Mapping[str, float], weight: float) -> None:
        for name, number in numbers.items() if weight > 0 else ():
            total, weights = self.logged.get(name, (0.0, 0.0))
            self.logged[name] = (total + number * weight, weights + weight)

    def means(self) -> dict[str, float]:
        return {name: total / weight for name, (total, weight) in self.logged.items()}

    def joined(self) -> dict[str, Any]:
        return {name: _join(name, parts) for name, parts in self.collected.items()}

    @classmethod
    def of_pass(cls, micro_batches: Iterable["Tally"]) -> "Tally":
        micro_batches = list(micro_batches)
        whole = cls(weight=sum(each.weight for each in micro_batches))
        logged, collected, rows = (collections.defaultdict[Any, list[Any]](list) for _ in range(3))
        for each in micro_batches:
            for number, loss in each.losses.items() if each.weight > 0 else ():
                share = loss * each.weight / whole.weight
                whole.losses[number] = whole.losses.get(number, 0.0) + share
            whole.cleared |= each.cleared
            for name, sums in each.logged.items():
                logged[name].append(sums)
            for name, parts in each.collected.items():
                collected[name] += parts
            for place, ids in each.rows.items():
                rows[place] += ids
            for number, groups in each.stepped.items():
                if whole.stepped.setdefault(number, groups) != groups:
                    raise UsageError(
                        "the bodies of one step have set different hyperparameters. Set them from "
                        "job.step, or give the scheduler to distribute()"
                    )
        for name, all_sums in logged.items():
            whole.logged[name] = (sum(total for total, _ in all_sums), sum(w for _, w in all_sums))
        whole.collected, whole.rows = dict(collected), dict(rows)
        return whole


def _join(name: str, parts: Sequence[Any]) -> Any:
    if all(isinstance(part, list) for part in parts):
        return [item for part in parts for item in part]
    try:
        return torch.cat([torch.atleast_1d(part) for part in parts])
    except (RuntimeError, TypeError) as error:
        problem = error
    raise UsageError(
        f"job.collect({name}=...) takes tensors that can be joined along their first dimension, or "
        f"lists: {problem}"
    )
