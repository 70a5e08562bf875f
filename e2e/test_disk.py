"""A full or read-only disk is named, costs no checkpoint, and may be mended under a live job."""

import contextlib
import shutil

import pytest

from e2e.harness import jobs
from e2e.harness.namespaces import Disk
from e2e.harness.output import Output
from e2e.harness.program import BAD_INPUT, paceline

pytestmark = pytest.mark.usefixtures("needs_namespaces")


@pytest.fixture
def disk(tmp_path):
    with contextlib.closing(Disk(tmp_path / "disk", megabytes=4)) as disk:
        yield disk


@pytest.fixture
def launch_on_disk(disk, launch):
    def launch_on_disk(spec):
        run = launch(spec, out="disk/out", wrapper=disk.wrapper)
        run.out = Output(disk.view / "out")
        return run

    return launch_on_disk


def check_trouble(run, cause):
    """The job says what is wrong, trains on, and still has a checkpoint to go back to."""
    run.wait_for(lambda: cause in str(run.status()["warnings"]), f"a warning of '{cause}'")
    run.wait_for(lambda: cause in run.console(), "the console to say so too")
    run.wait_for(lambda: run.status("ps-0")["step"] == jobs.STEPS, "the last step")
    assert 0 < run.out.checkpoints()[-1] < jobs.STEPS
    paceline("inspect", run.out.path)


def test_a_full_disk(undisturbed, disk, launch_on_disk):
    spec = jobs.synthetic(checkpoint={"everySteps": 20, "keep": 1})
    run = launch_on_disk(spec)
    run.wait_for(lambda: any(run.out.checkpoints()), "a checkpoint")
    run.wait_for(lambda: disk.fill() and run.status()["warnings"], "the disk to stay full")

    check_trouble(run, "No space left on device")
    disk.fill().unlink()
    assert run.finish() == undisturbed(spec)


def test_a_disk_that_turns_read_only(undisturbed, disk, launch_on_disk):
    spec = jobs.synthetic()
    run = launch_on_disk(spec)
    run.wait_for(lambda: any(run.out.checkpoints()), "a checkpoint")
    # A whole file system cannot be made read-only while the ledger is open on it.
    checkpoints = disk.path / "out/checkpoints"
    disk.run("mount", "--bind", "--read-only", checkpoints, checkpoints)

    check_trouble(run, "Read-only file system")
    disk.run("umount", "--lazy", checkpoints)
    assert run.finish() == undisturbed(spec)


def test_checkpoints_may_have_a_mount_of_their_own(undisturbed, disk, launch_on_disk):
    spec = jobs.synthetic(checkpoint={"everySteps": 20, "keep": 1})
    run = launch_on_disk(spec)
    run.wait_for(lambda: any(run.out.checkpoints()), "a checkpoint")
    checkpoints = disk.path / "out/checkpoints"
    disk.run("mount", "--bind", checkpoints, checkpoints)
    assert run.finish() == undisturbed(spec)
    assert run.out.checkpoints() == [jobs.STEPS]


def test_a_job_does_not_start_on_a_read_only_disk(disk, launch_on_disk, interrupted):
    shutil.copytree(interrupted.path, disk.view / "out")
    disk.run("mount", "-o", "remount,ro", disk.path)

    assert "Read-only file system" in launch_on_disk(jobs.synthetic()).expect(BAD_INPUT)
    paceline("inspect", disk.view / "out")
