"""The operator: how soon it acts, and what many jobs cost it."""

import contextlib
import io
import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import wraps

from bench.measure import Effort
from bench.report import Figure, Target, spread
from e2e.cluster import specs
from e2e.cluster.harness import Cluster, UnavailableError
from e2e.cluster.namespace import fresh_namespace
from e2e.cluster.operator import from_chart, on_host
from e2e.cluster.training_job import TrainingJob, uid
from e2e.harness.process import Json, Process
from e2e.harness.program import ROOT
from e2e.harness.waiting import wait_for

Part = Callable[[Effort], Iterator[Figure]]


def where_possible(part: Part) -> Part:
    @wraps(part)
    def measure(effort: Effort) -> Iterator[Figure]:
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # The harness prints logs, for pytest.
                yield from list(part(effort))
        except UnavailableError as error:
            print(error, file=sys.stderr)
            yield Figure(f"Kubernetes: {part.__name__}", "NOT MEASURED")

    return measure


def seconds_to_first_step(cluster: Cluster, namespace: str) -> float:
    job = TrainingJob(cluster, namespace, "fashion-mnist")
    begin = time.time()
    job.kubectl("apply", "-f", ROOT / "deploy/trainingjob.yaml")
    claim = job.wait_for_state("Succeeded")["claimName"]
    with (cluster.claim_directory(namespace, claim) / job.name / "steps.jsonl").open() as ledger:
        first: float = json.loads(ledger.readline())["time"]
    job.kubectl("delete", "trainingjob", job.name)
    job.wait_until_gone()
    return first - begin


def start_deployment(cluster: Cluster, namespace: str) -> float:
    """As many idle pods as the example has. Returns the seconds until they run."""
    labels = {"app": "peer"}
    idle = specs.shell("idle", cluster.image, "trap exit TERM; sleep 600 & wait")
    template = {"metadata": {"labels": labels}, "spec": {"containers": [idle]}}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "peer"},
        "spec": {"replicas": 5, "selector": {"matchLabels": labels}, "template": template},
    }
    path = f"/apis/apps/v1/namespaces/{namespace}/deployments/peer"
    begin = time.time()
    cluster.kubectl("apply", "-n", namespace, "-f", "-", input=json.dumps(deployment))
    wait_for(
        lambda: (cluster.get(path) or {})["status"].get("readyReplicas") == 5, "pods", interval=0.05
    )
    return time.time() - begin


def ms_to_replace(cluster: Cluster, namespace: str, selector: str) -> float:
    path = f"/api/v1/namespaces/{namespace}/pods"

    def pods() -> list[Json]:
        return list((cluster.get(f"{path}?labelSelector={selector}") or {})["items"])

    def is_calm() -> bool:
        return all(
            pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
            for pod in pods()
        )

    wait_for(is_calm, "the pods to run", interval=0.2)
    before = pods()
    begin = time.time()
    cluster.api("DELETE", f"{path}/{before[0]['metadata']['name']}")
    wait_for(lambda: set(map(uid, pods())) - set(map(uid, before)), "a replacement")
    return 1000 * (time.time() - begin)


@where_possible
def pods(effort: Effort) -> Iterator[Figure]:
    with Cluster.start() as cluster:
        cluster.load_image()
        with from_chart(cluster), fresh_namespace(cluster) as namespace:
            starts = [seconds_to_first_step(cluster, namespace) for _ in range(effort.rounds)]
            floor = start_deployment(cluster, namespace)
            TrainingJob.create(cluster, namespace, specs.slow(workers=2)).wait_for_progress(2)
            ours, theirs = [], []
            for _ in range(effort.kills):
                ours.append(ms_to_replace(cluster, namespace, "paceline.dev/role=worker"))
                theirs.append(ms_to_replace(cluster, namespace, "app=peer"))
    yield Figure(
        "From kubectl apply to the example's first step",
        spread(starts, "s"),
        f"a Deployment of 5 idle pods: {floor:.1f} s",
        target=Target("under 10 s", max(starts) < 10),
    )
    yield Figure(
        "From deleting a worker's pod to its replacement's creation",
        spread(ours, "ms", 0),
        f"a Deployment: {spread(theirs, 'ms', 0)}",
        target=Target("within 1000 ms", max(ours) <= 1000),
    )


@where_possible
def fleet(effort: Effort) -> Iterator[Figure]:
    with (
        Cluster.start(containers=False) as cluster,
        on_host(cluster) as operator,
        fresh_namespace(cluster) as namespace,
    ):

        def writes(client: str) -> float:
            methods = "POST|PUT|PATCH|DELETE"
            return operator.metric("kubernetes_requests_total", client=client, method=methods)

        def is_done() -> bool:
            before = writes("reconcile")
            time.sleep(3)  # Longer than a status is ever held back.
            return writes("reconcile") == before and not operator.metric("queue_depth")

        begin = time.time()
        spec = specs.short(workers={"replicas": 2}, parameterServers={"replicas": 2})
        spec["scheduling"] = {"minWorkers": 2}
        for number in range(effort.jobs):
            TrainingJob.create(cluster, namespace, spec, f"job-{number}")
        wait_for(is_done, "the operator to fall quiet", timeout=600)
        seconds = time.time() - begin
        made = len((cluster.get(f"/api/v1/namespaces/{namespace}/pods") or {})["items"])
        assert made == 5 * effort.jobs, made

        written, renewed = writes("reconcile"), writes("lease")
        time.sleep(effort.idle_seconds)
        written, renewed = writes("reconcile") - written, writes("lease") - renewed
        peak = Process.of(operator.program.pid).peak_resident_bytes()
    yield Figure(
        f"The operator's peak resident memory, {effort.jobs} jobs and {made} pods",
        f"{peak / 1e6:.0f} MB",
        f"all created in {seconds:.0f} s",
        target=Target("under 100 MB", peak < 100e6),
    )
    yield Figure(
        f"Its writes in {effort.idle_seconds:g} s in which nothing changes",
        f"{written:.0f}",
        f"renewals of its lease: {renewed:.0f}",
        target=Target("0", written == 0),
    )
