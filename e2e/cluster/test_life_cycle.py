"""A job's objects, its endings, and what keeps it from starting."""

import datetime
import hashlib
import json

import pytest

from e2e.cluster import specs
from e2e.cluster.training_job import CHILD_KINDS, uid

needs_containers = pytest.mark.usefixtures("containers")


def when(text):
    return datetime.datetime.fromisoformat(text)


def test_a_claim_follows_an_edit_of_retain(submit):
    job = submit(specs.unschedulable(storage={"retain": False}))

    def is_owned():
        claims = job.children("persistentvolumeclaims")
        return [bool(claim["metadata"].get("ownerReferences")) for claim in claims]

    for retain in (False, True, False):
        job.edit(storage={"retain": retain})
        job.wait_for(lambda: is_owned() == [not retain], "its claim's owner")  # noqa: B023 - at once


def test_a_job_with_a_url_has_no_claim_and_names_its_secret(submit):
    job = submit(specs.unschedulable(storage={"url": "s3://bucket/job", "secretName": "keys"}))
    job.wait_for(lambda: len(job.pods()) == 3, "the pods")
    assert job.status()["storageUrl"] == "s3://bucket/job"
    assert job.children("persistentvolumeclaims") == []
    for pod in job.pods().values():
        assert pod["spec"]["containers"][0]["envFrom"] == [{"secretRef": {"name": "keys"}}]


def test_a_job_owns_its_objects_and_takes_them_along(submit):
    storage = {"size": "3Gi", "retain": False}
    spec = specs.unschedulable(storage=storage, scheduling={"minWorkers": 2})
    job = submit(spec, labels={"team": "a", "paceline.dev/role": "mine"})
    job.wait_for(lambda: len(job.pods()) == 4, "the pods")
    owner = uid(job.cluster.get(job.path))
    for kind in (*CHILD_KINDS, "persistentvolumeclaims"):
        owners = [child["metadata"]["ownerReferences"][0]["uid"] for child in job.children(kind)]
        assert owners == [owner] * (4 if kind == "pods" else 1)
    assert job.children("services")[0]["spec"]["clusterIP"] == "None"
    claim = job.children("persistentvolumeclaims")[0]["spec"]
    assert claim["accessModes"] == ["ReadWriteOnce"]
    assert claim["resources"]["requests"] == {"storage": "3Gi"}
    mounting = [name for name, pod in job.pods().items() if "claimName" in json.dumps(pod["spec"])]
    assert mounting == ["coordinator-0"]
    roles = sorted(pod["metadata"]["labels"]["paceline.dev/role"] for pod in job.pods().values())
    assert roles == ["coordinator", "ps", "worker", "worker"]
    for pod in job.pods().values():
        assert pod["metadata"]["labels"]["team"] == "a"
        assert pod["spec"]["containers"][0]["resources"]["requests"]["memory"]

    job.kubectl("delete", "trainingjob", job.name)
    job.wait_until_gone()
    job.wait_for(lambda: not job.children("persistentvolumeclaims"), "its claim to go")


@needs_containers
@pytest.mark.parametrize("end", ["deletion", "ttl"])
def test_a_jobs_files_outlive_it_and_the_next_of_its_name_starts_afresh(submit, end):
    job = submit(specs.short())
    first = job.wait_for_state("Succeeded")
    model = job.files() / "model.safetensors"
    job.edit(ttlSecondsAfterFinished=0) if end == "ttl" else job.kubectl("delete", "tj", job.name)
    job.wait_until_gone()

    second = submit(specs.short(seed=2)).wait_for_state("Succeeded")
    assert second["weightsDigest"] != first["weightsDigest"]
    assert hashlib.sha256(model.read_bytes()).hexdigest() == first["weightsDigest"]
    claims = [claim["metadata"] for claim in job.children("persistentvolumeclaims")]
    assert len([claim for claim in claims if "deletionTimestamp" not in claim]) == 2
    assert "Restarting" not in [event["reason"] for event in job.events()]


