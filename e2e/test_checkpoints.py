"""Taking, keeping, inspecting and exporting checkpoints."""

import hashlib
import itertools
import json
import time

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from e2e import reference
from e2e.harness import jobs
from e2e.harness.program import BAD_INPUT, FAILED, paceline


def inspect(out):
    return json.loads(paceline("inspect", out.path, "--json").stdout)["checkpoints"]


def test_only_the_newest_are_kept(launch):
    run = launch(jobs.synthetic(steps=50, checkpoint={"everySteps": 10, "keep": 2}))
    run.finish()

    older, newest = run.out.checkpoints()
    assert older in (10, 20, 30, 40), "one that falls due while another is written is left out"
    assert newest == 50
    assert len(list((run.out.path / "checkpoints").iterdir())) == 2


def test_they_may_be_taken_by_the_clock(launch):
    run = launch(jobs.synthetic(steps=jobs.ENDLESS, checkpoint={"everySeconds": 0.3, "keep": 100}))
    run.wait_for(lambda: len(run.out.checkpoints()) > 3, "three checkpoints after the first")
    steps = run.out.checkpoints()[1:]

    times = [run.out.ledger()[step - 1]["time"] for step in steps]
    assert all(later - earlier >= 0.29 for earlier, later in itertools.pairwise(times))


def test_one_is_taken_on_request_and_holds_that_steps_weights(launch, undisturbed, tmp_path):
    run = launch(jobs.synthetic(steps=jobs.ENDLESS, checkpoint={}))
    run.wait_for_step(5)
    assert run.out.checkpoints() == [0]

    paceline("checkpoint", run.out.path)

    _, step = run.out.checkpoints()
    assert 5 <= step <= run.out.step()
    exported = paceline("export", run.out.path, "-o", tmp_path / "model")
    assert undisturbed(jobs.synthetic(steps=step)) in exported.stdout


def test_inspect_lists_them_oldest_first(interrupted):
    listed = inspect(interrupted)

    assert [entry["step"] for entry in listed] == interrupted.checkpoints()
    table = paceline("inspect", interrupted.path).stdout
    for entry in listed:
        assert entry["whole"]
        assert entry["path"] == str(interrupted.checkpoint(entry["step"]))
        assert entry["bytes"] == (3 if entry["step"] else 1) * jobs.MODEL_BYTES
        commits = [line["time"] for line in interrupted.ledger()[: entry["step"]]]
        assert max(commits, default=0) < entry["time"] < time.time()
        assert str(entry["step"]) in table.split()


def test_export_makes_the_model_of_any_of_them(interrupted, undisturbed, tmp_path):
    step, model = interrupted.checkpoints()[-2], tmp_path / "model"
    digest = undisturbed(jobs.synthetic(steps=step))

    for source in ([interrupted.path, "--step", step], [interrupted.checkpoint(step)]):
        assert digest in paceline("export", *source, "-o", model).stdout
        assert hashlib.sha256(model.read_bytes()).hexdigest() == digest
        model.unlink()

    absent = paceline("export", interrupted.path, "--step", 9999, "-o", model, status=BAD_INPUT)
    assert "9999" in absent.stderr
    assert not model.exists()


def test_export_takes_no_earlier_checkpoint_for_a_damaged_one(interrupted, tmp_path):
    (interrupted.checkpoint(interrupted.checkpoints()[-1]) / "arrays.bin").write_bytes(b"short")

    refused = paceline("export", interrupted.path, "-o", tmp_path / "model", status=FAILED)

    assert "--step" in refused.stderr
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("source", ["checkpoint", "model"])
def test_a_new_job_starts_from_given_weights(launch, interrupted, tmp_path, source):
    step = interrupted.checkpoints()[-1]
    paceline("export", interrupted.path, "-o", tmp_path / "exported")
    weights = load_file(tmp_path / "exported")
    save_file(weights, tmp_path / "model", metadata={"written by": "another library"})
    path = interrupted.checkpoint(step) if source == "checkpoint" else tmp_path / "model"

    sgd = {"sgd": {"lr": 0.5}}
    run = launch(
        jobs.synthetic(steps=1, microBatches=1, optimizer=sgd, initFrom=str(path)), out="new"
    )
    run.finish()

    for name, trained in load_file(run.out.model).items():
        target = reference.noise(np.arange(trained.size), 1, 1, 1, 0, int(name[1:]))
        np.testing.assert_allclose(trained.ravel(), (weights[name].ravel() + target) / 2, atol=1e-6)


def test_weights_of_another_model_are_refused(launch, interrupted):
    path = interrupted.checkpoint(interrupted.checkpoints()[-1])
    spec = jobs.synthetic(shapes=[(100, 71), *jobs.SHAPES[1:]], initFrom=str(path))

    console = launch(spec, out="new").expect(BAD_INPUT)

    assert "t0 has shape [100, 70], and the job's has [100, 71]" in console
    paceline("inspect", interrupted.path)
