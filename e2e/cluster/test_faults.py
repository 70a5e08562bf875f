"""Whatever happens to a job's pods, the operator or the API server, the weights are the same."""

import json

import pytest

from e2e.cluster import specs
from e2e.cluster.training_job import uid
from e2e.harness.waiting import wait_for

pytestmark = [pytest.mark.usefixtures("containers"), pytest.mark.timeout(600)]

# With it, a signal can reach Paceline, which is otherwise the first process of its namespace.
SIGNALLABLE = {"template": {"spec": {"shareProcessNamespace": True}}}


def force_delete(job, process):
    old = job.pods()[process]
    job.kubectl("delete", "pod", old["metadata"]["name"], "--force", "--grace-period=0")
    job.wait_for_replacement(process, uid(old))


def send(job, process, signal):
    script = f"kill -{signal} $(grep -lx paceline /proc/[0-9]*/comm | cut -d/ -f3)"
    job.cluster.kubectl(
        *("exec", "-n", job.namespace, job.pod_name(process), "--", "sh", "-c", script), check=False
    )


def finish(job, undisturbed, spec):
    job.edit(model=specs.HURRY, suspend=False)
    status = job.wait_for_state("Succeeded")
    assert status["weightsDigest"] == undisturbed(spec)
    return status


def test_deletions_scaling_and_a_suspension_change_no_bit(submit, operator, undisturbed):
    spec = specs.slow(workers=2, servers=2, backoffLimit=0)
    job = submit(spec)
    job.wait_for_progress(workers=2)

    for process in ("worker-0", "ps-1", "coordinator-0"):
        before = job.pod_uids()
        force_delete(job, process)
        job.wait_for_progress(workers=2)
        assert [name for name, pod in job.pod_uids().items() if pod != before[name]] == [process]

    before, leader = job.pod_uids(), operator.leader()
    operator.kubectl("delete", "pod", leader, "--force", "--grace-period=0")
    wait_for(lambda: operator.leader() not in ("", leader), "another leader", interval=0.1)
    for workers in (4, 1):
        job.kubectl("scale", "trainingjob", job.name, f"--replicas={workers}")
        job.wait_for_progress(workers)
    del before["worker-1"]
    assert job.pod_uids() == before

    step = job.status()["step"]
    job.edit(suspend=True)
    suspended = job.wait_for_state("Suspended")
    assert job.children("pods") == []
    assert suspended["checkpointStep"] >= step

    status = finish(job, undisturbed, spec)
    assert status["restarts"] == 0
    if job.cluster.is_ours:
        directory = job.cluster.claim_directory(job.namespace, status["claimName"]) / job.name
        ledger = map(json.loads, (directory / "steps.jsonl").read_text().splitlines())
        assert [line["step"] for line in ledger] == list(range(1, spec["steps"] + 1))


def test_a_crashed_or_frozen_process_is_replaced_alone(submit, undisturbed):
    spec = specs.slow(coordinator=SIGNALLABLE, parameterServers=SIGNALLABLE, backoffLimit=1)
    job = submit(spec)
    job.wait_for_progress()
    faults = [("ps-0", "KILL"), ("coordinator-0", "KILL"), ("ps-0", "STOP")]
    for count, (process, signal) in enumerate(faults, 1):
        before = job.pod_uids()
        send(job, process, signal)
        job.wait_for_replacement(process, before[process])
        assert job.wait_for_progress()["restarts"] == count
        assert [name for name, pod in job.pod_uids().items() if pod != before[name]] == [process]
    finish(job, undisturbed, spec)


def test_an_eviction_spends_no_retries(submit):
    job = submit(specs.slow(backoffLimit=0))
    job.wait_for_progress()
    for process, pod in job.pods().items():
        job.wait_for(lambda: job.evict(process) == 201, "its turn")  # noqa: B023 - called at once
        job.wait_for_replacement(process, uid(pod))
    assert job.wait_for_progress()["restarts"] == 0


