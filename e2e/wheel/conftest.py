import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.harness.program import ROOT
from e2e.wheel.root import Root


@pytest.fixture(scope="session")
def wheel():
    (wheel,) = ROOT.glob("dist/paceline-*-py3-none-manylinux_2_28_x86_64.whl")
    return wheel


@pytest.fixture(scope="session")
def make_root(tmp_path_factory):
    folder = subprocess.check_output([ROOT / "scripts/portable-libraries"], text=True).strip()
    sysroot = Path(folder, "conda/x86_64-conda-linux-gnu/sysroot")

    def make_root(*borrowed):
        root = Root(tmp_path_factory.mktemp("root"), sysroot, borrowed)
        assert "version 2.28" in root.run("/lib64/libc.so.6")
        return root

    return make_root


@pytest.fixture(scope="session")
def install(make_root, wheel):
    """Makes a root with the wheel in /venv, which has the packages of the Python in `prefix`."""

    def install(prefix):
        root = make_root(prefix)
        shutil.copy(wheel, root.outside("/home"))
        root.run(prefix / "bin/python", "-m", "venv", "--system-site-packages", "/venv")
        root.run("pip", "install", "--no-index", wheel.name)
        return root

    return install


@pytest.fixture(scope="session")
def installed(install, torch):
    """With the tests' own Python and PyTorch, which conda-forge builds for an old glibc."""
    return install(Path(sys.prefix))


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    """What `make image` puts at /opt/paceline."""
    tree = tmp_path_factory.mktemp("tree")
    subprocess.run([ROOT / "scripts/program-tree", ROOT / "build-portable", tree], check=True)
    return tree
