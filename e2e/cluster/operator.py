"""A running operator: installed from the chart, or started on the host."""

import contextlib
import errno
import re
import ssl
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from e2e.cluster.accounts import metrics_token
from e2e.cluster.api import Endpoint
from e2e.cluster.harness import Cluster, HostProgram
from e2e.cluster.namespace import fresh_namespace
from e2e.harness.program import PROGRAM, ROOT
from e2e.harness.waiting import wait_for

CHART = ROOT / "helm/paceline"
NAME = "paceline-operator"


@dataclass(frozen=True)
class Operator:
    cluster: Cluster
    namespace: str
    api_address: tuple[str, int]

    def certificates(self) -> dict[str, str]:
        """ca.crt and jobs.crt."""
        path = f"/api/v1/namespaces/{self.namespace}/configmaps/{NAME}-authority"
        return dict(wait_for(lambda: self.cluster.get(path), "its certificates")["data"])

    def over_tls(self, host: str, port: int, name: str, authority: str = "ca.crt") -> Endpoint:
        trust = ssl.create_default_context(cadata=self.certificates()[authority])
        return Endpoint.over_tls(host, port, trust, self.cluster.connect, name)

    @property
    def api(self) -> Endpoint:
        return self.over_tls(*self.api_address, "paceline-api")

    @property
    def url(self) -> str:
        """Of its API, for programs beside the cluster."""
        return f"https://paceline-api.{self.namespace}.svc:8080"

    def leader(self) -> str:
        """The name of its pod."""
        path = f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace}/leases/{NAME}"
        holder: str = (self.cluster.get(path) or {}).get("spec", {}).get("holderIdentity", "")
        return holder.partition("_")[0]

    def kubectl(self, *args: object) -> str:
        return self.cluster.kubectl("--namespace", self.namespace, *args).stdout

    def upgrade(self, *options: str) -> None:
        self.cluster.helm(
            *("upgrade", "paceline", CHART, "--namespace", self.namespace),
            *("--reuse-values", "--wait", *options),
        )

    @contextlib.contextmanager
    def away(self) -> Iterator[None]:
        """No replica runs during the block."""
        self.kubectl("scale", "deployment", NAME, "--replicas=0")
        pods = f"/api/v1/namespaces/{self.namespace}/pods"
        try:
            wait_for(lambda: not (self.cluster.get(pods) or {})["items"], "its end", interval=0.2)
            yield
        finally:
            self.kubectl("scale", "deployment", NAME, "--replicas=2")
            self.kubectl("rollout", "status", "deployment", NAME)


@dataclass(frozen=True)
class HostOperator(Operator):
    program: HostProgram
    log: Callable[[], str]
    probes: Endpoint
    token: str  # For its metrics.

    @property
    def url(self) -> str:
        return "https://{}:{}".format(*self.api_address)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series whose labels match these patterns."""
        text = self.probes.request("GET", "/metrics", token=self.token).text
        series = re.findall(rf"^paceline_operator_{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
        return sum(
            float(value)
            for has, value in series
            if all(re.search(f'{label}="({wanted})"', has) for label, wanted in labels.items())
        )


def install_crd(cluster: Cluster) -> None:
    """In Helm's name, or else a later `helm install` would conflict with it."""
    options = ("--server-side", "--force-conflicts", "--field-manager=helm")
    cluster.kubectl("apply", *options, "-f", CHART / "crds")
    cluster.kubectl("wait", "--for=condition=Established", "crd/trainingjobs.paceline.dev")


def image_values(cluster: Cluster) -> list[str]:
    repository, _, tag = cluster.image.rpartition(":")
    return [f"--set=image.repository={repository}", f"--set-string=image.tag={tag}"]


def is_routed(api: Endpoint) -> bool:
    """Until kube-proxy has heard of a new Service, its address leads nowhere."""
    try:
        return api.request("GET", "/openapi.json").status == 200
    except OSError as error:
        if error.errno != errno.EHOSTUNREACH:
            raise
        return False


@contextlib.contextmanager
def from_chart(cluster: Cluster, *options: str) -> Iterator[Operator]:
    with fresh_namespace(cluster) as namespace:
        release = ("paceline", "--namespace", namespace)
        cluster.helm("install", *release, CHART, "--wait", *image_values(cluster), *options)
        try:
            service = cluster.get(f"/api/v1/namespaces/{namespace}/services/paceline-api") or {}
            operator = Operator(cluster, namespace, (service["spec"]["clusterIP"], 8080))
            wait_for(operator.leader, "a leader")
            if cluster.is_ours:
                wait_for(lambda: is_routed(operator.api), "its Service")
            yield operator
        finally:
            print(cluster.kubectl("logs", "-n", namespace, f"deploy/{NAME}", check=False).stdout)
            cluster.helm("uninstall", *release, "--ignore-not-found")
            # Or it would go on working for a few seconds, beside the next test's.
            cluster.kubectl("delete", "pods", "-n", namespace, "--all", "--now", "--wait=false")


@contextlib.contextmanager
def on_host(cluster: Cluster, *flags: str, lease_namespace: str = "") -> Iterator[HostOperator]:
    install_crd(cluster)
    with contextlib.ExitStack() as stack:
        namespace = lease_namespace or stack.enter_context(fresh_namespace(cluster))
        output = stack.enter_context(tempfile.NamedTemporaryFile())
        log = Path(output.name).read_text
        command = [PROGRAM, "operator", f"--image={cluster.image}", "--api-port=0", *flags]
        lease = [f"--lease-namespace={namespace}", f"--lease-name={NAME}"]
        program = stack.enter_context(cluster.start(*command, *lease, output=output))
        stack.callback(lambda: print(log()))

        def ports() -> list[int] | None:
            assert program.poll() is None, log()
            found = [int(port) for port in re.findall(r"on port (\d+)", log())]
            return found if len(found) == 2 else None

        probe_port, api_port = wait_for(ports, "the operator to listen")
        probes = Endpoint("localhost", lambda: cluster.connect("127.0.0.1", probe_port))
        wait_for(lambda: probes.request("GET", "/readyz").status == 200, "the operator's caches")
        token = metrics_token(cluster, namespace)
        yield HostOperator(cluster, namespace, ("127.0.0.1", api_port), program, log, probes, token)
