"""What a worker's pod runs to install a job's requirements, here with no pod around it."""

import json
import subprocess
import sys

import pytest

from e2e.harness.program import ROOT
from e2e.harness.wheels import publish

SCRIPT = ROOT / "python/paceline/_pod/requirements.py"
CANNOT_PREPARE = 78


@pytest.fixture
def pod(tmp_path):
    (tmp_path / "pins").touch()

    def pod(step, requirements, status=0):
        options = f"--no-index\n--find-links {tmp_path}/index\n"
        (tmp_path / "requirements.txt").write_text(options + requirements)
        command = [sys.executable, SCRIPT, step, tmp_path / "venv", "requirements.txt", "pins"]
        done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=False)
        assert done.returncode == status, done.stdout
        return done.stdout

    return pod


def test_a_pod_that_got_newer_versions_goes_back_to_the_jobs(pod, tmp_path):
    publish(tmp_path / "index", "outer", "1.0", needs="inner")
    publish(tmp_path / "index", "inner", "1.0", "VALUE = 1")
    first = json.loads(pod("resolve", "outer\nnumpy").splitlines()[-1])["pins"]
    assert first.splitlines()[1:] == ["inner==1.0", "outer==1.0"]  # The image has NumPy.

    publish(tmp_path / "index", "inner", "2.0", "VALUE = 2")
    assert "inner==2.0" in pod("resolve", "outer\nnumpy").splitlines()[-1]
    (tmp_path / "pins").write_text(first)
    pod("pin", "outer\nnumpy")
    check = "import inner, numpy; assert inner.VALUE == 1"
    subprocess.run([tmp_path / "venv/bin/python", "-c", check], check=True)


def test_a_file_that_changes_under_its_version_is_noticed(pod, tmp_path):
    wheel = publish(tmp_path / "index", "inner", "1.0", "VALUE = 1")
    pins = json.loads(pod("resolve", f"inner @ {wheel.as_uri()}").splitlines()[-1])["pins"]
    assert str(tmp_path) not in pins
    (tmp_path / "pins").write_text(pins)
    publish(tmp_path / "index", "inner", "1.0", "VALUE = 2")
    pod("resolve", f"inner @ {wheel.as_uri()}")
    assert "where the job has" in pod("pin", f"inner @ {wheel.as_uri()}", status=1)


def test_only_a_requirement_that_no_pod_has_installed_is_hopeless(pod, tmp_path):
    assert "misspelt" in pod("resolve", "misspelt", status=CANNOT_PREPARE)
    (tmp_path / "pins").write_text("withdrawn==1.0\n")
    assert "the job's other workers" in pod("resolve", "withdrawn", status=1)
