"""Running a job again in the directory that it left."""

import contextlib
import json
import shutil
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from e2e.harness import jobs
from e2e.harness.program import BAD_INPUT, FAILED, paceline
from e2e.harness.waiting import wait_for

QUICK = jobs.synthetic(compute_ms=0, checkpoint={"keep": 100})


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("servers", "workers", "transport"),
    [(1, 3, "tcp"), pytest.param(2, 1, "grpc", marks=pytest.mark.sanitize), (5, 4, "auto")],
)
def test_saved_on_three_servers_it_resumes_on_any(
    launch, undisturbed, interrupted, servers, workers, transport
):
    saved = interrupted.checkpoints()[-1]
    history = interrupted.ledger()[:saved]

    run = launch(QUICK, "--ps", servers, "--workers", workers, f"--set=spec.transport={transport}")

    assert run.finish() == undisturbed(QUICK)
    assert run.out.ledger()[:saved] == history, "it started again from an earlier step"


def test_it_resumes_after_everything_died_in_mid_checkpoint(launch, undisturbed):
    spec = jobs.synthetic(shapes=[(1 << 20,)], steps=40, servers=3, checkpoint={"everySteps": 3})
    digest = undisturbed(spec)
    run = launch(spec)
    run.wait_for(lambda: any(run.out.checkpoints()), "a checkpoint")
    coordinator = run["coordinator-0"].process

    def half_written():
        with contextlib.suppress(FileNotFoundError):
            return (run.out.path / "checkpoints/partial/arrays.bin").stat().st_size > 0

    def caught():
        if not half_written():
            return False
        coordinator.signal(SIGSTOP)
        return half_written() or coordinator.signal(SIGCONT)

    wait_for(caught, "a checkpoint to be caught half written", interval=0.0005)
    run.kill_everything()
    saved = run.out.checkpoints()[-1]
    history = run.out.ledger()[:saved]
    assert half_written()

    assert launch(spec, "--ps", 2, "--workers", 3).finish() == digest
    assert run.out.ledger()[:saved] == history
    assert not half_written()


@pytest.mark.parametrize("strategy", ["ps", "allreduce"])
def test_a_restore_reads_each_byte_once(launch, strategy):
    table = {"rows": 300_000, "width": 16, "ids": 50}
    spec = jobs.synthetic(model={"tables": [table]}, strategy=strategy, checkpoint={}, steps=2)
    first = launch(spec)
    first.finish()
    size = (first.out.checkpoint(2) / "arrays.bin").stat().st_size
    first.out.model.unlink()  # Or it would be read too, for its digest.

    run = launch(spec | {"steps": jobs.ENDLESS}, "--ps", 4, "--workers", 3)
    run.wait_for_step(4)
    counts = Path(f"/proc/{run['coordinator-0'].process.pid}/io").read_text()
    assert size <= int(counts.split()[1]) < 1.1 * size


def test_a_schedule_and_the_sample_order_go_on_where_they_were(launch, undisturbed, images):
    optimizer = {"adamw": {}, "schedule": {"warmupSteps": 10, "cosine": {}}}
    spec = jobs.mlp(images, epochs=250, optimizer=optimizer, checkpoint={"everySteps": 7})
    run = launch(spec)
    run.wait_for(lambda: any(run.out.checkpoints()), "a checkpoint")
    run.kill_everything()
    assert run.out.checkpoints()[-1] < 1000

    assert launch(spec, "--workers", 1, "--ps", 1).finish() == undisturbed(spec)


