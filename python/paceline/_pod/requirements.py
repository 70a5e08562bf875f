"""Installs a job's requirements in a pod, at the same versions in all its pods.

    requirements.py (resolve | pin) VENV REQUIREMENTS PINS

They go into a virtual environment that also sees the image's packages, so pip adds only what the
image lacks, and needs no right to change it. `resolve` prints the versions that it got. The
operator makes the first that it sees the job's, and writes them to PINS in every pod. `pin` waits
for that, and installs again if this pod got others.

This runs as a script, and uses nothing but the standard library.
"""

import hashlib
import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import signal
import site
import subprocess
import sys
import time
import venv
from pathlib import Path

# As in operator/pod/layout.h: another pod would fail alike.
_CANNOT_PREPARE = 78
_INTERRUPTED = 130
_POLL_SECONDS = 0.1


class InstallError(Exception):
    pass


class Environment:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._python = folder / "bin/python"
        self._packages = folder / "site-packages"

    def install(self, requirements: Path, constraints: Path | None) -> None:
        self._create()
        command = [str(self._python), "-m", "pip", "install", "--no-input", "--no-cache-dir"]
        command += ["--disable-pip-version-check", f"--requirement={requirements.absolute()}"]
        if constraints:
            command.append(f"--constraint={constraints}")
        if subprocess.run(command, check=False).returncode != 0:
            at = " at the versions of the job's other workers" if constraints else ""
            raise InstallError(f"pip could not install {requirements}{at}")

    def pins(self) -> str:
        """A constraints file. It has no URL, since one may hold a password."""
        found = importlib.metadata.distributions(path=[str(self._packages)])
        # A tag can move, and bring a replacement another PyTorch.
        given = importlib.metadata.distributions(path=site.getsitepackages())
        versions = sorted(f"{each.metadata['Name']} {each.version}" for each in given)
        digest = hashlib.sha256("\n".join(versions).encode()).hexdigest()
        return f"# The image's packages: {digest[:16]}\n" + "".join(sorted(map(_pin, found)))

    def _create(self) -> None:
        venv.EnvBuilder(clear=True, symlinks=True).create(self._folder)
        version = "python{}.{}".format(*sys.version_info)
        self._packages.symlink_to(f"lib/{version}/site-packages")
        own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        lines = [f"import site; site.addsitedir({p!r})\n" for p in own + site.getsitepackages()]
        (self._packages / "paceline-image.pth").write_text("".join(lines))
        if (settings := Path(sys.prefix, "pip.conf")).is_file():
            shutil.copy(settings, self._folder)
        if importlib.util.find_spec("pip") is not None:
            return
        if subprocess.run([self._python, "-m", "ensurepip"], check=False).returncode != 0:
            raise InstallError("the image's Python has neither pip nor ensurepip")


def _pin(distribution: importlib.metadata.Distribution) -> str:
    """What came from a URL can change and keep its version, so it has its commit or hash too."""
    name = re.sub(r"[-_.]+", "-", distribution.metadata["Name"]).lower()
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    exact = origin.get("vcs_info", {}).get("commit_id") or origin.get("archive_info", {}).get(
        "hash"
    )
    return f"{name}=={distribution.version}" + (f"  # {exact}\n" if exact else "\n")


def _resolve(environment: Environment, requirements: Path, pins: Path) -> None:
    environment.install(requirements, pins if pins.read_text() else None)
    print(json.dumps({"pins": environment.pins()}))


def _follow_pins(environment: Environment, requirements: Path, pins: Path) -> None:
    while not (wanted := pins.read_text()):
        time.sleep(_POLL_SECONDS)
    if environment.pins() != wanted:
        environment.install(requirements, pins)
    ours, theirs = set(environment.pins().splitlines()), set(wanted.splitlines())
    if ours != theirs:
        raise InstallError(
            f"this pod got {sorted(ours - theirs)} where the job has {sorted(theirs - ours)}. "
            "Name a commit or a file that does not change, and an image tag that does not either"
        )


def main() -> int:
    step, folder, requirements, pins = sys.argv[1:]
    # A container's first process gets only the signals that it handles.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(_INTERRUPTED))
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # So that the log is in order.
    try:
        run = _resolve if step == "resolve" else _follow_pins
        run(Environment(Path(folder)), Path(requirements), Path(pins))
    except InstallError as error:
        print(error)
        # Once another pod has installed it, the fault is not the file's, and may pass.
        return 1 if Path(pins).read_text() else _CANNOT_PREPARE
    return 0


if __name__ == "__main__":
    sys.exit(main())
