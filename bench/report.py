"""Figures, and the table that shows them."""

import os
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Target:
    text: str
    met: bool


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    peer: str = ""
    ratio: str = ""
    target: Target | None = None

    def cells(self) -> list[str]:
        verdict = [self.target.text, "met" if self.target.met else "MISSED"] if self.target else []
        return [self.name, self.value, self.peer, self.ratio, *(verdict or ["", ""])]


def spread(values: Sequence[float], unit: str, digits: int = 1) -> str:
    """The median, then the least and the greatest."""
    median, low, high = statistics.median(values), min(values), max(values)
    return f"{median:.{digits}f} {unit} ({low:.{digits}f} to {high:.{digits}f})"


def table(figures: Iterable[Figure]) -> str:
    """In Markdown, aligned."""
    rows = [["Figure", "Paceline", "Beside", "Ratio", "Target", ""], *(f.cells() for f in figures)]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def hardware() -> str:
    info = Path("/proc/cpuinfo").read_text()
    name = next(iter(re.findall(r"model name\s*: (.*)", info)), os.uname().machine)
    vectors = "AVX-512" if " avx512f" in info else "AVX2" if " avx2" in info else "no AVX2"
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{name} ({vectors}), {len(os.sched_getaffinity(0))} cores, {memory:.0f} GiB, "
        f"Linux {os.uname().release}; load {os.getloadavg()[0]:.1f} at the start"
    )
