"""Usage: tidy.py BUILD_DIRECTORY SOURCE...

Runs clang-tidy on each source that it has not yet found clean. A clean result is remembered under a
hash of all that could change it: the tool, its configuration, the compile command, and every file
that the source reads. The repository's own path is left out, so that clones share results.

Most of the time goes into headers, so the checks run once on a target's unity file. There a
neighbour can hide a missing include, so each source is also compiled alone. For that, sources share
a precompiled header. It holds only what each of them includes anyway.
"""

import functools
import hashlib
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

TIDY = "clang-tidy-22"  # Unlike those before 21, it spends no time on matching system headers.
COMPILER = "clang++-22"
SCAN = "clang-scan-deps-22"
ROOT = Path(__file__).resolve().parent.parent
CONFIG = ROOT / ".clang-tidy"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "paceline" / "tidy"
# These look only at the file that is being compiled, and not at what it includes.
OWN_FILE_CHECKS = (
    "clang-diagnostic-*",
    "bugprone-suspicious-include",
    "misc-unused-alias-decls",
    "misc-unused-using-decls",
    "readability-duplicate-include",
)
ALONE = ",".join(("-*", *OWN_FILE_CHECKS))
TOGETHER = ",".join(f"-{check}" for check in OWN_FILE_CHECKS)
# The libraries' headers that are worth precompiling, as are all of ours.
SLOW_HEADERS = (
    "absl/status/statusor.h",
    "fmt/format.h",
    "gmock/gmock.h",
    "gtest/gtest.h",
    "nlohmann/json.hpp",
    "proto/model.pb.h",
    "proto/protocol.pb.h",
)
# One of those takes about as long as so many of ours.
SLOW_HEADER_WEIGHT = 4
# Making a precompiled header takes as long as reading its contents so many times.
PRECOMPILING_COST = 2


class Run(NamedTuple):
    """One call of clang-tidy."""

    file: Path
    flags: tuple[str, ...]
    checks: str = ""  # Amends the configuration's.


class Batch(NamedTuple):
    """Runs with the same flags, all of whose files read these headers."""

    headers: frozenset[str]
    runs: list[Run]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def generate_headers(build: Path) -> None:
    lines = output_of("ninja", "-C", build, "-t", "targets", "all").splitlines()
    headers = [line.rpartition(":")[0] for line in lines if line.endswith(".h: CUSTOM_COMMAND")]
    if headers:
        subprocess.run(["ninja", "--quiet", "-C", build, *headers], check=True)


def runs_for(build: Path, sources: set[Path]) -> Iterator[Run]:
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"]).resolve()
        flags = tuple(shlex.split(entry["command"].partition(" -o ")[0])[1:])
        members = [file]
        if file.parent.name == "Unity":
            members = [Path(name).resolve() for name in re.findall('"(.*)"', file.read_text())]
        wanted = [member for member in members if member in sources]
        if wanted and len(members) == 1:
            yield Run(members[0], flags)
        elif wanted:
            yield Run(file, flags, TOGETHER)
            yield from (Run(each, flags, ALONE) for each in wanted)


def files_read(runs: list[Run]) -> dict[Run, list[str]]:
    """Leaves out a source that cannot be preprocessed, for clang-tidy to explain."""
    commands = [
        {
            "directory": str(ROOT),
            "file": str(run.file),
            "arguments": [COMPILER, *run.flags, "-o", str(number), "-c", str(run.file)],
        }
        for number, run in enumerate(runs)
    ]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as database:
        json.dump(commands, database)
        database.flush()
        scan = subprocess.run(
            [SCAN, f"--compilation-database={database.name}", "--format=experimental-full"],
            check=False,
            capture_output=True,
        )
    reads = {}
    for unit in json.loads(scan.stdout or "{}").get("translation-units", []):
        for command in unit["commands"]:
            words = command["command-line"]
            reads[runs[int(words[words.index("-o") + 1])]] = command["file-deps"]
    return reads


@functools.cache
def digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


@functools.cache
def settings() -> str:
    return output_of(TIDY, "--version") + CONFIG.read_text()


def clean_marker(run: Run, inputs: list[str]) -> Path:
    # A unity file has only the paths of other inputs.
    files = (f + digest(f) for f in inputs if Path(f).parent.name != "Unity")
    text = "\n".join([settings(), run.checks, *run.flags, *files]).replace(str(ROOT), "")
    return CACHE / hashlib.sha256(text.encode()).hexdigest()


