"""What a replica has beside its weights, which is checkpointed, compared and given to joiners."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from paceline._core.errors import UsageError
from paceline._torch import kept
from paceline._torch.gradients import Gradients
from paceline._torch.inventory import Entry
from paceline._torch.parts import Parts
from paceline._torch.stored import Store, checksum_of
from paceline._torch.unkept import Unkept


class ScriptState:
    def __init__(
        self,
        parts: Parts,
        entries: Sequence[Entry],
        weights: Sequence[torch.Tensor],
        gradients: Gradients,
        device: torch.device,
    ) -> None:
        self._parts, self._weights, self._gradients = parts, weights, gradients
        self._tensors = [entry.tensor for entry in entries]
        self._optimizers = [each.optimizer for each in parts.optimizers]
        self.store = Store([*self._tensors, *parts.model.modules(), *self._optimizers], device)
        self._kept = {f"keep[{name!r}]": value for name, value in parts.kept.items()}
        self._unkept: Unkept | None = None

    @property
    def unkept(self) -> Unkept:
        """The script's variables count as changed from when this is first used."""
        if self._unkept is None:
            known = [*self._optimizers, *self._kept.values(), *self._parts.schedules.schedulers]
            self._unkept = Unkept(self._parts.model, self.store, known)
        return self._unkept

    def modules(self) -> list[nn.Module]:
        parts = (part for value in self._kept.values() for part in kept.stateful_parts(value))
        return [self._parts.model, *(part for part in parts if isinstance(part, nn.Module))]

    def capture(self) -> dict[str, Any]:
        return {
            "optimizers": list(map(kept.state_of, self._optimizers)),
            "kept": self._kept_states(),
            "gradients": self._gradients.state(),
            "requires_grad": [tensor.requires_grad for tensor in self._tensors],
            "variables": self.unkept.save(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """The weights are to be loaded after this."""
        if state["kept"].keys() != self._kept.keys():
            raise UsageError(
                f"the job has kept {', '.join(state['kept']) or 'nothing'}, but this script keeps "
                f"{', '.join(self._kept) or 'nothing'}. Give distribute() the same names"
            )
        self.unkept.restore(state["variables"])
        weights = {tensor.data_ptr() for tensor in self._weights}
        for name, value in self._kept.items():
            kept.restore(value, state["kept"][name], weights)
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            kept.restore(optimizer, saved)
        for tensor, requires_grad in zip(self._tensors, state["requires_grad"], strict=True):
            tensor.requires_grad_(requires_grad)
        self._gradients.restore(state["gradients"])

    def checksums(self, unsure: Collection[int]) -> dict[str, int]:
        """They leave out the optimizers' state of the parameters whose id() is among `unsure`."""
        # A cache that has grown is no longer the job's, and may differ from trainer to trainer.
        jobs = set(map(id, self._tensors))
        buffers = (each for each in self._parts.model.buffers() if id(each) in jobs)
        return {
            **self._guarded(),
            "the buffers": checksum_of(buffers),
            **{
                f"the state of {each.name}": self.store.checksum(
                    kept.optimizer_state(each.optimizer, without=unsure)
                )
                for each in self._parts.optimizers
            },
        }

    @contextlib.contextmanager
    def unchanged_by(self, what: str, way_out: str) -> Iterator[None]:
        """Around what not every trainer runs. It reads the whole model twice."""
        before = self._guarded()
        yield
        for name, checksum in self._guarded().items():
            if checksum != before[name]:
                raise UsageError(f"{what} changed {name}, which only some trainers see. {way_out}")

    def _guarded(self) -> dict[str, int]:
        kept_states = self._kept_states().items()
        return {
            "the weights": checksum_of(self._weights),
            **{name: self.store.checksum(state) for name, state in kept_states},
        }

    def _kept_states(self) -> dict[str, Any]:
        states = {name: kept.state_of(value) for name, value in self._kept.items()}
        for name, state in states.items():
            self.store.check(state, name)
        return states
