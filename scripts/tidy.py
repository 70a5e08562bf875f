"""Usage: tidy.py BUILD_DIRECTORY SOURCE...

Runs clang-tidy on each source that it has not yet found clean. A clean result is remembered under a
hash of all that could change it: the tool, its configuration, the compile command, and every file
that the source reads. The repository's own path is left out, so that clones share results.

Each source is checked alone, since in the build's unity files a neighbour can hide a missing
include. Most of that time would go to parsing the same libraries, so sources share a precompiled
header. It holds only what each of them includes anyway, and so hides nothing.
"""

import functools
import hashlib
import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

TIDY = "clang-tidy-22"  # Unlike those before 21, it spends no time on matching system headers.
COMPILER = "clang++-22"
SCAN = "clang-scan-deps-22"
ROOT = Path(__file__).resolve().parent.parent
CONFIG = ROOT / ".clang-tidy"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "paceline" / "tidy"
# The headers that are worth precompiling, and the fewest sources for which that pays.
SLOW_HEADERS = (
    "absl/status/statusor.h",
    "fmt/format.h",
    "gmock/gmock.h",
    "gtest/gtest.h",
    "nlohmann/json.hpp",
    "proto/model.pb.h",
    "proto/protocol.pb.h",
)
FEWEST_SHARING = 3

CompileCommand = dict[str, str]


class Batch(NamedTuple):
    """What sources must have in common to share a precompiled header."""

    flags: tuple[str, ...]
    headers: tuple[str, ...]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def generate_headers(build: Path) -> None:
    lines = output_of("ninja", "-C", build, "-t", "targets", "all").splitlines()
    headers = [line.rpartition(":")[0] for line in lines if line.endswith(".h: CUSTOM_COMMAND")]
    if headers:
        subprocess.run(["ninja", "--quiet", "-C", build, *headers], check=True)


def files_read(database: Path) -> dict[Path, list[str]]:
    """Leaves out a source that cannot be preprocessed, for clang-tidy to explain."""
    scan = subprocess.run(
        [SCAN, f"--compilation-database={database}", "--format=experimental-full"],
        check=False,
        capture_output=True,
    )
    return {
        Path(command["input-file"]).resolve(): command["file-deps"]
        for unit in json.loads(scan.stdout or "{}").get("translation-units", [])
        for command in unit["commands"]
    }


@functools.cache
def digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


@functools.cache
def settings() -> str:
    return output_of(TIDY, "--version") + CONFIG.read_text()


def clean_marker(command: CompileCommand, inputs: list[str]) -> Path:
    parts = [settings(), command["command"], *(f + digest(f) for f in inputs)]
    text = "\n".join(parts).replace(str(ROOT), "")
    return CACHE / hashlib.sha256(text.encode()).hexdigest()


def flags_of(command: CompileCommand) -> list[str]:
    return shlex.split(command["command"].partition(" -o ")[0])[1:]


def batches(
    commands: dict[Path, CompileCommand], reads: dict[Path, list[str]]
) -> dict[Batch, list[Path]]:
    alike: dict[Batch, list[Path]] = defaultdict(list)
    for source, command in commands.items():
        files = reads.get(source, [])
        headers = tuple(h for h in SLOW_HEADERS if any(f.endswith("/" + h) for f in files))
        alike[Batch(tuple(flags_of(command)), headers)].append(source)
    return alike


def precompile(batch: Batch, folder: Path) -> list[str]:
    """Returns the flags that use the result."""
    header, result = folder / "slow.h", folder / "slow.pch"
    header.write_text("".join(f"#include <{name}>\n" for name in batch.headers))
    options = ["-fpch-instantiate-templates", "-x", "c++-header"]
    subprocess.run([COMPILER, *batch.flags, *options, header, "-o", result], check=True)
    return ["-include-pch", str(result)]


def is_clean(source: Path, flags: list[str]) -> bool:
    start = time.monotonic()
    result = subprocess.run(
        [TIDY, "--quiet", f"--config-file={CONFIG}", source, "--", *flags],
        check=False,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    found = f"{result.stdout}{TIDY} exited with {result.returncode}\n" if result.returncode else ""
    print(f"{found}{time.monotonic() - start:5.1f} s  {source.relative_to(ROOT)}", flush=True)
    return not found


def tidy(batch: Batch, sources: list[Path]) -> list[Path]:
    """Returns those that are clean."""
    with tempfile.TemporaryDirectory() as scratch:
        flags = list(batch.flags)
        if batch.headers and len(sources) >= FEWEST_SHARING:
            flags += precompile(batch, Path(scratch))
        return [source for source in sources if is_clean(source, flags)]


def main(build: Path, sources: list[Path]) -> bool:
    every = json.loads((build / "compile_commands.json").read_text())
    known: dict[Path, CompileCommand] = {Path(entry["file"]).resolve(): entry for entry in every}
    commands = {source: command for source, command in known.items() if source in sources}
    orphans = [source for source in sources if source not in known]
    for source in orphans:
        print(f"{source.relative_to(ROOT)}: error: no CMake target compiles this file")

    generate_headers(build)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        database = Path(scratch) / "compile_commands.json"
        database.write_text(json.dumps(list(commands.values())))
        reads = files_read(database)
    markers = {source: clean_marker(commands[source], files) for source, files in reads.items()}
    due = {s: commands[s] for s in commands if s not in markers or not markers[s].exists()}
    print(f"{len(due)} to check, {len(commands) - len(due)} unchanged and clean", flush=True)
    clean = 0
    largest_first = sorted(batches(due, reads).items(), key=lambda item: -len(item[1]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for source in itertools.chain.from_iterable(pool.map(lambda b: tidy(*b), largest_first)):
            clean += 1
            if source in markers:
                markers[source].touch()
    return clean == len(due) and not orphans


if __name__ == "__main__":
    build_directory, *source_files = (Path(argument).resolve() for argument in sys.argv[1:])
    sys.exit(0 if main(build_directory, source_files) else 1)
