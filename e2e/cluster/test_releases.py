"""Jobs that are running while the operator is upgraded, or taken away."""

import io
import json
import subprocess
import tarfile

import pytest

from e2e.cluster import specs
from e2e.cluster.namespace import NAMESPACES, describe, fresh_namespace
from e2e.cluster.operator import CHART, from_chart, image_values, install_crd
from e2e.cluster.training_job import TrainingJob
from e2e.harness.program import ROOT
from e2e.harness.waiting import wait_for

RELEASE = "d642f1d"


def test_a_namespace_can_be_deleted_after_the_operator_is_uninstalled(containers):
    with fresh_namespace(containers) as namespace, from_chart(containers):
        TrainingJob.create(containers, namespace, specs.slow()).wait_for_progress()
    wait_for(lambda: not containers.get(f"{NAMESPACES}/{namespace}"), "its end", timeout=180)


@pytest.fixture
def release(tmp_path):
    """The last release's tree, with its image as paceline:release."""
    tree = ROOT / "build" / RELEASE
    if not (tree / "Makefile").exists():
        tree.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=tree, check=True)
    subprocess.run(["make", "image"], cwd=tree, check=True)

    image = tmp_path / "image.tar"
    with tarfile.open(tree / "build/paceline-image.tar") as old, tarfile.open(image, "w") as new:
        for member in old:
            content = old.extractfile(member) if member.isfile() else None
            if member.name == "manifest.json":
                (entry,) = json.load(content)
                text = json.dumps([entry | {"RepoTags": ["paceline:release"]}]).encode()
                member.size, content = len(text), io.BytesIO(text)
            new.addfile(member, content)
    return tree / "helm/paceline", image


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_jobs_of_the_last_release_finish_and_keep_their_claims(own_cluster, release, undisturbed):
    cluster, (chart, image) = own_cluster(), release
    cluster.load_image(image)
    with fresh_namespace(cluster) as home, fresh_namespace(cluster) as namespace:
        options = ("--namespace", home, "--wait")
        cluster.helm("install", "paceline", chart, *options, "--set-string=image.tag=release")
        running, finished, unbegun = (
            TrainingJob.create(cluster, namespace, spec, name)
            for name, spec in {
                "running": specs.slow(workers=2),
                "finished": specs.short(),
                "unbegun": specs.short(coordinator={"template": specs.NOWHERE}),
            }.items()
        )
        try:
            finished.wait_for_state("Succeeded")
            running.wait_for_progress(workers=2)
            before = running.pod_uids()

            install_crd(cluster)
            upgrade = ("upgrade", "paceline", CHART, *options, "--reset-then-reuse-values")
            cluster.helm(*upgrade, *image_values(cluster))
            running.wait_for(lambda: running.children("networkpolicies"), "the new operator")
            running.wait_for_progress(workers=2)
            assert running.pod_uids() == before

            for process in ("coordinator-0", "worker-0"):
                running.kubectl("delete", "pod", running.pod_name(process))
                running.wait_for_replacement(process, before[process])
                running.wait_for_progress(workers=2)
            running.edit(model=specs.HURRY)
            status = running.wait_for_state("Succeeded")
            assert status["weightsDigest"] == undisturbed(specs.slow())
            assert (status["image"], status["restarts"]) == ("paceline:release", 0)

            unbegun.edit(coordinator=None)
            assert unbegun.wait_for_state("Succeeded")["authority"]
        finally:
            print(describe(cluster, namespace))

        for job in (running, finished):
            model = job.files() / "model.safetensors"
            job.kubectl("delete", "trainingjob", job.name, "--cascade=foreground")
            job.wait_until_gone()
            (claim,) = job.children("persistentvolumeclaims")
            assert "deletionTimestamp" not in claim["metadata"]
            assert model.exists()
