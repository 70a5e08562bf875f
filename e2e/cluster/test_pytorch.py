"""A user's PyTorch program as a TrainingJob."""

import json
import sys

import pytest

from e2e.cluster.training_job import MERGE_PATCH, uid
from e2e.harness.program import LIBRARY, ROOT, paceline

FLAGS = ["--steps=150"]


@pytest.mark.usefixtures("torch", "containers")
@pytest.mark.timeout(600)
def test_it_survives_a_deleted_worker_with_the_local_runs_model(
    submit, cluster, namespace, tmp_path, monkeypatch
):
    if not cluster.is_ours:
        pytest.skip("the pods borrow this host's PyTorch, to save building an image with it")
    no_limits = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": None}}}
    cluster.api("PATCH", f"/api/v1/namespaces/{namespace}", no_limits, content_type=MERGE_PATCH)
    folders = {"python": sys.prefix, "app": str(ROOT / "examples")}
    pod = {
        "volumes": [{"name": name, "hostPath": {"path": path}} for name, path in folders.items()],
        "containers": [
            {"volumeMounts": [{"name": n, "mountPath": f"/{n}", "readOnly": True} for n in folders]}
        ],
    }
    command = ["/python/bin/python", "/app/cnn.py", *FLAGS]
    job = submit({"microBatches": 4, "workers": {"command": command, "template": {"spec": pod}}})

    assert job.wait_for_progress(workers=2)["step"] < 150
    victim = job.pods()["worker-0"]
    job.kubectl("delete", "pod", victim["metadata"]["name"], "--force", "--grace-period=0")
    job.wait_for_replacement("worker-0", uid(victim))
    status = job.wait_for_state("Succeeded")

    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("PACELINE_LIBRARY", str(LIBRARY))
    locally = [sys.executable, ROOT / "examples/cnn.py", *FLAGS]
    paceline("run", "--set=spec.microBatches=4", "--out", tmp_path, "--", *locally, timeout=300)
    result = json.loads((tmp_path / "result.json").read_text())
    assert status["weightsDigest"] == result["weightsDigest"]
    assert status["metrics"] == result["metrics"]