@needs_containers
def test_a_users_claim_outlives_the_job_and_finishes_the_next_of_its_name(
    submit, namespace, cluster
):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
    cluster.api("POST", claims, {"metadata": {"name": "mine"}, "spec": claim})
    spec = specs.short(storage={"claimName": "mine"})
    job = submit(spec)
    digest = job.wait_for_state("Succeeded")["weightsDigest"]
    job.kubectl("delete", "trainingjob", job.name)

    # Without a worker, only the stored result can make it succeed.
    job = submit(spec | {"workers": specs.main_container(image="absent:1")})
    assert job.wait_for_state("Succeeded")["weightsDigest"] == digest
    job.kubectl("delete", "trainingjob", job.name)

    job = submit(spec | {"seed": 2})
    assert "seed" in job.wait_for_state("Failed")["message"]
    job.kubectl("delete", "trainingjob", job.name)
    job.wait_until_gone()
    assert "deletionTimestamp" not in cluster.get(f"{claims}/mine")["metadata"]


@needs_containers
def test_the_longest_name_runs_and_its_pods_keep_their_logs(submit, undisturbed):
    job = submit(specs.short(), "a" * 48)
    status = job.wait_for_state("Succeeded")
    assert status["weightsDigest"] == undisturbed(specs.short())
    assert (status["step"], status["restarts"]) == (specs.short()["steps"], 0)
    assert status["loss"] > 0
    job.wait_until_nothing_runs()
    assert len(job.pods()) == 3
    assert "the job has succeeded" in job.kubectl("logs", job.pod_name("coordinator-0"))


@needs_containers
@pytest.mark.parametrize("policy", ["running", "all"])
def test_no_pod_runs_after_any_ending_even_with_sidecars(submit, cluster, policy):
    sidecar = specs.with_sidecar(cluster.image)
    common = {"cleanPodPolicy": policy, "coordinator": sidecar, "parameterServers": sidecar}
    crash = {"replicas": 1, "command": ["sh", "-c", "echo '$(HOME) broke'; exit 3"]}
    succeeding = submit(specs.short(**common), "succeeding")
    failing = submit(common | {"backoffLimit": 0, "workers": crash}, "failing")
    late = submit(specs.slow(**common), "late")

    succeeding.wait_for_state("Succeeded")
    assert failing.wait_for_state("Failed")["message"].endswith("$(HOME) broke")
    step = late.wait_for_progress()["step"]
    late.edit(activeDeadlineSeconds=1)
    status = late.wait_for_state("Failed")
    for job in (succeeding, failing, late):
        job.wait_until_nothing_runs()
        if policy == "all":
            job.wait_for(lambda: not job.children("pods"), "every pod to go")  # noqa: B023
    if cluster.is_ours:
        saved = cluster.claim_directory(late.namespace, status["claimName"]) / "late/checkpoints"
        assert max(int(path.name.removeprefix("step-")) for path in saved.glob("step-*")) >= step


@needs_containers
def test_a_users_program_has_room_in_shared_memory(submit):
    script = "head -c 80M /dev/zero >/dev/shm/batch && echo it fits; exit 3"
    job = submit({"backoffLimit": 0, "workers": {"replicas": 1, "command": ["sh", "-c", script]}})
    assert job.wait_for_state("Failed")["message"].endswith("it fits")


def test_a_deadline_and_then_a_ttl_fire_with_nothing_else_happening(submit):
    job = submit(specs.unschedulable(activeDeadlineSeconds=3, ttlSecondsAfterFinished=3))
    status = job.wait_for_state("Failed")
    assert job.condition("Failed")["reason"] == "DeadlineExceeded"
    assert when(status["completionTime"]) - when(status["startTime"]) >= datetime.timedelta(0, 3)
    job.wait_until_gone()


