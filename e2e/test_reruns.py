"""Running a job again where it has finished, or with other data, claims no more than happened."""

import json
import shutil
import signal
import time
from pathlib import Path

import pytest

from e2e import reference
from e2e.harness import jobs
from e2e.harness.modes import mode
from e2e.harness.program import BAD_INPUT, paceline
from e2e.harness.run import failure, final_weights


def quick(**fields):
    return jobs.synthetic(compute_ms=0, **{"steps": 30} | fields)


def refusal(launch, out, *arguments):
    before = out.files()
    console = launch(*arguments).expect(BAD_INPUT)
    assert out.files() == before
    assert "--out" in console
    return console


@pytest.mark.parametrize(
    "fields",
    [
        {"servers": 0},
        {},
        {"strategy": "hybrid", "model": {"tables": jobs.TABLES}},
        mode("diloco", period=3),
        mode("gradient") | {"workers": 1, "microBatches": None},
    ],
    ids=["allreduce", "ps", "hybrid", "diloco", "async"],
)
def test_more_steps_end_as_if_they_had_been_asked_for_at_first(launch, fields):
    first = launch(quick(**fields))
    first.finish()
    history = first.out.ledger()

    longer = launch(quick(steps=50, **fields))

    assert longer.finish() == launch(quick(steps=50, **fields), out="direct").finish()
    assert longer.out.ledger()[:30] == history
    assert longer.out.result()["rollbacks"] == 0
    assert (
        "after step 30: spec.steps: was 30, is now 50" in paceline("verify", first.out.path).stdout
    )


def test_more_epochs_go_on_and_are_scored_again(launch, images):
    launch(jobs.mlp(images, epochs=2)).finish()

    longer, direct = launch(jobs.mlp(images, epochs=4)), launch(jobs.mlp(images, epochs=4), out="b")

    assert longer.finish() == direct.finish()
    unlike = {"checkedMicroBatches": None}  # Each run has checked its last step.
    assert longer.out.result() | unlike == direct.out.result() | unlike
    paceline("verify", longer.out.path)


def test_a_longer_job_can_go_back_to_a_checkpoint_of_the_shorter(launch, undisturbed):
    first = launch(quick())
    first.finish()
    (first.out.checkpoint(30) / "arrays.bin").write_bytes(b"damaged")

    assert launch(quick(steps=50)).finish() == undisturbed(quick(steps=50))


@pytest.mark.parametrize(
    ("fields", "steps", "words"),
    [
        ({}, 29, "spec.steps: was 30, is now 29"),
        ({"optimizer": {"sgd": {}, "schedule": {"cosine": {}}}}, 31, "cosine decay"),
    ],
    ids=["fewer", "under a cosine"],
)
def test_a_length_that_would_change_the_steps_taken_is_refused(launch, fields, steps, words):
    first = launch(quick(**fields))
    first.finish()

    assert words in refusal(launch, first.out, quick(steps=steps, **fields))


@pytest.fixture
def own_images(tmp_path):
    (tmp_path / "images").mkdir()
    return reference.write_images(tmp_path / "images")


def change_a_pixel(images):
    path = images / "train-images-idx3-ubyte"
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("finished", [False, True], ids=["stopped", "finished"])
def test_data_that_changed_but_kept_its_size_is_refused(launch, own_images, finished):
    spec = jobs.mlp(own_images, epochs=2 if finished else 10**5)
    run = launch(spec)
    if finished:
        run.finish()
    else:
        run.wait_for_step(1)
        run.interrupt()
    change_a_pixel(own_images)

    assert "train-images-idx3-ubyte has changed" in refusal(launch, run.out, spec)


def test_a_changed_csv_is_refused(launch, tmp_path):
    data = tmp_path / "ratings.csv"
    data.write_text("user,rating\n1,3\n2,4\n")
    model = {"recommender": {"embeddings": [{"column": "user"}], "target": "rating"}}
    spec = {"steps": 2, "batchSize": 2, "optimizer": {"sgd": {}}, "model": model}
    spec["data"] = {"csv": {"train": str(data)}}
    run = launch(spec)
    run.finish()
    data.write_text("user,rating\n1,3\n2,5\n")

    assert "ratings.csv has changed" in refusal(launch, run.out, spec)


