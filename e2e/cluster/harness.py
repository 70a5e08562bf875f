"""A real Kubernetes for tests and benchmarks: `with Cluster.start() as cluster`.

PACELINE_TEST_CLUSTER chooses which:

    (unset)         Our own, with containers if this machine can run them.
    control-plane   Our own, without containers.
    existing        The one in KUBECONFIG, whose nodes have or can pull PACELINE_TEST_IMAGE.
"""

import contextlib
import os
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar, overload

from e2e.cluster.api import Body
from e2e.cluster.backend import Backend, UnavailableError
from e2e.cluster.existing import ExistingCluster
from e2e.cluster.host_program import HostProgram
from e2e.cluster.own import OwnCluster
from e2e.harness.capture import capture, tap
from e2e.harness.process import Json, Response
from e2e.harness.program import ROOT
from e2e.harness.waiting import wait_for

__all__ = ["Cluster", "HostProgram", "UnavailableError"]

T = TypeVar("T")

BARE = ["--no-containers"]
IMAGE_ARCHIVE = ROOT / "build/paceline-image.tar"


@contextlib.contextmanager
def _start_cluster(*options: str, containers: bool = True) -> Iterator["Cluster"]:
    """The options are those of `e2e/cluster/cluster up`."""
    kind = os.environ.get("PACELINE_TEST_CLUSTER", "")
    if kind not in ("", "control-plane", "existing"):
        raise ValueError(f"PACELINE_TEST_CLUSTER is {kind!r}, not control-plane or existing")
    state = Path(tempfile.gettempdir()).resolve() / f"paceline-cluster-{secrets.token_hex(6)}"
    with contextlib.ExitStack() as stack:
        if kind == "existing":
            yield Cluster(ExistingCluster(state, stack))
        else:
            yield Cluster(OwnCluster(state, stack, options if containers and not kind else BARE))


class _Start:
    """`Cluster.start()` starts a cluster, and `cluster.start(...)` a program beside it."""

    @overload
    def __get__(
        self, cluster: None, owner: type
    ) -> Callable[..., contextlib.AbstractContextManager["Cluster"]]: ...

    @overload
    def __get__(self, cluster: "Cluster", owner: type) -> Callable[..., HostProgram]: ...

    def __get__(self, cluster: "Cluster | None", owner: type) -> Callable[..., object]:
        return _start_cluster if cluster is None else cluster._start_program


class Cluster:
    """Any thread may call. What this cluster cannot do raises `UnavailableError`."""

    start = _Start()

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.kubeconfig = backend.kubeconfig
        self.image = backend.image
        self.is_ours = isinstance(backend, OwnCluster)
        self.runs_containers = not backend.container_obstacle

    def load_image(self, archive: Path = IMAGE_ARCHIVE) -> None:
        if not self.runs_containers:
            raise UnavailableError(self._backend.container_obstacle)
        if isinstance(self._backend, OwnCluster):
            if not archive.exists():
                raise UnavailableError("there is no image; `make build && scripts/image` builds it")
            self._backend.order("load", archive)

    def command(self, *argv: object) -> list[str]:
        """Runs a program of the host under its own pid, with KUBECONFIG and the cluster's DNS."""
        return ["setpriv", "--pdeathsig=KILL", *self._backend.wrapper, *map(str, argv)]

    def _start_program(self, *argv: object, output: IO[Any] | int | None = None) -> HostProgram:
        words = [str(word) for word in argv]
        return HostProgram(self.command(), words, output, self.kubeconfig.parent)

    def kubectl(
        self, *args: object, input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return self._run("kubectl", *args, input=input, check=check)

    def helm(
        self, *args: object, input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return self._run("helm", *args, input=input, check=check)

    def _run(
        self, *argv: object, input: str | None, check: bool
    ) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            self.command(*argv), input=input or "", capture_output=True, text=True, check=False
        )
        if check and done.returncode != 0:
            error = subprocess.CalledProcessError(
                done.returncode, " ".join(map(str, argv)), done.stdout, done.stderr
            )
            error.add_note(done.stderr)
            raise error
        return done

    def api(
        self,
        method: str,
        path: str,
        body: Body = None,
        *,
        token: str | None = None,
        content_type: str = "application/json",
    ) -> Response:
        """Calls as the administrator, or else with the token alone; the empty one is left out."""
        endpoint = self._backend.admin if token is None else self._backend.anonymous
        return endpoint.request(method, path, body, token=token, content_type=content_type)

    def get(self, path: str) -> Json | None:
        response = self.api("GET", path)
        if response.status == 404:
            return None
        assert response.status == 200, f"GET {path}: {response}"
        found: Json = response.json()
        return found

    def connect(self, host: str, port: int) -> socket.socket:
        """Connects to the IP address of a Service or a pod."""
        return self._backend.connect(host, port)

    def inside(self, make: Callable[[], T]) -> T:
        """The sockets and processes that `make` makes are in the cluster's network."""
        return self._own("reach into its network").inside(make)

    def restart_api_server(self) -> None:
        """Kills it, and returns when the next one is ready."""
        self._own("restart its API server").order("restart-api-server")

    @contextlib.contextmanager
    def cut_off(self, node: str) -> Iterator[None]:
        """Its packets vanish during the block. It goes on running, and keeps its volumes."""
        own, number = self._own("cut a node off"), node.rpartition("-")[2]
        own.order("cut-off", number)
        try:
            yield
        finally:
            own.order("reconnect", number)

    def capture(self) -> contextlib.AbstractContextManager[bytearray]:
        """Of its bridge."""
        own = self._own("listen to its network")
        if own.container_obstacle:
            raise UnavailableError(own.container_obstacle)
        return capture(own.inside(lambda: tap("cni0")))

    def claim_directory(self, namespace: str, claim: str) -> Path:
        """Waits for the claim to be bound. The directory goes when the claim does."""
        self._own("read its volumes")
        path = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{claim}"

        def bound_volume() -> Json | None:
            name = (self.get(path) or {}).get("spec", {}).get("volumeName")
            return self.get(f"/api/v1/persistentvolumes/{name}") if name else None

        volume = wait_for(bound_volume, f"the claim {claim} to be bound", interval=0.05)
        return Path(volume["spec"]["hostPath"]["path"])

    def _own(self, deed: str) -> OwnCluster:
        if not isinstance(self._backend, OwnCluster):
            raise UnavailableError(f"the cluster is not ours, so we cannot {deed}")
        return self._backend
