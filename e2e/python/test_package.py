"""The package as users get it: in a new environment, far from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.harness.program import ROOT

pytestmark = [pytest.mark.usefixtures("torch"), pytest.mark.timeout(1200)]


@pytest.fixture
def run(tmp_path):
    """Runs a command in a new virtual environment, which borrows only PyTorch and NumPy."""
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--system-site-packages", venv], check=True)
    ours = ("PYTHONPATH", "PACELINE_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    environment["PATH"] = f"{venv}/bin:{environment['PATH']}"

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True, check=False
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.soak)])
def test_an_installed_package_trains_the_example(run, tmp_path, source):
    if source == "wheel":
        run("pip", "wheel", "--no-deps", "--wheel-dir=dist", ROOT)
        (wheel,) = tmp_path.glob("dist/paceline-*-py3-none-linux_x86_64.whl")
        run("pip", "install", wheel)
    else:
        run("pip", "install", f"git+{ROOT.as_uri()}")

    package = Path(run("python", "-c", "import paceline; print(paceline.__path__[0])").strip())
    assert package.is_relative_to(tmp_path)
    assert {"py.typed", "libpaceline.so"} <= {file.name for file in package.iterdir()}
    assert run("sh", "-c", "command -v paceline").strip() == str(tmp_path / "venv/bin/paceline")

    run("cp", "-r", ROOT / "examples", ".")
    run("paceline", "run", "--out=out", "--", "python", "examples/cnn.py", "--steps=20")
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert (result["state"], result["step"]) == ("Succeeded", 20)
    assert result["metrics"]["testAccuracy"] > 0.3