@functools.cache
def included_by(file: Path) -> frozenset[str]:
    """Our headers that it includes, directly or not. Highway has the kernels' read many times."""
    names = re.findall(r'^#include "(?!kernels/)(.*\.h)"', file.read_text(), re.MULTILINE)
    ours = [name for name in names if (ROOT / name).exists()]
    return frozenset(ours).union(*(included_by(ROOT / name) for name in ours))


def shareable(run: Run, reads: list[str]) -> frozenset[str]:
    # The full checks would unpack all of a precompiled header, which saves little.
    if run.checks != ALONE or not reads:
        return frozenset()
    # A source's own header comes first, and must not lean on what the source includes later.
    own = run.file.with_suffix(".h")
    slow = (header for header in SLOW_HEADERS if any(f.endswith("/" + header) for f in reads))
    return included_by(own if own.exists() else run.file).union(slow)


def saving(batch: Batch) -> float:
    """For each of its runs."""
    weight = sum(SLOW_HEADER_WEIGHT if header in SLOW_HEADERS else 1 for header in batch.headers)
    return weight * (1 - PRECOMPILING_COST / len(batch.runs))


def batches(headers: dict[Run, frozenset[str]]) -> Iterator[Batch]:
    """Again and again, takes the readers of that header whose batch saves the most."""
    left = dict(headers)
    while left:
        readers: dict[tuple[tuple[str, ...], str], list[Run]] = defaultdict(list)
        for run, names in left.items():
            for name in sorted(names):
                readers[run.flags, name].append(run)
        choices = (
            Batch(frozenset.intersection(*map(left.__getitem__, runs)), runs)
            for runs in readers.values()
        )
        best = max(choices, key=saving, default=None)
        if best is None or saving(best) <= 0:
            break
        yield best
        for run in best.runs:
            del left[run]
    yield from (Batch(frozenset(), [run]) for run in left)


def precompile(batch: Batch, folder: Path) -> list[str]:
    """Returns the flags that use the result: none if a header has an error, for a run to show."""
    header, result = folder / "shared.h", folder / "shared.pch"
    header.write_text("".join(f'#include "{name}"\n' for name in sorted(batch.headers)))
    options = ["-fpch-instantiate-templates", "-Werror", "-x", "c++-header"]
    command = [COMPILER, *batch.runs[0].flags, *options, str(header), "-o", str(result)]
    made = subprocess.run(command, check=False, capture_output=True)
    return ["-include-pch", str(result)] if made.returncode == 0 else []


def is_clean(run: Run, flags: list[str]) -> bool:
    start = time.monotonic()
    options = ["--quiet", f"--config-file={CONFIG}", f"--checks={run.checks}"]
    result = subprocess.run(
        [TIDY, *options, run.file, "--", *run.flags, *flags],
        check=False,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    found = f"{result.stdout}{TIDY} exited with {result.returncode}\n" if result.returncode else ""
    print(f"{found}{time.monotonic() - start:5.1f} s  {run.file.relative_to(ROOT)}", flush=True)
    return not found


def tidy(batch: Batch) -> list[Run]:
    """Returns those that are clean."""
    with tempfile.TemporaryDirectory() as scratch:
        flags = precompile(batch, Path(scratch)) if batch.headers else []
        return [run for run in batch.runs if is_clean(run, flags)]


def main(build: Path, sources: set[Path]) -> bool:
    runs = list(dict.fromkeys(runs_for(build, sources)))
    orphans = sorted(sources - {run.file for run in runs})
    for source in orphans:
        print(f"{source.relative_to(ROOT)}: error: no CMake target compiles this file")

    generate_headers(build)
    CACHE.mkdir(parents=True, exist_ok=True)
    reads = files_read(runs)
    markers = {run: clean_marker(run, files) for run, files in reads.items()}
    due = [run for run in runs if run not in markers or not markers[run].exists()]
    print(f"{len(due)} to check, {len(runs) - len(due)} unchanged and clean", flush=True)
    shared = {run: shareable(run, reads.get(run, [])) for run in due}
    clean = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for run in itertools.chain.from_iterable(pool.map(tidy, batches(shared))):
            clean += 1
            if run in markers:
                markers[run].touch()
    return clean == len(due) and not orphans


if __name__ == "__main__":
    build_directory, *source_files = (Path(argument).resolve() for argument in sys.argv[1:])
    sys.exit(0 if main(build_directory, set(source_files)) else 1)
