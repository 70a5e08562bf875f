"""A job file means the same job through kubectl as on one machine, or is refused."""

import json

import pytest
import yaml

from e2e.cluster import specs
from e2e.cluster.operator import CHART
from e2e.cluster.test_schema import MLP, edited
from e2e.cluster.training_job import TrainingJob
from e2e.harness.jobs import manifest

pytestmark = pytest.mark.usefixtures("operator")

# The fields that a job file chooses by naming them, even with no value.
CHOICES = [
    *(f"model.{name}" for name in ("mlp", "synthetic", "recommender")),
    *(f"data.{name}" for name in ("idx", "csv")),
    *(f"optimizer.{name}" for name in ("sgd", "adam", "adamw", "adagrad", "rmsprop")),
    *(f"optimizer.schedule.{name}" for name in ("step", "cosine")),
]
PAUSED = edited(MLP, {"suspend": True, "optimizer.schedule.warmupSteps": 2})


def with_no_value(*paths):
    """The text of a job file in which those fields have no value."""
    spec = edited(PAUSED, dict.fromkeys(paths, "NO_VALUE"))
    return yaml.safe_dump(manifest(spec)).replace("NO_VALUE", "")


def test_the_choices_are_those_of_the_schema():
    def nullable(schema, path):
        for name, field in schema.get("properties", {}).items():
            yield from [path + name] if field.get("nullable") else nullable(field, f"{path}{name}.")

    crd = yaml.safe_load((CHART / "crds/trainingjobs.yaml").read_text())
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert list(nullable(spec, "")) == CHOICES


@pytest.mark.parametrize("verb", ["create", "apply --server-side"])
@pytest.mark.parametrize("path", CHOICES)
def test_the_server_refuses_a_choice_with_no_value(cluster, verb, path):
    command = [*verb.split(), "--dry-run=server", "-f", "-"]
    error = cluster.kubectl(*command, input=with_no_value(path), check=False).stderr
    parent, _, name = path.rpartition(".")
    assert f"spec.{parent}: " in error
    assert name in error
    assert "with no value; write {} for all defaults" in error


@pytest.mark.parametrize("path", CHOICES)
def test_a_choice_that_kubectl_apply_drops_never_trains(cluster, namespace, path):
    done = cluster.kubectl(
        "apply", "-n", namespace, "-f", "-", input=with_no_value(path), check=False
    )
    if path in ("model.mlp", "data.idx", "optimizer.sgd"):  # The job is left with no choice at all.
        assert "a choice needs a value, so write {}" in done.stderr
        return
    job = TrainingJob(cluster, namespace, "job")
    assert job.wait_for_state("Failed")["message"].startswith(f"spec.{path} has no value")
    assert not job.children("pods")


@pytest.mark.parametrize("verb", ["create", "apply"])
def test_any_other_field_with_no_value_is_left_out(cluster, namespace, verb):
    fields = ("seed", "gpu", "parameterServers", "storage", "optimizer.clipGradNorm")
    text = with_no_value(*fields, "optimizer.sgd.lr", "workers.replicas")
    cluster.kubectl(*verb.split(), "-n", namespace, "-f", "-", input=text)
    job = TrainingJob(cluster, namespace, "job")
    job.wait_for_state("Suspended")
    plain = TrainingJob.create(cluster, namespace, PAUSED, "plain")
    assert cluster.get(job.path)["spec"] == cluster.get(plain.path)["spec"]


def test_a_server_side_apply_refuses_a_block_with_no_value(cluster):
    command = ["apply", "--server-side", "--dry-run=server", "-f", "-"]
    assert "spec.gpu: " in cluster.kubectl(*command, input=with_no_value("gpu"), check=False).stderr


@pytest.mark.parametrize(
    "arguments",
    ["tj/job -o yaml", "tj -o yaml --show-managed-fields", "tj,serviceaccounts -o json"],
)
def test_what_kubectl_prints_runs_as_the_job_that_was_applied(
    cluster, namespace, launch, undisturbed, tmp_path, arguments
):
    spec = specs.short(steps=20)
    applied = edited(spec, {"suspend": True, "workers.memoryBudget": "1.5Gi"})
    cluster.kubectl("apply", "-n", namespace, "-f", "-", input=json.dumps(manifest(applied)))
    job = TrainingJob(cluster, namespace, "job")
    job.wait_for_state("Suspended")
    (tmp_path / "printed").write_text(job.kubectl("get", *arguments.split()))
    assert launch(tmp_path / "printed").finish() == undisturbed(spec)


@pytest.mark.parametrize(("size", "stored"), [("1.5Gi", "1536Mi"), (2 * 10**9, "2G")])
def test_the_claim_has_the_size_that_the_job_gives(submit, size, stored):
    job = submit(specs.unschedulable(storage={"size": size}))
    (claim,) = job.wait_for(lambda: job.children("persistentvolumeclaims"), "its claim")
    assert claim["spec"]["resources"]["requests"]["storage"] == stored
