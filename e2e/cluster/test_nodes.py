"""A cluster of three nodes and two IP families, IPv6 first, whose nodes are cut off in turn."""

import datetime
import sys

import pytest

from e2e.cluster import specs
from e2e.cluster.namespace import describe, fresh_namespace
from e2e.cluster.operator import from_chart
from e2e.cluster.training_job import MERGE_PATCH, TrainingJob, uid
from e2e.harness.program import paceline

pytestmark = pytest.mark.timeout(900)

ON_THE_CONTROL_PLANE = (
    '--set-json=nodeSelector={"kubernetes.io/hostname": "paceline-node"}',
    '--set-json=tolerations=[{"operator": "Exists"}]',
)


def when(text):
    return datetime.datetime.fromisoformat(text)


def marked_unreachable(cluster, node):
    conditions = cluster.get(f"/api/v1/nodes/{node}")["status"]["conditions"]
    (ready,) = [each for each in conditions if each["type"] == "Ready"]
    return when(ready["lastTransitionTime"]) if ready["status"] == "Unknown" else None


def evicts_pods(cluster, node):
    taints = cluster.get(f"/api/v1/nodes/{node}")["spec"].get("taints", [])
    return any(taint["effect"] == "NoExecute" for taint in taints)


def lose_node_of(job, process):
    """Returns the seconds from the node's being marked until the replacement ran."""
    cluster, old = job.cluster, job.pods()[process]
    node = old["spec"]["nodeName"]
    with cluster.cut_off(node):
        marked = job.wait_for(lambda: marked_unreachable(cluster, node), "the node to be marked")
        job.wait_for(lambda: evicts_pods(cluster, node), "Kubernetes to taint the node")
        job.wait_for_replacement(process, uid(old))
        (container,) = job.pods()[process]["status"]["containerStatuses"]
        job.wait_for_progress(workers=3)
        assert node not in [pod["spec"]["nodeName"] for pod in job.children("pods")]
    job.wait_for(
        lambda: not cluster.get(f"/api/v1/nodes/{node}")["spec"].get("taints"), "its return"
    )
    return (when(container["state"]["running"]["startedAt"]) - marked).total_seconds()


def test_each_role_is_replaced_when_its_node_is_cut_off(own_cluster, undisturbed):
    cluster = own_cluster("--nodes=3", "--ip=ipv6,ipv4")
    spec = specs.slow(workers=3, backoffLimit=0)
    with from_chart(cluster, *ON_THE_CONTROL_PLANE), fresh_namespace(cluster) as namespace:
        job = TrainingJob.create(cluster, namespace, spec)
        try:
            job.wait_for_progress(workers=3)
            workers = [pod for name, pod in job.pods().items() if name.startswith("worker")]
            assert len({pod["spec"]["nodeName"] for pod in workers}) == 3
            assert all(":" in pod["status"]["podIP"] for pod in workers)

            for process in ("coordinator-0", "ps-0", "worker-1"):
                print(f"{process} ran again {lose_node_of(job, process):.0f} s after the mark")
            job.edit(model=specs.HURRY)
            status = job.wait_for_state("Succeeded")
        finally:
            print(describe(cluster, namespace))
        assert (status["weightsDigest"], status["restarts"]) == (undisturbed(spec), 0)
        paceline("verify", job.files())


@pytest.mark.soak
@pytest.mark.parametrize("families", ["ipv6", "ipv4,ipv6"])
def test_other_families_of_addresses(own_cluster, undisturbed, families):
    cluster = own_cluster(f"--ip={families}")
    with from_chart(cluster), fresh_namespace(cluster) as namespace:
        job = TrainingJob.create(cluster, namespace, specs.slow(workers=2))
        job.wait_for_progress(workers=2)
        job.edit(model=specs.HURRY)
        assert job.wait_for_state("Succeeded")["weightsDigest"] == undisturbed(specs.slow())


MISCOMPUTES = """
import os, time
import numpy as np
from paceline import arrays

job = arrays.distribute(dict(w=np.ones(1, np.float32)), arrays.SGD(lr=1 / 1024))
for _ in job.batches(3, 3, steps=1000):
    time.sleep(0.1)
    is_wrong = os.environ["PACELINE_NODE"] == {node!r} and job.step >= 300
    job.push(dict(w=[1.25 if is_wrong else 1]))
job.log(w=job.weights["w"][0])
"""


@pytest.mark.soak
def test_a_worker_that_miscomputes_is_replaced_on_another_node(own_cluster):
    cluster = own_cluster("--nodes=3")
    bad = max(node["metadata"]["name"] for node in cluster.get("/api/v1/nodes")["items"])
    pod = {
        "volumes": [{"name": "python", "hostPath": {"path": sys.prefix}}],
        "containers": [{"volumeMounts": [{"name": "python", "mountPath": "/python"}]}],
    }
    command = ["/python/bin/python", "-c", MISCOMPUTES.format(node=bad)]
    spec = {"workers": {"replicas": 3, "command": command, "template": {"spec": pod}}}
    with from_chart(cluster, *ON_THE_CONTROL_PLANE), fresh_namespace(cluster) as namespace:
        no_limits = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": None}}}
        cluster.api("PATCH", f"/api/v1/namespaces/{namespace}", no_limits, content_type=MERGE_PATCH)
        job = TrainingJob.create(cluster, namespace, spec | {"backoffLimit": 0})
        try:
            job.wait_for_progress(workers=3)
            (culprit,) = [
                (name, uid(each))
                for name, each in job.pods().items()
                if name.startswith("worker") and each["spec"]["nodeName"] == bad
            ]
            job.wait_for_status(lambda status: status.get("quarantines"), "a quarantine")
            job.wait_for_replacement(*culprit)
            assert job.pods()[culprit[0]]["spec"]["nodeName"] != bad
            job.wait_for_progress(workers=3)
            status = job.wait_for_state("Succeeded")
        finally:
            print(describe(cluster, namespace))
        assert status["quarantines"] == [{"process": culprit[0], "node": bad}]
        assert status["metrics"]["w"] == 1 - 1000 / 1024
