"""No command destroys a file that is not its own, or writes into another job's directory."""

import shutil
import signal
from pathlib import Path

import pytest

from e2e.harness import jobs
from e2e.harness.output import Output
from e2e.harness.program import BAD_INPUT, FAILED, paceline

QUICK = jobs.synthetic(steps=40, compute_ms=0, servers=0)
COORDINATORS = [
    *("model.safetensors", "model.safetensors.partial", "result.json", "steps.jsonl"),
    *("events.jsonl", "job", "job/notes", "checkpoints/partial/a", "profile/a/b/step-9.json"),
]
LAUNCHERS = ["spec.json", "secret", "processes.json"]


def plant(folder, name):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("mine")


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("run", name) for name in COORDINATORS + LAUNCHERS),
        *(("coordinator", name) for name in COORDINATORS),
    ],
)
def test_a_folder_with_a_file_that_the_job_would_replace_is_refused(tmp_path, command, name):
    out, file = tmp_path / "out", jobs.write(QUICK, tmp_path / "job.yaml")
    plant(out, name)
    (tmp_path / "token").write_text("0123456789abcdef" * 2)
    token = ["--token-file", tmp_path / "token"] if command == "coordinator" else []
    before = everything_in(out)

    said = paceline(command, "-f", file, "--out", out, *token, status=BAD_INPUT).stderr

    assert Path(name).parts[0] in said
    assert "another --out" in said
    assert everything_in(out) == before


def test_other_files_may_share_the_folder(launch, tmp_path):
    names = ["train.py", "checkpoints/best.pt", "logs/mine.log", "tensorboard/earlier"]
    for name in names:
        plant(tmp_path / "out", name)

    launch(QUICK).finish()

    assert {(tmp_path / "out" / name).read_text() for name in names} == {"mine"}


@pytest.mark.parametrize("command", ["export", "report", "profile"])
def test_an_output_replaces_only_a_file_of_its_own_kind(launch, tmp_path, command):
    run = launch(QUICK | {"profile": {"steps": [5]}})
    run.finish()
    out, mine = run.out.path, tmp_path / "train.py"
    mine.write_text("mine")
    before = everything_in(out)

    for target in (mine, out / "job", out / "steps.jsonl", run.out.checkpoint(40) / "arrays.bin"):
        assert "another -o" in paceline(command, out, "-o", target, status=BAD_INPUT).stderr

    assert (everything_in(out), mine.read_text()) == (before, "mine")
    for _ in ("new", "again"):
        paceline(command, out, "-o", tmp_path / "output")


def test_only_its_last_checkpoint_replaces_a_finished_jobs_model(launch):
    run = launch(QUICK)
    digest = run.finish()

    paceline("export", run.out.path, "--step", 0, "-o", run.out.model, status=BAD_INPUT)
    assert run.out.check_success() == digest

    run.out.model.write_bytes(b"damaged")
    paceline("export", run.out.path, "-o", run.out.model)
    assert run.out.check_success() == digest


def remove(path):
    shutil.rmtree(path)


def rename(path):
    path.rename(path.with_name("moved"))


def empty(path):
    for each in path.iterdir():
        shutil.rmtree(each) if each.is_dir() else each.unlink()


@pytest.mark.parametrize("displace", [remove, rename, empty])
def test_a_job_whose_directory_goes_fails_and_leaves_the_next_job_alone(launch, displace):
    old = launch(
        jobs.synthetic(steps=jobs.ENDLESS, servers=0, seed=2, checkpoint={"everySteps": 2})
    )
    old.wait_for_trainers([0, 1])
    trainer = old["trainer-0"].process
    # Frozen, it cannot notice before the new job is there.
    frozen = [old.launcher, old["coordinator-0"].process]
    for process in frozen:
        process.signal(signal.SIGSTOP)
    old.processes()
    displace(old.out.path)
    new = launch(QUICK)
    new.finish()
    before = everything_in(new.out.path)

    trainer.signal(signal.SIGKILL)  # Its replacement opens a log.
    for process in reversed(frozen):
        process.signal(signal.SIGCONT)

    assert "was removed or renamed while the job ran" in old.expect(FAILED)
    assert everything_in(new.out.path) == before


def test_a_job_whose_files_are_deleted_fails(launch):
    run = launch(jobs.synthetic(steps=jobs.ENDLESS))
    run.wait_for_step(1)

    (run.out.path / "steps.jsonl").unlink()

    assert "steps.jsonl was removed" in run.expect(FAILED)


def test_a_coordinator_alone_notices_and_leaves_a_renamed_directory_whole(by_hand, tmp_path):
    job = by_hand(jobs.synthetic(steps=jobs.ENDLESS))
    job.start_all()
    job.wait_for_step(1)

    rename(job.out.path)

    assert job.wait() == FAILED
    assert not job.out.path.exists()
    assert "renamed" in Output(tmp_path / "moved").result()["message"]
    paceline("verify", tmp_path / "moved")