DAMAGE = {
    "a flipped bit": lambda path: flip_a_bit(path / "arrays.bin"),
    "short data": lambda path: (path / "arrays.bin").write_bytes(b"short"),
    "a changed manifest": lambda path: flip_a_bit(path / "manifest"),
    "no manifest": lambda path: (path / "manifest").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_named_and_passed_over(launch, undisturbed, interrupted, damage):
    *_, good, bad = interrupted.checkpoints()
    history, path = interrupted.ledger()[:good], interrupted.checkpoint(bad)
    DAMAGE[damage](path)
    evidence = contents(path)

    listed = json.loads(paceline("inspect", interrupted.path, "--json", status=FAILED).stdout)
    (entry,) = (entry for entry in listed["checkpoints"] if not entry["whole"])
    assert entry["step"] == bad
    assert "damaged" in entry["problem"]

    run = launch(QUICK)
    assert run.finish() == undisturbed(QUICK)
    assert path.name in run.console()
    assert run.out.ledger()[:good] == history
    assert contents(path.with_suffix(".damaged")) == evidence


def test_a_rollback_passes_over_a_checkpoint_damaged_meanwhile(launch, undisturbed):
    spec = jobs.synthetic(checkpoint={})
    run = launch(spec)
    run.wait_for_step(10)
    paceline("checkpoint", run.out.path)
    path = run.out.checkpoint(run.out.checkpoints()[-1])
    flip_a_bit(path / "arrays.bin")
    run.signal("ps-1", SIGKILL)

    assert run.finish() == undisturbed(spec)
    assert path.name in run.console()


def test_without_a_whole_checkpoint_it_does_not_quietly_start_again(launch, interrupted):
    for step in interrupted.checkpoints():
        flip_a_bit(interrupted.checkpoint(step) / "arrays.bin")
    before = contents(interrupted.path / "checkpoints")

    assert "no checkpoint is whole" in launch(QUICK).expect(FAILED)
    assert contents(interrupted.path / "checkpoints") == before


def refusal(launch, out, spec, *arguments):
    def lasting():
        return contents(out.path / "checkpoints"), out.ledger(), (out.path / "job").read_bytes()

    before = lasting()
    console = launch(spec, *arguments).expect(BAD_INPUT)
    assert lasting() == before
    return console


def test_a_checkpoint_of_a_newer_format_is_refused_untouched(launch, interrupted):
    manifest = interrupted.checkpoint(interrupted.checkpoints()[-1]) / "manifest"
    manifest.write_text(manifest.read_text().replace("checkpoint 3 ", "checkpoint 4 ", 1))

    assert f"{manifest} has format version 4" in refusal(launch, interrupted, QUICK)


def test_a_checkpoint_of_another_job_is_refused_untouched(launch, interrupted):
    other = launch(QUICK, out="other")
    other.finish()
    foreign = shutil.copytree(other.out.checkpoint(jobs.STEPS), interrupted.checkpoint(jobs.STEPS))

    assert f"{foreign} belongs to another job" in refusal(launch, interrupted, QUICK)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("spec.seed=2", "spec.seed: was 1, is now 2"),
        ("spec.microBatches=5", "spec.microBatches: was 4, is now 5"),
        ("spec.optimizer.adam.lr=0.5", "spec.optimizer.adam.lr: was 0.01, is now 0.5"),
        ("spec.model.synthetic.tensors[1].shape=[34]", "spec.model.synthetic.tensors"),
        ("metadata.name=other", "metadata.name"),
    ],
)
def test_a_different_job_is_refused_with_the_difference(launch, interrupted, change, words):
    assert words in refusal(launch, interrupted, QUICK, "--set", change)


def test_the_default_cut_is_kept_for_life(launch, undisturbed):
    spec = jobs.synthetic(workers=4, microBatches=None)
    run = launch(spec)
    run.wait_for_step(10)
    assert run.interrupt() < jobs.STEPS

    resumed = launch(jobs.synthetic(workers=1, microBatches=None, compute_ms=0))
    assert resumed.finish() == undisturbed(jobs.synthetic(microBatches=4))


def test_two_launchers_cannot_share_a_directory(launch, undisturbed):
    spec = jobs.synthetic()
    first = launch(spec)
    first.wait_for_trainers([0, 1])
    first.signal("ps-1", SIGSTOP)  # However long the second takes, the first is still there.
    roles = first.wait_for(lambda: len(first.roles()) == 7 and first.roles(), "every role")

    assert str(first.out.path) in launch(spec).expect(BAD_INPUT)

    assert first.roles() == roles
    first.signal("ps-1", SIGCONT)
    assert first.finish() == undisturbed(spec)


def test_a_finished_job_exits_0_and_trains_no_more(launch):
    first = launch(QUICK)
    digest = first.finish()
    ledger, result = first.out.ledger(), first.out.result()

    assert launch(QUICK, "--workers", 3).finish() == digest
    assert (first.out.ledger(), first.out.result()) == (ledger, result)
