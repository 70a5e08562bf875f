"""Usage: tidy.py BUILD_DIRECTORY SOURCE...

Runs clang-tidy on each source that it has not yet found clean. A clean result is remembered under a
hash of all that could change it: the tool, its configuration, the compile command, and every file
that the source reads. The repository's own path is left out, so that clones share results.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-22"  # Unlike those before 21, it spends no time on matching system headers.
SCAN = "clang-scan-deps-22"
ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "paceline" / "tidy"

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
def settings(folder: Path) -> str:
    return output_of(TIDY, "--version") + output_of(TIDY, "--dump-config", folder / "any.cc", "--")


def clean_marker(source: Path, command: CompileCommand, inputs: list[str]) -> Path:
    parts = [settings(source.parent), command["command"], *(f + digest(f) for f in inputs)]
    text = "\n".join(parts).replace(str(ROOT), "")
    return CACHE / hashlib.sha256(text.encode()).hexdigest()


def tidy(source: Path, database: Path, marker: Path | None) -> bool:
    start = time.monotonic()
    result = subprocess.run(
        [TIDY, "--quiet", "-p", str(database.parent), str(source)],
        check=False,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    clean = result.returncode == 0
    if clean and marker:
        marker.touch()
    findings = "" if clean else result.stdout
    print(f"{findings}{time.monotonic() - start:5.1f} s  {source.relative_to(ROOT)}", flush=True)
    return clean


def main(build: Path, sources: list[Path]) -> bool:
    every = json.loads((build / "compile_commands.json").read_text())
    known: dict[Path, CompileCommand] = {Path(entry["file"]).resolve(): entry for entry in every}
    commands = {source: known[source] for source in sources if source in known}
    orphans = [source for source in sources if source not in known]
    for source in orphans:
        print(f"{source.relative_to(ROOT)}: error: no CMake target compiles this file")

    generate_headers(build)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        database = Path(scratch) / "compile_commands.json"
        database.write_text(json.dumps(list(commands.values())))
        markers = {
            source: clean_marker(source, commands[source], inputs)
            for source, inputs in files_read(database).items()
        }
        due = [s for s in commands if s not in markers or not markers[s].exists()]
        print(f"{len(due)} to check, {len(commands) - len(due)} unchanged and clean", flush=True)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            results = list(pool.map(lambda s: tidy(s, database, markers.get(s)), due))
    return all(results) and not orphans


if __name__ == "__main__":
    build_directory, *source_files = (Path(argument).resolve() for argument in sys.argv[1:])
    sys.exit(0 if main(build_directory, source_files) else 1)
