"""The folder that holds the jobs which one release has left behind."""

import shutil
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class StoredJob:
    release: Path
    name: str

    def __str__(self) -> str:
        return f"{self.release.name}/{self.name}"

    @property
    def file(self) -> Path:
        """The job file, relative to a copy of the inputs."""
        return Path(f"{self.name}.yaml")

    @property
    def finished(self) -> bool:
        return self.name.endswith("-finished")

    @property
    def directory(self) -> Path:
        """The job's directory, as the release left it."""
        return self.release / "jobs" / self.name

    @property
    def expected(self) -> Path:
        """The model and the result of the release's own uninterrupted run."""
        return self.release / "expected" / self.name

    def copy_inputs(self, folder: Path) -> None:
        shutil.copytree(self.release / "inputs", folder, dirs_exist_ok=True)


def stored_jobs(release: str = "*") -> list[StoredJob]:
    files = sorted(Path(__file__).parent.glob(f"{release}/inputs/*.yaml"))
    return [StoredJob(file.parents[1], file.stem) for file in files]
