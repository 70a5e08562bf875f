"""Runs the jobs of a release's folder with the program under test, and stores what they leave."""

import argparse
import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from e2e.harness.output import Output
from e2e.harness.run import Run
from e2e.releases.release import StoredJob, stored_jobs

# These have the token, or the names, addresses and paths of the machine.
_PRIVATE = shutil.ignore_patterns("secret", "logs", "processes.json", "tensorboard")
_ATTEMPTS = 20


def _run_whole(job: StoredJob) -> Output:
    with Run(job.file, Path("whole")) as run:
        run.finish()
    return run.out


def _run_half(job: StoredJob, steps: int) -> Output:
    """Tries again if a quick job has all but ended before the signal arrives."""
    for attempt in range(_ATTEMPTS):
        with Run(job.file, Path(f"half-{attempt}")) as run, contextlib.suppress(AssertionError):
            run.poll_interval = 0.001
            run.wait_for_step(steps // 3 + 1)
            if run.interrupt() <= 3 * steps // 4:
                return run.out
    sys.exit(f"{job} could not be stopped half way; give it more steps, or slower ones")


def record(job: StoredJob) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        job.copy_inputs(Path(folder))
        whole = _run_whole(job)
        left = whole if job.finished else _run_half(job, whole.step())
        job.expected.mkdir(parents=True)
        for name in ("model.safetensors", "result.json"):
            shutil.copy(whole.path / name, job.expected)
        shutil.copytree(left.path, job.directory, ignore=_PRIVATE)
        print(f"{job}: step {left.checkpoints()[-1]} of {whole.step()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="the name of a folder in e2e/releases")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for job in stored_jobs(parser.parse_args().release):
        if not job.directory.exists():
            record(job)


if __name__ == "__main__":
    main()
