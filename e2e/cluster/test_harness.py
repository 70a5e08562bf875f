"""What the other cluster tests take for granted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.harness.process import Process
from e2e.harness.program import ROOT, paceline
from e2e.harness.waiting import wait_for

EXAMPLE = ROOT / "examples/fashion-mnist.yaml"


def test_the_image_trains_as_the_host_does_under_any_user(containers, namespace, tmp_path):
    shorter = ["--set", "spec.steps=40"]
    objects = f"/api/v1/namespaces/{namespace}"
    job = {"metadata": {"name": "job"}, "data": {"job.yaml": EXAMPLE.read_text()}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    container = {
        "name": "run",
        "image": containers.image,
        "args": ["run", "-f", "/job/job.yaml", "--out", "/out/run", *shorter],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("job", "out")],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    pod = {
        "restartPolicy": "Never",
        "containers": [container],
        "securityContext": {
            "fsGroup": 4321,
            "runAsNonRoot": True,
            "runAsUser": 4321,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumes": [
            {"name": "job", "configMap": {"name": "job"}},
            {"name": "out", "persistentVolumeClaim": {"claimName": "out"}},
        ],
    }
    for kind, body in (
        ("configmaps", job),
        ("persistentvolumeclaims", {"metadata": {"name": "out"}, "spec": claim}),
        ("pods", {"metadata": {"name": "run"}, "spec": pod}),
    ):
        response = containers.api("POST", f"{objects}/{kind}", body)
        assert response.status == 201, response
    volume = containers.claim_directory(namespace, "out")
    paceline("run", "-f", EXAMPLE, "--out", tmp_path / "run", *shorter)

    def phase():
        return containers.get(f"{objects}/pods/run")["status"]["phase"]

    wait_for(lambda: phase() in ("Succeeded", "Failed"), "the pod to end", interval=0.1)
    assert phase() == "Succeeded"
    in_pod, on_host = (json.loads((d / "run/result.json").read_text()) for d in (volume, tmp_path))
    assert in_pod["weightsDigest"] == on_host["weightsDigest"]


def test_a_cluster_leaves_nothing_when_its_owner_is_killed(cluster):
    if not cluster.is_ours:
        pytest.skip("this starts a cluster of our own")
    script = (
        "from e2e.cluster.harness import Cluster\n"
        "with Cluster.start() as cluster:\n"
        "    print(cluster.kubeconfig.parent, flush=True)\n"
        "    input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, text=True, **pipes) as owner:
        state = Path(owner.stdout.readline().strip())
        family = Process.of(owner.pid).family()
        assert (state / "kubeconfig").exists()
        owner.kill()
    for process in family:
        process.wait()
    assert not state.exists()
