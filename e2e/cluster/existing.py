"""Somebody else's cluster, named by KUBECONFIG."""

import base64
import contextlib
import json
import os
import shutil
import socket
import ssl
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from e2e.cluster.api import Endpoint
from e2e.cluster.backend import UnavailableError, install_tools, path_with
from e2e.harness.process import Json
from e2e.harness.waiting import PATIENCE_SECONDS


class ExistingCluster:
    container_obstacle = ""

    def __init__(self, scratch: Path, stack: contextlib.ExitStack) -> None:
        if not os.environ.get("KUBECONFIG"):
            raise RuntimeError(
                "PACELINE_TEST_CLUSTER=existing needs KUBECONFIG to name the cluster"
            )
        self.image = os.environ.get("PACELINE_TEST_IMAGE", "paceline:dev")
        self.wrapper = ["env"]
        if not (shutil.which("kubectl") and shutil.which("helm")):
            self.wrapper.append(f"PATH={path_with(install_tools())}")

        # A copy, so that a change of context meanwhile does not turn the tests on another cluster.
        scratch.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, scratch)
        view = ["kubectl", "config", "view", "--minify", "--flatten"]
        self.kubeconfig = scratch / "kubeconfig"
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_bytes(subprocess.check_output([*self.wrapper, *view]))
        self.wrapper.append(f"KUBECONFIG={self.kubeconfig}")

        settings = json.loads(subprocess.check_output([*self.wrapper, *view, "--output=json"]))
        self.anonymous = _direct(settings["clusters"][0]["cluster"])
        self.admin = self._proxy(scratch / "proxy", stack)

    def _proxy(self, path: Path, stack: contextlib.ExitStack) -> Endpoint:
        """kubectl knows every way to log in, a cloud's plugins included."""
        command = [*self.wrapper, "kubectl", "proxy", f"--unix-socket={path}"]
        proxy = subprocess.Popen(["setpriv", "--pdeathsig=KILL", *command], stdout=subprocess.PIPE)
        stack.enter_context(proxy)
        stack.callback(proxy.kill)
        if not (proxy.stdout and proxy.stdout.readline()):
            raise RuntimeError("kubectl proxy did not start")

        def dial() -> socket.socket:
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(PATIENCE_SECONDS)
            connection.connect(str(path))
            return connection

        return Endpoint("localhost", dial)

    def connect(self, host: str, port: int) -> socket.socket:
        raise UnavailableError(
            "an existing cluster's pods and Services cannot be reached from here"
        )


def _direct(cluster: Json) -> Endpoint:
    authority = base64.b64decode(cluster.get("certificate-authority-data", "")).decode()
    server = urlsplit(cluster["server"])
    return Endpoint.over_tls(
        server.hostname or "",
        server.port or 443,
        ssl.create_default_context(cadata=authority or None),
        lambda host, port: socket.create_connection((host, port), PATIENCE_SECONDS),
    )
