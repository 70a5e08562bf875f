"""PodGroups, by the rules that each scheduler documents. Neither scheduler runs here."""

import json

import pytest

from e2e.cluster import specs
from e2e.cluster.operator import on_host
from e2e.cluster.training_job import TrainingJob

INTEGER, TEXT = {"type": "integer"}, {"type": "string"}
COMMON = {"minMember": INTEGER, "minResources": {"type": "object", "additionalProperties": TEXT}}
OF_VOLCANO = {
    "minTaskMember": {"type": "object", "additionalProperties": INTEGER},
    "queue": TEXT,
    "priorityClassName": TEXT,
}


@pytest.fixture
def pod_group(cluster, namespace):
    """Starts a job of 1 + 1 + 2 pods and a third worker, and returns its group and its pods."""

    def pod_group(scheduler, api_group, version, fields, **metadata):
        sized = specs.main_container(resources={"requests": {"cpu": "750m", "memory": "1Gi"}})
        spec = specs.short(scheduling={"minWorkers": 2}, coordinator=sized, parameterServers=sized)
        spec["workers"] = {"replicas": 3} | sized
        name = f"podgroups.{api_group}"
        schema = {
            "type": "object",
            "properties": {"spec": {"type": "object", "properties": fields}},
        }
        served = {"name": version, "served": True, "storage": True}
        definition = {
            "metadata": {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {
                "group": api_group,
                "scope": "Namespaced",
                "names": {"kind": "PodGroup", "plural": "podgroups"},
                "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
            },
        }
        with on_host(cluster, f"--gang-scheduler={scheduler}", f"--namespace={namespace}"):
            job = TrainingJob.create(cluster, namespace, spec, **metadata)
            job.wait_for_message(f"the cluster has no PodGroup of {api_group}/{version}")
            assert job.children("pods") == []
            cluster.api(
                "POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition
            )
            job.wait_for(lambda: len(job.pods()) == 4, "the gang's pods")
        (group,) = json.loads(job.kubectl("get", name, "--output=json"))["items"]
        cluster.kubectl("delete", "crd", name)
        assert group["spec"]["minMember"] == 4
        assert group["spec"]["minResources"] == {"cpu": "3", "memory": str(4 << 30)}
        assert not any(pod["spec"].get("schedulingGates") for pod in job.pods().values())
        return group, job.pods().values()

    if not cluster.is_ours:
        pytest.skip("an existing cluster may have the real definitions")
    return pod_group


def test_volcano(pod_group):
    queue = {"scheduling.volcano.sh/queue-name": "research"}
    group, pods = pod_group(
        "volcano", "scheduling.volcano.sh", "v1beta1", COMMON | OF_VOLCANO, annotations=queue
    )
    assert group["spec"]["queue"] == "research"
    tasks = [pod["metadata"]["annotations"]["volcano.sh/task-spec"] for pod in pods]
    assert group["spec"]["minTaskMember"] == {task: tasks.count(task) for task in tasks}
    for pod in pods:
        assert pod["spec"]["schedulerName"] == "volcano"
        named = pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"]
        assert named == group["metadata"]["name"]


def test_scheduler_plugins(pod_group):
    group, pods = pod_group("scheduler-plugins", "scheduling.x-k8s.io", "v1alpha1", COMMON)
    for pod in pods:
        assert pod["spec"]["schedulerName"] == "scheduler-plugins-scheduler"
        assert (
            pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] == group["metadata"]["name"]
        )
