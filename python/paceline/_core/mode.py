"""What a job's `mode` means to its program."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from paceline._core.errors import UsageError


@dataclass(frozen=True)
class Mode:
    name: str = "sync"
    # Whether each trainer's optimizer steps weights of its own.
    steps_locally: bool = False
    # A trainer may go through this many steps again, for each of several micro-batch numbers.
    round_length: int = 1
    has_checks: bool = False

    @classmethod
    def of(cls, spec_text: bytes | None) -> "Mode":
        spec = json.loads(spec_text or b"{}")
        name = spec.get("mode", "MODE_SYNC").removeprefix("MODE_").lower()
        if name == "async":
            return cls(name, spec["async"]["push"] == "PUSH_DELTA")
        period = int(spec["diloco"]["period"]) if name == "diloco" else 1
        has_checks = name != "easgd" and spec.get("check", {}).get("fraction") != 0
        return cls(name, name != "sync", period, has_checks)

    @property
    def asynchronous(self) -> bool:
        """Whether the steps that a trainer does not see are other trainers'."""
        return self.name in ("async", "easgd")

    def __str__(self) -> str:
        """The field that says where the optimizer runs."""
        if self.name == "async":
            return f"`async.push: {'delta' if self.steps_locally else 'gradient'}`"
        return f"`mode: {self.name}`"


def shared_names(shared: bool | Iterable[str], buffers: Collection[str]) -> list[str]:
    """The buffers that the argument `shared_buffers` means."""
    if isinstance(shared, bool):
        return list(buffers) if shared else []
    if isinstance(shared, str) or not isinstance(shared, Iterable):
        raise UsageError(f"shared_buffers takes True or a list of names, not {shared!r}")
    names = list(shared)
    for name in names:
        if name not in buffers:
            raise UsageError(
                f"shared_buffers names {name!r}, which is not among the buffers: {list(buffers)}"
            )
    return names


def has_first_rules(spec: str | None) -> bool:
    """Whether `spec.scriptRules` is that of the jobs which release d642f1d began."""
    return bool(json.loads(spec or "{}").get("scriptRules") == 1)