def test_a_pod_that_its_node_turns_away_spends_no_retries(submit, cluster):
    node = cluster.get("/api/v1/nodes")["items"][0]["metadata"]["name"]
    greedy = {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": "10000"}}}]}
    job = submit(specs.short(backoffLimit=0, workers={"replicas": 1, "template": {"spec": greedy}}))
    job.wait_for_message("OutOfcpu")
    job.edit(workers={"template": None})
    assert job.wait_for_state("Succeeded")["restarts"] == 0


def test_a_late_coordinator_and_a_new_address_cost_no_restart(submit):
    job = submit(specs.slow(backoffLimit=0, coordinator=specs.main_container(image="absent:1")))

    def has_failed_to_resolve(process):
        log = job.cluster.api("GET", job.core(f"pods/{job.pod_name(process)}/log"))
        return "cannot reach coordinator-0" in log.text

    job.wait_for_message("coordinator-0 cannot start")
    job.wait_for(lambda: all(map(has_failed_to_resolve, ("ps-0", "worker-0"))), "lookups to fail")
    before = job.pod_uids()
    job.edit(coordinator=None)
    job.wait_for_progress()
    address = job.pods()["coordinator-0"]["status"]["podIP"]
    force_delete(job, "coordinator-0")
    job.wait_for_progress()
    assert job.pods()["coordinator-0"]["status"]["podIP"] != address
    assert all(job.pod_uids()[process] == before[process] for process in ("ps-0", "worker-0"))


def test_a_server_that_is_gone_for_good_is_named(submit):
    job = submit(specs.slow())
    job.wait_for_progress()
    job.edit(parameterServers={"template": specs.NOWHERE})
    job.wait_for_message("ps-0 cannot start: Unschedulable")
    assert job.condition("Running")["status"] == "False"
    assert job.condition("Restarting")["status"] == "True"
    assert "ps-0" in job.condition("Restarting")["message"]


def test_what_happens_while_the_operator_is_away_counts_once(submit, operator, cluster):
    """A job ends and its pods are collected. Another's server keeps crashing."""
    wait = "trap exit TERM; until [ -e /tmp/open ]; do sleep 0.1; done"
    gate = specs.shell("gate", cluster.image, wait)
    crash = specs.shell("crash", cluster.image, "echo no luck today; exit 3")
    done = submit(
        specs.short(workers={"replicas": 1, "template": {"spec": {"initContainers": [gate]}}}),
        "done",
    )
    broken = {"template": {"spec": {"initContainers": [crash]}}}
    crashing = submit(specs.short(backoffLimit=5, parameterServers=broken), "crashing")
    done.wait_for_message("worker-0 is starting")
    crashing.wait_for_status(lambda status: status["restarts"] > 0, "a restart")

    with operator.away():
        assert crashing.status()["state"] != "Failed"
        done.kubectl("exec", done.pod_name("worker-0"), "-c", "gate", "--", "touch", "/tmp/open")
        done.wait_until_nothing_runs()
        pods = {pod["metadata"]["name"] for pod in done.children("pods")}
        done.kubectl("delete", "pods", *pods, "--wait=false")
        model = (done.files() / "model.safetensors").stat()

    assert done.wait_for_state("Succeeded")["weightsDigest"]
    assert (done.files() / "model.safetensors").stat().st_mtime_ns == model.st_mtime_ns
    failed = crashing.wait_for_state("Failed")
    assert failed["restarts"] == 5
    assert failed["message"].endswith("no luck today")
    assert crashing.condition("Failed")["reason"] == "BackoffLimitExceeded"
    assert [event["reason"] for event in crashing.events()].count("PodFailed") == 5
    crashing.wait_until_nothing_runs()

    assert [event["reason"] for event in done.events()].count("Succeeded") == 1


def test_an_api_server_restart_loses_no_job(submit, cluster, undisturbed):
    spec = specs.slow()
    running, waiting = submit(spec), submit(specs.short(suspend=True), "waiting")
    running.wait_for_progress()
    before = running.pod_uids()
    cluster.restart_api_server()
    running.wait_for_progress()
    assert running.pod_uids() == before
    waiting.edit(suspend=False)
    waiting.wait_for_state("Succeeded")
    finish(running, undisturbed, spec)


def test_an_upgrade_keeps_jobs_running_and_the_api_up(submit, operator):
    job = submit(specs.slow())
    job.wait_for_progress()
    before, leader = job.pod_uids(), operator.leader()
    # The same image under another name, as a new release's would be.
    repository = operator.cluster.image.rpartition(":")[0]
    renamed = repository if "/" in repository else f"library/{repository}"

    def has_a_new_leader():
        assert operator.api.request("GET", "/openapi.json").status == 200
        return operator.leader() not in ("", leader)

    operator.upgrade(f"--set=image.repository={renamed}", "--set=podAnnotations.release=next")
    wait_for(has_a_new_leader, "a leader of the new release", interval=0.1)
    job.wait_for_progress()
    assert job.pod_uids() == before
    force_delete(job, "worker-0")
    assert job.pods()["worker-0"]["spec"]["containers"][0]["image"] == operator.cluster.image
