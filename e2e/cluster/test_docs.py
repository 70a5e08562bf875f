"""The manual's commands, as they are printed, on a cluster that starts empty."""

import hashlib
import json
import re
import shutil
import subprocess

import pytest
import yaml

from e2e.cluster.harness import Cluster
from e2e.cluster.operator import CHART
from e2e.cluster.training_job import TrainingJob
from e2e.harness.manual import blocks
from e2e.harness.program import PROGRAM, ROOT, paceline


@pytest.fixture
def shell(containers, tmp_path):
    if not containers.is_ours:
        pytest.skip("these commands would use the cluster's own default namespace")
    (tmp_path / "build").mkdir()
    (tmp_path / "build/bin").symlink_to(PROGRAM.parent)
    for name in ("deploy", "examples", "helm"):
        (tmp_path / name).symlink_to(ROOT / name)

    def shell(block):
        command = containers.command("bash", "-ec", f"PATH=$PWD/build/bin:$PATH\n{block}")
        return subprocess.run(
            command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    yield shell
    shell("kubectl delete trainingjobs --all --cascade=foreground")
    shell("helm uninstall paceline -n paceline")
    shell("kubectl delete pods --all --now -n paceline")


@pytest.mark.timeout(600)
def test_kubectl_and_rest_each_give_the_local_runs_model(shell, cluster, tmp_path):
    *_locally, quick_start = blocks(ROOT / "docs/quickstart.md", "sh")
    (fetch,) = blocks(ROOT / "docs/kubernetes.md", "sh")
    (submission,) = blocks(ROOT / "docs/rest.md", "sh")
    paceline("run", "-f", ROOT / "examples/fashion-mnist.yaml", "--out", tmp_path / "local")
    result = json.loads((tmp_path / "local/result.json").read_text())
    job = TrainingJob(cluster, "default", "fashion-mnist")

    assert shell(quick_start).endswith(result["weightsDigest"])
    assert job.status()["metrics"] == result["metrics"]
    shell(fetch)
    model = (tmp_path / "results/model.safetensors").read_bytes()
    assert hashlib.sha256(model).hexdigest() == result["weightsDigest"]

    job.kubectl("delete", "trainingjob", job.name)
    assert shell(submission).splitlines()[-1].split()[:2] == ["default", job.name]
    assert job.wait_for_state("Succeeded")["weightsDigest"] == result["weightsDigest"]
    job.kubectl("delete", "trainingjob", job.name)
    job.wait_until_gone()


def test_the_upgrade_command_replaces_an_older_crd(cluster, tmp_path):
    if not cluster.is_ours:
        pytest.skip("it would replace the cluster's own CRD")
    (command,) = re.findall(r"`(kubectl apply .*/crds)`", (ROOT / "docs/kubernetes.md").read_text())
    assert command in (CHART / "templates/NOTES.txt").read_text()
    old_chart = shutil.copytree(CHART, tmp_path / "chart")
    old_crd = old_chart / "crds/trainingjobs.yaml"
    definition = yaml.safe_load(old_crd.read_text())
    columns = definition["spec"]["versions"][0].pop("additionalPrinterColumns")
    old_crd.write_text(yaml.dump(definition))
    name = definition["metadata"]["name"]
    path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}"

    with Cluster.start(containers=False) as empty:
        for install in (
            lambda: empty.helm("install", "paceline", old_chart),
            lambda: empty.kubectl("create", "--field-manager=helm", "-f", old_crd),  # Like Helm 3.
        ):
            install()
            assert "additionalPrinterColumns" not in empty.get(path)["spec"]["versions"][0]
            subprocess.run(empty.command(*command.split()), cwd=ROOT, check=True)
            upgraded = empty.get(path)["spec"]["versions"][0]["additionalPrinterColumns"]
            assert [{"priority": 0} | column for column in upgraded] == columns  # It omits zeros.
            empty.kubectl("delete", "crd", name)
