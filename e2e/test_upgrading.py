"""Jobs that an earlier release left behind end as they would have ended under that release."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from e2e.harness.output import Output
from e2e.harness.program import LIBRARY, ROOT, paceline
from e2e.releases.release import stored_jobs

HALF_RUN = [job for job in stored_jobs() if not job.finished]
FINISHED = [job for job in stored_jobs() if job.finished]


@pytest.fixture
def run_again(launch, tmp_path, monkeypatch, request):
    """Runs a copy of a stored job to its end, from the folder of its inputs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"), prepend=os.pathsep)
    monkeypatch.setenv("PACELINE_LIBRARY", str(LIBRARY))

    def run_again(job):
        if job.name.startswith("python"):
            request.getfixturevalue("torch")
        job.copy_inputs(tmp_path)
        shutil.copytree(job.directory, tmp_path / "out")
        run = launch(job.file)
        run.expect(0)
        run.finish()
        paceline("verify", run.out.path)
        return run

    return run_again


def assert_close(model, expected):
    """BLAS and PyTorch round differently on other processors. Ids and counts are exact."""
    tensors, expected_tensors = load_file(model), load_file(expected)
    assert tensors.keys() == expected_tensors.keys()
    for name, tensor in expected_tensors.items():
        if tensor.dtype.kind == "f":
            np.testing.assert_allclose(tensors[name], tensor, rtol=1e-4, atol=1e-5, err_msg=name)
        else:
            np.testing.assert_array_equal(tensors[name], tensor, err_msg=name)


@pytest.mark.parametrize("job", HALF_RUN, ids=str)
def test_a_half_run_job_goes_on_to_the_result_that_its_release_gave(run_again, job):
    before, expected = Output(job.directory), Output(job.expected)
    stopped_at = before.checkpoints()[-1]
    assert 0 < stopped_at < expected.result()["step"]

    after = run_again(job).out

    # Starting afresh would give the same weights, but other times in the ledger.
    assert after.ledger()[:stopped_at] == before.ledger()[:stopped_at]
    assert after.step() == expected.result()["step"]
    assert after.result()["metrics"] == pytest.approx(expected.result()["metrics"], rel=1e-4)
    if job.name.startswith("synthetic"):
        assert after.model.read_bytes() == expected.model.read_bytes()
    else:
        assert_close(after.model, expected.model)


@pytest.mark.parametrize("job", FINISHED, ids=str)
def test_a_finished_job_has_still_succeeded(run_again, job):
    before, expected = Output(job.directory), Output(job.expected)

    run = run_again(job)

    assert "Succeeded" in run.console()
    assert expected.result()["weightsDigest"] in run.console()
    assert run.out.model.read_bytes() == expected.model.read_bytes()
    assert run.out.ledger() == before.ledger()
    assert run.out.result()["metrics"] == expected.result()["metrics"]
