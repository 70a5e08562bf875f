"""Jobs and pod templates for a cluster's tests."""

from e2e.harness import jobs
from e2e.harness.process import Json

NOWHERE = {"spec": {"nodeSelector": {"no-such": "node"}}}


def short(**spec: object) -> Json:
    return jobs.synthetic(workers=1, servers=1, compute_ms=0) | spec


def slow(workers: int = 1, servers: int = 1, **spec: object) -> Json:
    """Lasts five minutes or more, unless its `model` is edited to `HURRY`."""
    length = {"steps": 3000, "checkpoint": {"everySteps": 5}}
    return jobs.synthetic(workers=workers, servers=servers, compute_ms=100) | length | spec


HURRY = {"synthetic": {"computeMilliseconds": 0}}


def unschedulable(**spec: object) -> Json:
    roles = ("coordinator", "parameterServers", "workers")
    return short() | {role: {"template": NOWHERE} for role in roles} | spec


def main_container(**fields: object) -> Json:
    """A role whose template gives its main container these fields."""
    return {"template": {"spec": {"containers": [{"name": "paceline"} | fields]}}}


def shell(name: str, image: str, script: str) -> Json:
    """A container that the `restricted` level admits."""
    return {
        "name": name,
        "image": image,
        "command": ["sh", "-c", script],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def with_sidecar(image: str) -> Json:
    sidecar = shell("sidecar", image, "trap exit TERM; sleep 600 & wait")
    return {"template": {"spec": {"containers": [{"name": "paceline"}, sidecar]}}}
