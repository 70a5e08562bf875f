"""A file system that has glibc 2.28 and nothing else, not even a shell. Entering it needs root."""

import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path


class Root:
    def __init__(self, path: Path, sysroot: Path, borrowed: Iterable[Path] = ()) -> None:
        """Each borrowed folder of the host is seen inside at its own path, and is read-only."""
        self.path = path
        self._borrowed = list(borrowed)
        shutil.copytree(sysroot / "lib64", path / "lib64", symlinks=True)
        for folder in ("/dev", "/etc", "/proc", "/tmp", "/home", *self._borrowed):
            self.outside(folder).mkdir(parents=True, exist_ok=True)
        self.write("/etc/passwd", "root:x:0:0::/home:\n")

    def outside(self, inside: str | Path) -> Path:
        return self.path / Path(inside).relative_to("/")

    def write(self, inside: str, text: str) -> None:
        self.outside(inside).parent.mkdir(parents=True, exist_ok=True)
        self.outside(inside).write_text(text)

    def run(
        self, *command: object, status: int = 0, variables: Mapping[str, str] | None = None
    ) -> str:
        """Runs a command in /home, with none of the host's variables, and returns all it prints."""
        environment = {"PATH": "/venv/bin", "HOME": "/home", **(variables or {})}
        steps: list[list[object]] = [
            ["mount", "--rbind", "/dev", self.outside("/dev")],
            ["mount", "--types", "proc", "proc", self.outside("/proc")],
            *(["mount", "-o", "bind,ro", each, self.outside(each)] for each in self._borrowed),
            [
                *("exec", "env", "-i", *(f"{name}={text}" for name, text in environment.items())),
                *(shutil.which("unshare"), f"--root={self.path}", "--wd=/home", *command),
            ],
        ]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        # The mounts and every process end with the namespaces.
        done = subprocess.run(
            ["unshare", "--mount", "--pid", "--kill-child", "sh", "-c", script],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert done.returncode == status, f"exit status {done.returncode}\n{done.stdout}"
        return done.stdout
