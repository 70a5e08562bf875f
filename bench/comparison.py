"""A workload's rounds in Paceline, in its peers and at its floor, and the figures that follow."""

from collections.abc import Iterator, Mapping
from statistics import median

from bench.report import Figure, Rounds, Target, spread


def show(rounds: list[float]) -> str:
    if not rounds:
        return "not measured"
    digits = 1 if median(rounds) >= 10 else 2 if median(rounds) >= 1 else 3
    if len(rounds) == 1:
        return f"{rounds[0]:.{digits}f} ms (one round)"
    return spread(rounds, "ms", digits)


def _best(contestants: dict[str, list[float]]) -> str:
    return min(filter(contestants.get, contestants), key=lambda name: median(contestants[name]))


class Comparison:
    """Callers take turns within each round, so that a machine that drifts is fair to all."""

    def __init__(self, name: str, speed_up: float | None = None, *, always: bool = False) -> None:
        """`speed_up` is the target, for our best variant against the best peer.

        It applies to their medians, or if `always`, to each round.
        """
        self._name, self._speed_up, self._always = name, speed_up, always
        self._ours: dict[str, list[float]] = {}
        self._peers: dict[str, list[float]] = {}
        self._floor: list[float] = []

    def add_ours(self, variant: str, step_ms: float | None) -> None:
        self._ours.setdefault(variant, []).extend([] if step_ms is None else [step_ms])

    def add_peers(self, times: Mapping[str, float | None]) -> None:
        for name, step_ms in times.items():
            self._peers.setdefault(name, []).extend([] if step_ms is None else [step_ms])

    def add_floor(self, step_ms: float) -> None:
        self._floor.append(step_ms)

    def _speeds(self, rounds: list[float]) -> Iterator[float]:
        """Each round's, against the best peer of that round."""
        for ours, *peers in zip(rounds, *filter(None, self._peers.values()), strict=True):
            yield min(peers) / ours

    def figures(self) -> Iterator[Figure]:
        ours, rival = _best(self._ours), _best(self._peers)

        def speed(rounds: list[float]) -> float:
            return median(self._peers[rival]) / median(rounds)

        for variant, rounds in self._ours.items():
            target = drawn = None
            if variant == ours and self._speed_up:
                target = Target(f"at least {self._speed_up:g}x", speed(rounds) >= self._speed_up)
                if self._always:
                    worst = min(self._speeds(rounds))
                    text = f"{target.text} in every round (the worst: {worst:.2f}x)"
                    target = Target(text, worst >= self._speed_up)
                drawn = Rounds(self._name, variant, rounds, rival, self._peers[rival], self._floor)
            yield Figure(
                f"{self._name}: {variant}",
                show(rounds),
                f"{rival}: {show(self._peers[rival])}",
                f"{speed(rounds):.2f}x as fast" if rounds else "",
                target,
                drawn,
            )
        for name, rounds in self._peers.items():
            if name != rival:
                yield Figure("  Another peer", "", f"{name}: {show(rounds)}")
        if self._floor:
            ratio = f"{speed(self._floor):.2f}x as fast"
            yield Figure("  The floor", "", f"Bare C++: {show(self._floor)}", ratio)
