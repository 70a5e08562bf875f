"""A job starts whole or not at all, and then grows and shrinks."""

import pytest

from e2e.cluster import specs
from e2e.cluster.training_job import MERGE_PATCH, uid
from e2e.harness.waiting import wait_for

pytestmark = [pytest.mark.usefixtures("containers"), pytest.mark.timeout(600)]

SEAT = "example.com/seat"


@pytest.fixture
def quota(cluster, namespace):
    """Sets how many pods the namespace may have, and waits for that to hold."""
    path = f"/api/v1/namespaces/{namespace}/resourcequotas"
    cluster.api("POST", path, {"metadata": {"name": "few"}})

    def quota(pods):
        hard = {"pods": str(pods)}
        cluster.api("PATCH", f"{path}/few", {"spec": {"hard": hard}}, content_type=MERGE_PATCH)
        wait_for(lambda: cluster.get(f"{path}/few")["status"].get("hard") == hard, "the quota")

    return quota


@pytest.fixture
def seats(cluster):
    """Sets how many pods that ask for a seat the node has room for."""
    if not cluster.is_ours:
        pytest.skip("an existing cluster's nodes are not ours to change")
    (node,) = cluster.get("/api/v1/nodes")["items"]

    def seats(count):
        status = {"status": {"capacity": {SEAT: count}, "allocatable": {SEAT: count}}}
        path = f"/api/v1/nodes/{node['metadata']['name']}/status"
        assert cluster.api("PATCH", path, status, content_type=MERGE_PATCH).status == 200

    yield seats
    seats(None)


def living(job):
    return [pod for pod in job.pods().values() if pod["status"]["phase"] in ("Pending", "Running")]


def test_five_jobs_under_a_quota_that_fits_two_all_finish(submit, quota, undisturbed):
    quota(8)
    spec = specs.short(workers={"replicas": 2}, scheduling={"minWorkers": 2})
    jobs = [submit(spec, f"job-{number}") for number in range(5)]
    for job in jobs:
        assert job.wait_for_state("Succeeded")["weightsDigest"] == undisturbed(specs.short())
        assert job.status()["restarts"] == 0


def test_one_job_grows_into_the_quota_and_the_other_waits_with_nothing(submit, quota):
    quota(4)
    jobs = [submit(specs.slow(workers=2), name) for name in ("one", "other")]
    (first,) = wait_for(lambda: [job for job in jobs if job.status().get("admitted")], "a start")
    (second,) = [job for job in jobs if job != first]
    first.wait_for_progress(workers=2)
    second.wait_for_message("exceeded quota: few")
    assert second.children("pods") == []

    first.edit(workers={"replicas": 3})
    assert first.wait_for_message("exceeded quota: few")["state"] == "Running"
    quota(5)
    first.wait_for_progress(workers=3)
    first.edit(activeDeadlineSeconds=1)
    second.wait_for_progress(workers=2)


def test_a_job_that_the_nodes_have_no_room_for_gives_back_what_it_has(submit, seats):
    seats("1")
    seated = specs.main_container(resources={"limits": {SEAT: 1}})
    spec = specs.slow(scheduling={"minWorkers": 2})
    job = submit(spec | {"workers": {"replicas": 2} | seated})
    job.wait_for(lambda: len(job.pods()) == 4, "its pods")
    assert f"Insufficient {SEAT}" in job.wait_for_message("holds none")["message"]
    job.wait_for(lambda: not job.children("pods"), "them all to go")
    assert not job.files().exists()

    seats("2")
    assert job.wait_for_progress(workers=2)["restarts"] == 0


def test_evictions_go_one_at_a_time_and_a_pod_without_a_node_holds_up_none(submit, seats):
    seats("3")
    seated = specs.main_container(resources={"limits": {SEAT: 1}})
    spec = specs.slow(servers=0, checkpoint={"everySteps": 10**6})
    job = submit(spec | {"workers": {"replicas": 3} | seated})
    job.wait_for_progress(workers=3)

    def allowed():
        (budget,) = job.children("poddisruptionbudgets")
        status = budget["status"]
        return (status["currentHealthy"], status["disruptionsAllowed"])

    job.wait_for(lambda: allowed() == (4, 1), "every pod to be ready")
    old = uid(job.pods()["worker-2"])
    assert (job.evict("worker-2"), job.evict("worker-1")) == (201, 429)
    job.wait_for_replacement("worker-2", old)

    job.wait_for(lambda: allowed() == (4, 1), "every pod to be ready")
    job.kubectl("cordon", job.pods()["worker-0"]["spec"]["nodeName"])
    try:
        for process in ("worker-2", "worker-1"):
            job.wait_for(lambda: job.evict(process) == 201, "its turn")  # noqa: B023 - at once
        job.wait_for_progress(workers=1)
    finally:
        job.kubectl("uncordon", job.pods()["worker-0"]["spec"]["nodeName"])
    job.wait_for_progress(workers=3)
    assert "rolled back" not in job.kubectl("logs", job.pod_name("coordinator-0"))


@pytest.mark.parametrize("by_label", [False, True], ids=["field", "label"])
def test_kueue_is_shown_one_group_and_single_workers(submit, by_label):
    """By the rules of its documentation on plain pods. No Kueue runs, so nothing is held back."""
    queue = "kueue.x-k8s.io/queue-name"
    group, count = "kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/pod-group-total-count"
    scheduling = {"minWorkers": 2} | ({} if by_label else {"queue": "team"})
    job = submit(
        specs.slow(workers=3, scheduling=scheduling), labels={queue: "team"} if by_label else {}
    )
    job.wait_for_progress(workers=3)

    def check():
        pods = {name: pod["metadata"] for name, pod in job.pods().items()}
        assert {pod["labels"][queue] for pod in pods.values()} == {"team"}
        members = {name: pod for name, pod in pods.items() if group in pod["labels"]}
        assert sorted(members) == ["coordinator-0", "ps-0", "worker-0", "worker-1"]
        assert {pod["annotations"][count] for pod in members.values()} == {"4"}
        (name,) = {pod["labels"][group] for pod in members.values()}
        return name, [job.pods()[each]["spec"]["containers"][0]["resources"] for each in members]

    before, old = check(), job.pod_uids()["worker-1"]
    job.kubectl("delete", "pod", job.pod_name("worker-1"))
    job.wait_for_replacement("worker-1", old)
    assert check() == before

    job.edit(activeDeadlineSeconds=1)
    job.wait_for(lambda: not living(job), "its pods to end")
    marks = [pod["metadata"]["annotations"] for pod in job.pods().values()]
    assert "false" in [mark.get("kueue.x-k8s.io/retriable-in-group") for mark in marks]