@needs_containers
def test_a_ttl_is_silent_while_a_job_is_suspended(submit):
    job = submit(specs.slow(ttlSecondsAfterFinished=0))
    step = job.wait_for_progress()["step"]
    job.edit(suspend=True)
    saved = job.wait_for_state("Suspended")["checkpointStep"]
    assert saved >= step
    assert job.children("pods") == []
    assert job.condition("Suspended")["status"] == "True"
    assert job.condition("Running")["status"] == "False"

    job.edit(suspend=False)
    job.wait_for_progress()
    assert job.condition("Suspended")["status"] == "False"
    log = job.kubectl("logs", job.pod_name("coordinator-0"))
    assert f"starts from the checkpoint of step {saved}" in log
    job.edit(model=specs.HURRY)
    job.wait_until_gone()


def test_a_quota_refusal_is_in_the_status_until_the_quota_goes(submit, cluster, namespace):
    quotas = f"/api/v1/namespaces/{namespace}/resourcequotas"
    cluster.api("POST", quotas, {"metadata": {"name": "few"}, "spec": {"hard": {"pods": "2"}}})
    job = submit(specs.short())
    job.wait_for_message("exceeded quota: few")
    assert job.children("pods") == []
    assert job.condition("Running")["reason"] == "CreationRefused"
    cluster.api("DELETE", f"{quotas}/few")
    job.wait_for(lambda: "worker-0" in job.pods(), "the worker")
    if cluster.runs_containers:
        job.wait_for_state("Succeeded")


@needs_containers
def test_an_unschedulable_pod_and_a_missing_image_are_in_the_status_until_mended(submit):
    job = submit(specs.short(workers={"replicas": 1, "template": specs.NOWHERE}))
    job.wait_for_message("worker-0 cannot start: Unschedulable")
    missing = {"containers": [{"image": "no-such-image:1", "imagePullPolicy": "Never"}]}
    job.edit(workers={"template": {"spec": missing | {"nodeSelector": None}}})
    job.wait_for_message('"no-such-image:1" is not present')
    assert job.condition("Running")["reason"] == "ErrImageNeverPull"
    job.wait_for(lambda: "ErrImageNeverPull" in [e["reason"] for e in job.events()], "the event")
    job.edit(workers={"template": None})
    assert job.wait_for_state("Succeeded")["restarts"] == 0


@needs_containers
def test_missing_data_fails_the_job_with_the_cause(submit):
    data = {"idx": {"directory": "/no/such/data"}}
    job = submit(specs.short(model={"mlp": {}}, data=data))
    assert "/no/such/data" in job.wait_for_state("Failed")["message"]
    assert job.condition("Failed")["reason"] == "BadInput"


def test_bad_jobs_fail_with_their_causes_and_a_huge_one_delays_nobody(submit):
    def with_template(template):
        return specs.unschedulable(workers={"template": template})

    gang = {"workers": {"replicas": 4096, "template": specs.NOWHERE}}
    huge = submit(specs.unschedulable(**gang, scheduling={"minWorkers": 4096}), "huge")
    huge.wait_for(huge.pods, "its first pods")
    bad = {
        "parameters, not": specs.short(model={"synthetic": {"tensors": [{"shape": [2**30] * 2}]}}),
        "containers must be a list": with_template({"spec": {"containers": "x"}}),
        "nodeSelektor": with_template({"spec": {"nodeSelektor": {}}}),
        "Invalid value": with_template({"metadata": {"labels": {"a": "b,c!=d"}}}),
        "at most 262144 bytes": {"workers": {"command": ["x" * 300_000]}},
    }
    for number, (cause, spec) in enumerate(bad.items()):
        job = submit(spec, f"bad-{number}")
        assert cause in job.wait_for_state("Failed")["message"]
        assert job.condition("Failed")["reason"] == "InvalidSpec"
    assert len(huge.pods()) < 4096
    huge.edit(suspend=True)
    huge.wait_for_state("Suspended")