def test_without_a_launcher_the_workers_show_whether_the_data_is_the_same(by_hand, own_images):
    def run():
        job = by_hand(jobs.mlp(own_images, workers=1, servers=0))
        job.start_all()
        return job

    job = run()
    job.finish()
    before = job.out.files()
    assert run().wait() == 0
    change_a_pixel(own_images)

    job = run()
    coordinator = job["coordinator-0"]
    assert job.wait() == BAD_INPUT
    assert "train-images-idx3-ubyte has changed" in job.log(coordinator)
    assert job.out.files() == before


def test_a_worker_with_other_data_cannot_join(by_hand, own_images):
    job = by_hand(jobs.mlp(own_images, epochs=10**5, servers=0))
    job.start("coordinator-0")
    job.start("worker-0")
    job.wait_for_step(1)
    change_a_pixel(own_images)

    stranger = job.start("worker-1")

    assert job.exit_status(stranger) == BAD_INPUT
    assert "has changed since the job began" in job.log(stranger)
    job.advance(5, "worker-0")
    assert job.out.trainers() == {0}


@pytest.mark.parametrize("damage", ["truncated", "a changed byte", "missing"])
@pytest.mark.parametrize("model", ["synthetic", "mlp"])
def test_a_damaged_model_is_exported_again(launch, images, model, damage):
    spec = quick() if model == "synthetic" else jobs.mlp(images)
    first = launch(spec)
    first.finish()
    whole, result, ledger = first.out.model.read_bytes(), first.out.result(), first.out.ledger()
    first.out.model.unlink()
    if damage != "missing":
        last = b"" if damage == "truncated" else bytes([whole[-1] ^ 1])
        first.out.model.write_bytes(whole[:-1] + last)

    launch(spec).finish()

    assert first.out.model.read_bytes() == whole
    assert (first.out.result(), first.out.ledger()) == (result, ledger)


def test_a_model_whose_checkpoints_were_deleted_is_not_trained_over(launch):
    first = launch(quick())
    first.finish()
    shutil.rmtree(first.out.path / "checkpoints")

    assert "model.safetensors" in refusal(launch, first.out, quick(seed=2))


def counts(trainer, steps, initial=0, crashes_at=None):
    for task in trainer.train({"w": [initial]}, steps=steps):
        if task.step == crashes_at:
            raise ValueError("a mistake")
        task.gradient = {"w": [-1]}


@pytest.mark.parametrize("servers", [0, 2])
def test_a_job_with_no_committed_step_starts_afresh(launch_script, servers):
    run = launch_script(counts, {"steps": 3, "crashes_at": 1}, servers=servers)
    assert "a mistake" in failure(run)

    mended = launch_script(counts, {"steps": 4, "initial": 100}, servers=servers)

    assert final_weights(mended)["w"] == 104
    assert json.loads(paceline("verify", run.out.path, "--json").stdout)["revisions"] == []


def test_a_job_outlasts_a_coordinator_that_dies_before_its_first_step(launch_script, tmp_path):
    def script(trainer):
        for task in trainer.train({"w": [0]}, steps=3):
            Path("began").touch()
            while not Path("go").exists():
                time.sleep(0.01)
            task.gradient = {"w": [-1]}

    run = launch_script(script)
    run.wait_for((tmp_path / "began").exists, "the first step to begin")
    run.wait_for_replacement(run.signal("coordinator-0", signal.SIGKILL))
    (tmp_path / "go").touch()

    assert final_weights(run)["w"] == 3


def test_a_failed_job_whose_every_step_was_skipped_starts_afresh(launch_script):
    def script(trainer, initial):
        for task in trainer.train({"w": [initial]}, steps=8):
            task.gradient = {"w": [-1 if task.weights["w"][0] > 0 else float("nan")]}

    failure(launch_script(script, {"initial": 0}, checkpoint={"everySteps": 1}))

    assert final_weights(launch_script(script, {"initial": 1}))["w"] == 9


def test_a_program_of_one_declared_loop_may_only_grow(launch_script):
    first = launch_script(counts, {"steps": 3})
    first.finish()

    assert "counts.py has changed" in refusal(
        launch_script, first.out, counts, {"steps": 3, "initial": 1}
    )
    assert final_weights(launch_script(counts, {"steps": 5}))["w"] == 5
