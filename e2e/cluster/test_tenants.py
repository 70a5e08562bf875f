"""What a job's neighbours, and anybody on the network, can learn of it."""

import base64
import json

import pytest

from e2e.cluster import specs
from e2e.cluster.accounts import ALL_JOB_RIGHTS, token_with
from e2e.cluster.api import Endpoint
from e2e.cluster.namespace import fresh_namespace
from e2e.cluster.training_job import TrainingJob, uid
from e2e.harness.capture import runs_of_weights
from e2e.harness.jobs import manifest

pytestmark = pytest.mark.usefixtures("containers")


def plain(cluster, host, port):
    return Endpoint(host, lambda: cluster.connect(host, port))


def token_of(job):
    (secret,) = job.children("secrets")
    return base64.b64decode(secret["data"]["token"])


def test_only_those_who_may_see_a_job_can_read_metrics_of_it(submit, operator, cluster, token):
    job = submit(specs.slow())
    job.wait_for_progress()
    for pod in job.pods().values():
        address = pod["status"]["podIP"], 7401
        assert plain(cluster, *address).request("GET", "/metrics").status == 400
        metrics = operator.over_tls(*address, "paceline-job", "jobs.crt")
        for query, status in (("", 401), ("?token=guess", 401), (f"?token={job_uid(job)}", 200)):
            assert metrics.request("GET", "/metrics" + query).status == status

    for pod in json.loads(operator.kubectl("get", "pods", "--output=json"))["items"]:
        address = pod["status"]["podIP"], 8081
        assert plain(cluster, *address).request("GET", "/metrics").status == 400
        metrics = operator.over_tls(*address, "paceline-operator")
        assert metrics.request("GET", "/metrics").status == 401
        assert metrics.request("GET", "/metrics", token=token).status == 403


def job_uid(job):
    return uid(job.cluster.get(job.path))


def admits(policy, source, source_namespace, port):
    """By the rules of Kubernetes' documentation, since nothing here enforces them."""

    def selects(selector, labels):
        assert selector.keys() <= {"matchLabels"}
        return selector.get("matchLabels", {}).items() <= labels.items()

    def is_source(peer):
        namespace = {"kubernetes.io/metadata.name": source_namespace}
        home = {"matchLabels": {"kubernetes.io/metadata.name": policy["metadata"]["namespace"]}}
        return selects(peer.get("namespaceSelector", home), namespace) and selects(
            peer.get("podSelector", {}), source
        )

    return any(
        port in [each["port"] for each in rule.get("ports", [{"port": port}])]
        and (not rule.get("from") or any(map(is_source, rule["from"])))
        for rule in policy["spec"]["ingress"]
    )


def test_a_jobs_policy_admits_itself_the_operator_and_the_monitoring(submit, operator, namespace):
    job, neighbour = (submit(specs.unschedulable(), name) for name in ("job", "neighbour"))
    own, others = (
        each.wait_for(lambda each=each: each.pods().get("worker-0"), "a pod")["metadata"]["labels"]
        for each in (job, neighbour)
    )
    operators = json.loads(operator.kubectl("get", "pods", "--output=json"))["items"][0]["metadata"]
    (policy,) = job.children("networkpolicies")
    assert policy["spec"]["podSelector"]["matchLabels"].items() <= own.items()
    assert policy["spec"]["policyTypes"] == ["Ingress"]

    def ports(labels, where):
        return [port for port in (7400, 7401, 7402, 40000) if admits(policy, labels, where, port)]

    assert ports(own, namespace) == [7400, 7401, 7402, 40000]
    assert ports(operators["labels"], operator.namespace) == [7400]
    assert ports({}, "monitoring") == [7401]
    assert ports(others, namespace) == ports(own, "other") == []
    assert ports(operators["labels"], "other") == []


@pytest.mark.parametrize("encryption", ["auto", "none"])
def test_a_capture_holds_the_tokens_and_the_weights_only_without_encryption(
    operator, cluster, encryption
):
    readable = encryption == "none"
    spec = specs.short(steps=20)
    api = operator.api
    if readable:
        spec["encryption"] = "none"
        operator.upgrade("--set=encryption=none")
        api = plain(cluster, *operator.api_address)
    with fresh_namespace(cluster) as namespace:
        token = token_with(cluster, namespace, *ALL_JOB_RIGHTS)
        job = TrainingJob(cluster, namespace, "job")

        def submitted():
            path = f"/v1/namespaces/{namespace}/jobs"
            return api.request("POST", path, manifest(spec), token=token).status == 201

        with cluster.capture() as packets:
            job.wait_for(submitted, "a replica that takes it")
            job.wait_for_state("Succeeded")

        model = job.files() / "model.safetensors"
        assert len(packets) > 20 * model.stat().st_size
        assert (token.encode() in packets) == readable
        assert (token_of(job) in packets) == readable
        assert (runs_of_weights(model, packets) > 0) == readable
