"""A cluster that we start, and that ends when we do."""

import contextlib
import ctypes
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from e2e.cluster.api import Endpoint
from e2e.cluster.backend import SCRIPT, UnavailableError, install_tools
from e2e.harness.waiting import PATIENCE_SECONDS

T = TypeVar("T")

_CLONE_NEWNET = 0x40000000


def _join_network(pid: int) -> None:
    with open(f"/proc/{pid}/ns/net") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class OwnCluster:
    image = "paceline:dev"

    def __init__(self, state: Path, stack: contextlib.ExitStack, options: Sequence[str]) -> None:
        install_tools()
        self.state = state
        self.kubeconfig = state / "kubeconfig"
        self._script = [str(SCRIPT), "--state", str(state)]
        self.wrapper = [*self._script, "exec"]

        # It clears up when its input closes. Its own session keeps it safe from what kills us.
        supervisor = subprocess.Popen(
            [*self._script, "run", *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, "PACELINE_PYTHON": sys.executable},
            start_new_session=True,
        )
        stack.callback(lambda: print(supervisor.communicate()[0], end="", file=sys.stderr))
        self.container_obstacle = self._await_start(supervisor)

        # A socket stays in the network where it was made, so one thread lives there to make them.
        self._resident = stack.enter_context(ThreadPoolExecutor(max_workers=1))
        if not self.container_obstacle:
            init = int((state / "init.pid").read_text().split()[0])
            self._resident.submit(_join_network, init).result()
        self.admin = Endpoint.of_state(state, self._connect, admin=True)
        self.anonymous = Endpoint.of_state(state, self._connect, admin=False)

    @staticmethod
    def _await_start(supervisor: subprocess.Popen[str]) -> str:
        assert supervisor.stdout
        output = ""
        for line in supervisor.stdout:
            verdict, _, obstacle = line.strip().partition(": ")
            if verdict in ("up", "up without containers"):
                return obstacle
            output += line
        raise RuntimeError(f"the cluster did not start:\n{output}")

    def connect(self, host: str, port: int) -> socket.socket:
        # Any address but that of a program we started would be looked for on the host's network.
        if self.container_obstacle and host != "127.0.0.1":
            raise UnavailableError(self.container_obstacle)
        return self._connect(host, port)

    def inside(self, make: Callable[[], T]) -> T:
        """Makes a socket or a process in the cluster's network, if it has one of its own."""
        return self._resident.submit(make).result()

    def _connect(self, host: str, port: int) -> socket.socket:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        connection = self.inside(lambda: socket.socket(family))
        try:
            connection.settimeout(PATIENCE_SECONDS)
            connection.connect((host, port))
        except OSError:
            connection.close()
            raise
        return connection

    def order(self, *arguments: object) -> None:
        subprocess.run([*self._script, *map(str, arguments)], check=True)
