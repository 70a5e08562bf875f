"""A user's PyTorch program as a TrainingJob."""

import json
import sys

import pytest

from e2e.cluster.training_job import MERGE_PATCH, uid
from e2e.harness.program import LIBRARY, ROOT, paceline

FLAGS = ["--steps=150"]
COUNTS = """
import numpy as np
from paceline import arrays

job = arrays.distribute(dict(w=np.zeros(1, np.float32)), arrays.SGD(lr=1))
for _ in job.batches(4, 4, steps={steps}):
    job.push(dict(w=[-{size}]))
job.log(w=job.weights["w"][0])
"""


@pytest.fixture
def with_python(cluster, containers, namespace):
    """Makes the workers of a job that runs a script from the volume `app`."""
    if not cluster.is_ours:
        pytest.skip("the pods borrow this host's PyTorch, to save building an image with it")
    no_limits = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": None}}}
    cluster.api("PATCH", f"/api/v1/namespaces/{namespace}", no_limits, content_type=MERGE_PATCH)

    def with_python(app, *arguments):
        volumes = {"python": {"hostPath": {"path": sys.prefix}}, "app": app}
        mounts = [{"name": name, "mountPath": f"/{name}", "readOnly": True} for name in volumes]
        pod = {
            "volumes": [{"name": name} | volume for name, volume in volumes.items()],
            "containers": [{"volumeMounts": mounts}],
        }
        return {"command": ["/python/bin/python", *arguments], "template": {"spec": pod}}

    return with_python


@pytest.mark.usefixtures("torch")
@pytest.mark.timeout(600)
def test_it_survives_a_deleted_worker_with_the_local_runs_model(
    submit, with_python, tmp_path, monkeypatch
):
    workers = with_python({"hostPath": {"path": str(ROOT / "examples")}}, "/app/cnn.py", *FLAGS)
    job = submit({"microBatches": 4, "workers": workers})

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


@pytest.mark.timeout(600)
def test_on_the_same_claim_an_edited_script_is_refused_unless_it_is_longer(
    submit, with_python, cluster, namespace
):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    objects = f"/api/v1/namespaces/{namespace}"
    cluster.api(
        "POST", f"{objects}/persistentvolumeclaims", {"metadata": {"name": "mine"}, "spec": claim}
    )

    def run(version, state, **script):
        data = {"train.py": COUNTS.format(**script)}
        cluster.api("POST", f"{objects}/configmaps", {"metadata": {"name": version}, "data": data})
        workers = with_python({"configMap": {"name": version}}, "/app/train.py") | {"replicas": 1}
        job = submit({"workers": workers, "storage": {"claimName": "mine"}})
        status = job.wait_for_state(state)
        job.kubectl("delete", "trainingjob", job.name)
        job.wait_until_gone()
        return status

    first = run("first", "Succeeded", steps=3, size=1)

    assert "train.py has changed" in run("edited", "Failed", steps=3, size=2)["message"]
    assert run("same", "Succeeded", steps=3, size=1)["weightsDigest"] == first["weightsDigest"]
    assert run("longer", "Succeeded", steps=5, size=1)["metrics"] == {"w": 5}
