"""Calls to an API server over plain sockets, which are quick enough to poll with."""

import contextlib
import http.client
import json
import socket
import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from e2e.harness.process import Json, Response

Body = Json | list[Json] | str | bytes | None
Connect = Callable[[str, int], socket.socket]


@dataclass(frozen=True)
class Endpoint:
    """A way to an API server. Each call has its own connection, so any thread may call."""

    host: str
    dial: Callable[[], socket.socket]

    @classmethod
    def over_tls(
        cls, host: str, port: int, context: ssl.SSLContext, connect: Connect, name: str = ""
    ) -> "Endpoint":
        """`name` is what the certificate must have, if not the host."""

        def dial() -> socket.socket:
            plain = connect(host, port)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return context.wrap_socket(plain, server_hostname=name or host)

        return cls(f"[{host}]:{port}" if ":" in host else f"{host}:{port}", dial)

    @classmethod
    def of_state(cls, state: Path, connect: Connect, *, admin: bool) -> "Endpoint":
        """The API server of the cluster that keeps its state in that directory."""
        context = ssl.create_default_context(cafile=state / "ca.crt")
        if admin:
            context.load_cert_chain(state / "admin.crt", state / "admin.key")
        host, _, port = (state / "address").read_text().rpartition(":")
        return cls.over_tls(host.strip("[]"), int(port), context, connect)

    def request(
        self,
        method: str,
        path: str,
        body: Body = None,
        *,
        token: str | None = None,
        content_type: str = "application/json",
        accept: str = "*/*",
    ) -> Response:
        headers = {"Accept": accept} | ({"Authorization": f"Bearer {token}"} if token else {})
        if body is not None:
            headers["Content-Type"] = content_type
        if isinstance(body, dict | list):
            body = json.dumps(body)
        if isinstance(body, str):
            body = body.encode()
        with self._connection() as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Response(response.status, response.read().decode(errors="replace"))

    def watch(self, path: str, version: str) -> Iterator[Json]:
        """The events since a list had that version, until the server ends the watch."""
        with self._connection() as connection:
            connection.request("GET", f"{path}?watch=1&resourceVersion={version}")
            response = connection.getresponse()
            if response.status == 200:
                yield from map(json.loads, response)

    def _connection(self) -> contextlib.closing[http.client.HTTPConnection]:
        connection = http.client.HTTPConnection(self.host)
        connection.sock = self.dial()
        return contextlib.closing(connection)
