"""Usage: tidy.py BUILD_DIRECTORY SOURCE...

Runs clang-tidy on each source that it has not yet found clean. A clean result is remembered under a
hash of all that could change it: the tool, its configuration, the compile command, and every file
that the source reads. The repository's own path is left out, so that clones share results.

Most of the time goes to parsing the same headers. So when much is due, as on a new machine, a
target's sources are first checked as one file, much as the build compiles them, and alone only if
that finds something. The few sources of a change are always checked alone, since a neighbour can
hide a missing include.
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

TIDY = "clang-tidy-22"  # Unlike those before 21, it spends no time on matching system headers.
SCAN = "clang-scan-deps-22"
ROOT = Path(__file__).resolve().parent.parent
CONFIG = ROOT / ".clang-tidy"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "paceline" / "tidy"
MOST_CHECKED_ALONE = 60
BATCH_SIZE = 10

CompileCommand = dict[str, str]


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


def batches(commands: dict[Path, CompileCommand]) -> list[list[Path]]:
    """Of sources that one target compiles alike."""
    alike: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for source, command in commands.items():
        target = command["command"].partition(" -o ")[2].partition(".dir/")[0]
        alike[target, source.suffix, *flags_of(command)].append(source)
    size = BATCH_SIZE if len(commands) > MOST_CHECKED_ALONE else 1
    return [group[i : i + size] for group in alike.values() for i in range(0, len(group), size)]


def findings(source: Path, command: CompileCommand, *options: str) -> str:
    result = subprocess.run(
        [TIDY, "--quiet", f"--config-file={CONFIG}", *options, source, "--", *flags_of(command)],
        check=False,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return f"{result.stdout}{TIDY} exited with {result.returncode}\n" if result.returncode else ""


def are_clean_together(sources: list[Path], command: CompileCommand) -> bool:
    """They are joined and not included, since some checks look at the main file only."""
    with tempfile.NamedTemporaryFile("w", suffix=sources[0].suffix) as joined:
        joined.writelines(source.read_text() for source in sources)
        joined.flush()
        return not findings(Path(joined.name), command, "--checks=-readability-duplicate-include")


def tidy(batch: list[Path], commands: dict[Path, CompileCommand]) -> list[Path]:
    """Returns those that are clean."""
    start = time.monotonic()
    together = len(batch) > 1 and are_clean_together(batch, commands[batch[0]])
    found = {source: "" if together else findings(source, commands[source]) for source in batch}
    names = (" + " if together else ", ").join(str(source.relative_to(ROOT)) for source in batch)
    print(f"{''.join(found.values())}{time.monotonic() - start:5.1f} s  {names}", flush=True)
    return [source for source in batch if not found[source]]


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
        markers = {
            source: clean_marker(commands[source], inputs)
            for source, inputs in files_read(database).items()
        }
    due = {s: commands[s] for s in commands if s not in markers or not markers[s].exists()}
    print(f"{len(due)} to check, {len(commands) - len(due)} unchanged and clean", flush=True)
    clean = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for source in itertools.chain.from_iterable(pool.map(lambda b: tidy(b, due), batches(due))):
            clean += 1
            if source in markers:
                markers[source].touch()
    return clean == len(due) and not orphans


if __name__ == "__main__":
    build_directory, *source_files = (Path(argument).resolve() for argument in sys.argv[1:])
    sys.exit(0 if main(build_directory, source_files) else 1)
