"""Processes as the kernel sees them, and roles as their HTTP servers describe them."""

import contextlib
import http.client
import json
import os
import re
import signal
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from e2e.harness.waiting import PATIENCE_SECONDS, wait_for

Json = dict[str, Any]

# Fields of /proc/PID/stat, counted from the one after the name.
_STATE, _PARENT, _MINOR_FAULTS, _THREADS, _START_TIME = 0, 1, 7, 17, 19


def _stat(pid: int) -> list[str]:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


@dataclass(frozen=True)
class Process:
    """One process, never confused with a later one that gets its pid."""

    pid: int
    start_time: str

    @classmethod
    def of(cls, pid: int) -> "Process":
        stat = _stat(pid)
        return cls(pid, stat[_START_TIME] if stat else "")

    def _own_stat(self) -> list[str]:
        stat = _stat(self.pid)
        return stat if stat and stat[_START_TIME] == self.start_time else []

    @property
    def alive(self) -> bool:
        # The first thread is a zombie while the others still hold the files.
        stat = self._own_stat()
        return bool(stat) and (stat[_STATE] not in "ZX" or int(stat[_THREADS]) > 1)

    @property
    def asleep(self) -> bool:
        return self._own_stat()[:1] == ["S"]

    def signal(self, number: signal.Signals) -> None:
        """Returns once SIGKILL or SIGSTOP has taken effect."""
        if not self.alive:
            raise ProcessLookupError(f"process {self.pid} ended before it got {number.name}")
        os.kill(self.pid, number)
        if number == signal.SIGKILL:
            self.wait()
        if number == signal.SIGSTOP:
            wait_for(lambda: self._own_stat()[:1] == ["T"], "a process to stop", interval=0.001)

    def kill_if_alive(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.signal(signal.SIGKILL)

    def wait(self, timeout: float = PATIENCE_SECONDS) -> None:
        wait_for(
            lambda: not self.alive, f"process {self.pid} to end", timeout=timeout, interval=0.002
        )

    def family(self) -> list["Process"]:
        """Itself and its living descendants, parents first."""
        members = [self] if self.alive else []
        for member in members:
            for listing in Path(f"/proc/{member.pid}/task").glob("*/children"):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    children = map(Process.of, map(int, listing.read_text().split()))
                    members.extend(child for child in children if child.alive)
        return members

    def descends_from(self, ancestor: "Process") -> bool:
        pid = self.pid
        while pid != ancestor.pid and (stat := _stat(pid)):
            pid = int(stat[_PARENT])
        return pid == ancestor.pid and ancestor.alive

    def thread(self, name: str) -> int:
        names = Path(f"/proc/{self.pid}/task").glob("*/comm")
        return next(int(each.parent.name) for each in names if each.read_text().strip() == name)

    def page_faults(self) -> int:
        return int(self._own_stat()[_MINOR_FAULTS])

    def processor_seconds(self) -> float:
        """Of its living threads, to the nanosecond."""
        stats = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        total = 0
        for stat in stats:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                total += int(stat.read_text().split()[0])
        return total / 1e9

    def peak_resident_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0])


JOB_NAME = "paceline-job"  # In the certificate of each of a job's processes.


class Response(NamedTuple):
    status: int
    text: str

    def json(self) -> Any:
        return json.loads(self.text)


@dataclass(frozen=True)
class Role:
    """A coordinator, server, worker or trainer. A trainer has no addresses."""

    name: str
    process: Process
    http: str
    grpc: str
    token: str
    tls: ssl.SSLContext | None = None

    def request(
        self, method: str, path: str, body: str | None = None, *, token: str | None = None
    ) -> Response:
        """Sends the job's token unless given another; the empty one is left out."""
        token = self.token if token is None else token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection = http.client.HTTPConnection(self.http, timeout=PATIENCE_SECONDS)
        with contextlib.closing(connection):
            if self.tls:
                connection.connect()
                connection.sock = self.tls.wrap_socket(connection.sock, server_hostname=JOB_NAME)
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Response(response.status, response.read().decode())

    def status(self) -> Json:
        response = self.request("GET", "/v1/status")
        assert response.status == 200, response
        status: Json = response.json()
        return status

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series that have these labels."""
        text = self.request("GET", "/metrics", token="").text
        series = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
        assert series, f"{self.name} has no metric {name}"
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(value) for has, value in series if all(pair in has for pair in wanted))
