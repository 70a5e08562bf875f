"""A namespace for one test or benchmark."""

import contextlib
from collections.abc import Iterator

from e2e.cluster.harness import Cluster
from e2e.harness.waiting import wait_for

NAMESPACES = "/api/v1/namespaces"


@contextlib.contextmanager
def fresh_namespace(cluster: Cluster) -> Iterator[str]:
    """It admits only `restricted` pods. Its deletion is begun, and not waited for."""
    metadata = {
        "generateName": "paceline-test-",
        "labels": {"pod-security.kubernetes.io/enforce": "restricted"},
    }
    response = cluster.api("POST", NAMESPACES, {"metadata": metadata})
    assert response.status == 201, response
    name = response.json()["metadata"]["name"]
    try:
        # No pod is admitted without the first, and none starts without the second.
        wait_for(lambda: cluster.get(f"{NAMESPACES}/{name}/serviceaccounts/default"), "its account")
        wait_for(lambda: cluster.get(f"{NAMESPACES}/{name}/configmaps/kube-root-ca.crt"), "its CA")
        yield name
    finally:
        cluster.api("DELETE", f"{NAMESPACES}/{name}")


def describe(cluster: Cluster, namespace: str) -> str:
    """Its pods, events and jobs, and the end of each container's log."""
    sections = {}
    for kind, *options in (
        ("pods", "--output=wide"),
        ("events", "--sort-by=.lastTimestamp"),
        ("trainingjobs", "--output=yaml"),
    ):
        done = cluster.kubectl("--namespace", namespace, "get", kind, *options, check=False)
        sections[kind] = done.stdout + done.stderr

    pods = f"{NAMESPACES}/{namespace}/pods"
    for pod in (cluster.get(pods) or {}).get("items", []):
        name, status = pod["metadata"]["name"], pod["status"]
        containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        for container in containers:
            log = f"{pods}/{name}/log?container={container['name']}&tailLines=60"
            sections[f"log of {name}/{container['name']}"] = cluster.api("GET", log).text
    return "\n".join(f"---- {namespace}: {title}\n{text}" for title, text in sections.items())
