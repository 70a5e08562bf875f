"""A TrainingJob on a cluster, as its user sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from e2e.cluster.harness import Cluster
from e2e.harness.jobs import manifest
from e2e.harness.process import Json
from e2e.harness.waiting import PATIENCE_SECONDS, wait_for

T = TypeVar("T")

GROUP = "/apis/paceline.dev/v1alpha1"
MERGE_PATCH = "application/merge-patch+json"
# What goes with a job.
CHILD_KINDS = ("pods", "services", "secrets", "networkpolicies", "poddisruptionbudgets")
_GROUPS = {"networkpolicies": "networking.k8s.io/v1", "poddisruptionbudgets": "policy/v1"}


def uid(thing: Json) -> str:
    return str(thing["metadata"]["uid"])


@dataclass(frozen=True)
class TrainingJob:
    cluster: Cluster
    namespace: str
    name: str

    @classmethod
    def create(
        cls, cluster: Cluster, namespace: str, spec: Json, name: str = "job", **metadata: object
    ) -> "TrainingJob":
        path = f"{GROUP}/namespaces/{namespace}/trainingjobs"
        job = manifest(spec, name)
        job["metadata"] |= metadata
        response = cluster.api("POST", path, job)
        assert response.status == 201, response
        return cls(cluster, namespace, name)

    @property
    def path(self) -> str:
        return f"{GROUP}/namespaces/{self.namespace}/trainingjobs/{self.name}"

    def core(self, suffix: str) -> str:
        return f"/api/v1/namespaces/{self.namespace}/{suffix}"

    def kubectl(self, *args: object) -> str:
        return self.cluster.kubectl("--namespace", self.namespace, *args).stdout

    def edit(self, **spec: object) -> None:
        response = self.cluster.api("PATCH", self.path, {"spec": spec}, content_type=MERGE_PATCH)
        assert response.status == 200, response

    def status(self) -> Json:
        status: Json = (self.cluster.get(self.path) or {}).get("status", {})
        return status

    def condition(self, kind: str) -> Json:
        return next((c for c in self.status().get("conditions", []) if c["type"] == kind), {})

    def children(self, kind: str) -> list[Json]:
        group = f"/apis/{_GROUPS[kind]}" if kind in _GROUPS else "/api/v1"
        path = f"{group}/namespaces/{self.namespace}/{kind}"
        listing = self.cluster.get(f"{path}?labelSelector=paceline.dev/job={self.name}")
        return list((listing or {})["items"])

    def pods(self) -> dict[str, Json]:
        """Those that are not being deleted, by process: coordinator-0, ps-0, worker-1."""
        pods = [pod for pod in self.children("pods") if "deletionTimestamp" not in pod["metadata"]]
        return {pod["spec"]["hostname"]: pod for pod in pods}

    def pod_uids(self) -> dict[str, str]:
        return {process: uid(pod) for process, pod in self.pods().items()}

    def pod_name(self, process: str) -> str:
        return str(self.pods()[process]["metadata"]["name"])

    def evict(self, process: str) -> int:
        """As `kubectl drain` does. Returns the HTTP status, which is 429 if it has to wait."""
        name = self.pod_name(process)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return self.cluster.api("POST", self.core(f"pods/{name}/eviction"), eviction).status

    def files(self) -> Path:
        return self.cluster.claim_directory(self.namespace, self.status()["claimName"]) / self.name

    def events(self) -> list[Json]:
        listing = self.cluster.get(
            self.core("events?fieldSelector=involvedObject.kind=TrainingJob")
        )
        return [e for e in (listing or {})["items"] if e["involvedObject"]["name"] == self.name]

    def wait_for(
        self, condition: Callable[[], T | None], what: str, timeout: float = PATIENCE_SECONDS
    ) -> T:
        return wait_for(condition, f"{self.name}: {what}", timeout=timeout, interval=0.1)

    def wait_for_status(self, holds: Callable[[Json], object], what: str) -> Json:
        """Gives up at once if the job ends otherwise."""

        def look() -> Json | None:
            status = self.status()
            if status and holds(status):
                return status
            assert "completionTime" not in status, f"it ended before {what}: {status}"
            return None

        return self.wait_for(look, what, 2 * PATIENCE_SECONDS)

    def wait_for_state(self, state: str) -> Json:
        return self.wait_for_status(lambda status: status["state"] == state, state)

    def wait_for_message(self, text: str) -> Json:
        return self.wait_for_status(lambda status: text in status.get("message", ""), repr(text))

    def wait_for_progress(self, workers: int = 0) -> Json:
        """Until it trains with all its pods, and is further than it has been."""
        furthest = self.status().get("furthestStep", 0)
        return self.wait_for_status(
            lambda status: (
                status["state"] == "Running"
                and "is starting" not in status.get("message", "")
                and status["workers"] == (workers or status["workers"])
                and status["step"] > furthest
            ),
            f"a step beyond {furthest}",
        )

    def wait_for_replacement(self, process: str, old_uid: str) -> None:
        def is_running() -> bool:
            pod = self.pods().get(process)
            return bool(pod and uid(pod) != old_uid and pod["status"]["phase"] == "Running")

        self.wait_for(is_running, f"a new {process}")

    def wait_until_nothing_runs(self) -> None:
        def phases() -> set[str]:
            return {pod["status"]["phase"] for pod in self.children("pods")}

        self.wait_for(lambda: phases() <= {"Succeeded", "Failed"}, "every pod to end")

    def wait_until_gone(self) -> None:
        self.wait_for(
            lambda: not self.cluster.get(self.path) and not any(map(self.children, CHILD_KINDS)),
            "the job and its objects to go",
            2 * PATIENCE_SECONDS,
        )
