"""Service accounts with chosen rights."""

import secrets

from e2e.cluster.harness import Cluster
from e2e.harness.process import Json
from e2e.harness.waiting import wait_for

RBAC = "/apis/rbac.authorization.k8s.io/v1"


def rule(resource: str, *verbs: str, **more: object) -> Json:
    group = "paceline.dev" if resource.startswith("trainingjobs") else ""
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)} | more


ALL_JOB_RIGHTS = (
    rule("trainingjobs", "*"),
    rule("trainingjobs/scale", "*"),
    rule("pods/log", "get"),
    rule("persistentvolumeclaims", "delete"),
)


def metrics_token(cluster: Cluster, namespace: str) -> str:
    """The token of a new account that may read an operator's metrics."""
    name = f"metrics-{secrets.token_hex(4)}"
    cluster.kubectl("create", "serviceaccount", name, "--namespace", namespace)
    # Every cluster has this role, for the same path of its own components.
    binding = ["--clusterrole=system:monitoring", f"--serviceaccount={namespace}:{name}"]
    cluster.kubectl("create", "clusterrolebinding", name, *binding)
    token = cluster.kubectl("create", "token", name, "--namespace", namespace).stdout.strip()
    asks = ["auth", "can-i", "get", "/metrics", f"--as=system:serviceaccount:{namespace}:{name}"]
    wait_for(lambda: cluster.kubectl(*asks, check=False).returncode == 0, "the right to hold")
    return token


def token_with(cluster: Cluster, namespace: str, *rules: Json) -> str:
    """The token of a new account, which has these rights in its namespace and no others."""
    name = f"user-{secrets.token_hex(4)}"
    named = {"metadata": {"name": name}}
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"

    def post(path: str, body: Json, token: str | None = None) -> Json:
        response = cluster.api("POST", path, body, token=token)
        assert response.status == 201, response
        made: Json = response.json()
        return made

    post(accounts, named)
    token: str = post(f"{accounts}/{name}/token", {"spec": {}})["status"]["token"]
    proof = rule("configmaps", "get", resourceNames=["proof"])
    post(f"{RBAC}/namespaces/{namespace}/roles", named | {"rules": [*rules, proof]})
    binding = {
        "roleRef": {"kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    }
    post(f"{RBAC}/namespaces/{namespace}/rolebindings", named | binding)
    path = f"/api/v1/namespaces/{namespace}/configmaps/proof"
    wait_for(lambda: cluster.api("GET", path, token=token).status == 404, "the rights to hold")
    return token
