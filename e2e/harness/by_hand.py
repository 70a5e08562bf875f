"""A job whose roles are started one by one, with nobody to replace them."""

import itertools
import os
import secrets
import socket
import ssl
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from e2e.harness import jobs, program
from e2e.harness.job import Job
from e2e.harness.process import Json, Process, Role

# Roles dial the coordinator before it listens, so its address must be nobody else's. This loopback
# address is this process's own, and these ports are below those that the kernel hands out.
LOOPBACK = socket.inet_ntoa((127 << 24 | 1 << 23 | os.getpid()).to_bytes(4, "big"))
_PORTS = itertools.count(21000)


def _free_port() -> int:
    for port in _PORTS:
        with socket.socket() as probe:
            try:
                probe.bind(("", port))
            except OSError:
                continue
        return port
    raise AssertionError("unreachable")


class ByHand(Job):
    def __init__(
        self,
        spec: Json,
        folder: Path,
        *,
        flags: Sequence[object] = (),
        hosts: Mapping[str, str] | None = None,
    ) -> None:
        """Every role gets `flags`, and listens on its entry in `hosts` or else on loopback."""
        super().__init__(folder / "out")
        self.names = self.names_of(spec)
        self._hosts = hosts or {}
        self.coordinator = f"{self._hosts.get('coordinator-0', LOOPBACK)}:{_free_port()}"
        self.token_file = folder / "token"
        self.token_file.write_text(secrets.token_hex(16) + "\n")
        self._file = jobs.write(spec, folder / "job.yaml")
        self._flags = flags
        self._started: dict[Role, tuple[subprocess.Popen[bytes], Path]] = {}

    @staticmethod
    def names_of(spec: Json) -> list[str]:
        servers = 0 if spec.get("strategy") == "allreduce" else spec["parameterServers"]["replicas"]
        return [
            "coordinator-0",
            *(f"ps-{i}" for i in range(servers)),
            *(f"worker-{i}" for i in range(spec["workers"]["replicas"])),
        ]

    def start(
        self, name: str, token_file: Path | None = None, flags: Sequence[object] = ()
    ) -> Role:
        """Starts a role, whether or not an earlier one of that name is alive."""
        role, index = name.split("-")
        host, token_file = self._hosts.get(name, LOOPBACK), token_file or self.token_file
        http = f"{host}:{_free_port()}"
        arguments: list[object]
        if role == "coordinator":
            grpc, arguments = self.coordinator, ["-f", self._file, "--out", self.out.path]
        else:
            grpc = f"{host}:{_free_port()}"
            arguments = ["--coordinator", self.coordinator, "--index", index]
        arguments += ["--host", host, "--token-file", token_file, *self._flags, *flags]
        arguments += ["--grpc-port", grpc.split(":")[1], "--http-port", http.split(":")[1]]

        log = self._file.with_name(f"{len(self._started)}-{name}.log")
        with log.open("wb") as output:
            child = program.start(role, *arguments, output=output)
        process = self._watch(Process.of(child.pid))
        tls = self.trust() if name in self._hosts else None
        started = Role(name, process, http, grpc, token_file.read_text().strip(), tls)
        self._started[started] = child, log
        return started

    def trust(self) -> ssl.SSLContext:
        authority = program.paceline("authority", "--token-file", self.token_file).stdout
        return ssl.create_default_context(cadata=authority)

    def start_all(self) -> None:
        for name in self.names:
            self.start(name)

    def roles(self) -> dict[str, Role]:
        return {role.name: role for role in self._started if role.process.alive}

    def log(self, role: Role) -> str:
        return self._started[role][1].read_text()

    def logs(self) -> list[Path]:
        return [log for _, log in self._started.values()]

    def exit_status(self, role: Role) -> int:
        return self._started[role][0].wait(self.patience)

    def wait(self) -> int:
        """The last coordinator's status. It dismisses the newest of each role, which exits 0."""
        newest = {role.name: role for role in self._started}
        status = self.exit_status(newest.pop("coordinator-0"))
        statuses = {name: self.exit_status(role) for name, role in newest.items()}
        assert not any(statuses.values()), statuses
        return status

    def kill_everything(self) -> None:
        super().kill_everything()
        for child, _ in self._started.values():
            child.wait()

    def _check_running(self) -> None:
        assert self.roles(), "every role has exited"
