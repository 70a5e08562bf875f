"""Stands before the tests' S3 server, counts what passes, and goes wrong when it is told to."""

import contextlib
import enum
import http.server
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from e2e.harness.store import Store


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes

    @property
    def is_for_a_page(self) -> bool:
        return "/objects/" in self.target and "probe" not in self.target

    def unsigned(self) -> None:
        """Has the proxy sign it anew, so that it may be changed."""
        signed = ("authorization", "host", "x-amz-")
        self.headers = {k: v for k, v in self.headers.items() if not k.lower().startswith(signed)}


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes

    @staticmethod
    def error(status: int, code: str, message: str = "") -> "Reply":
        text = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        return Reply(status, text.encode())


class Fault(enum.Enum):
    LOSE_REQUEST = enum.auto()
    LOSE_REPLY = enum.auto()
    CUT_REPLY = enum.auto()


# Sees each request first, and may change it or hold it. None lets it pass.
Rule = Callable[[Request], Reply | Fault | None]


def unreliable(seed: int) -> Rule:
    """Spoils one request in six, and delays as many."""
    chance = random.Random(seed)
    faults = [*Fault, Reply.error(503, "SlowDown"), Reply.error(500, "InternalError")]

    def rule(_: Request) -> Reply | Fault | None:
        if chance.random() < 1 / 6:
            time.sleep(chance.uniform(0, 0.1))
        return chance.choice(faults) if chance.random() < 1 / 6 else None  # type: ignore[return-value]

    return rule


class StoreProxy(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, store: Store, host: str = "127.0.0.1") -> None:
        super().__init__((host, 0), _Handler)
        self.store = store
        self.address = f"{host}:{self.server_port}"
        self.rule: Rule = lambda _: None
        # The bytes of pages.
        self.read = self.written = 0
        self.counting = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.socket.close()

    def variables(self) -> dict[str, str]:
        return self.store.variables(self.address)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: StoreProxy

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # Jobs are killed in mid-request.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        request = Request(self.command, self.path, headers, self.rfile.read(length))
        fate = self.server.rule(request) if len(request.body) == length else Fault.LOSE_REQUEST
        self.close_connection = isinstance(fate, Fault)
        if isinstance(fate, Reply):
            self._answer(fate.status, [("Content-Length", str(len(fate.body)))], fate.body)
        elif fate is not Fault.LOSE_REQUEST:
            status, reply_headers, body = self._pass_on(request)
            if fate is not Fault.LOSE_REPLY:
                self._answer(status, reply_headers, body[: len(body) // 2] if fate else body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET  # noqa: N815

    def _pass_on(self, request: Request) -> tuple[int, list[tuple[str, str]], bytes]:
        proxy = self.server
        status, headers, body = proxy.store.send(
            request.method, request.target, request.body, request.headers
        )
        if request.is_for_a_page:
            with proxy.counting:
                proxy.read += len(body)
                proxy.written += len(request.body)
        if "Content-Length" not in dict(headers):
            headers = [pair for pair in headers if pair[0] != "Transfer-Encoding"]
            headers.append(("Content-Length", str(len(body))))
        return status, [pair for pair in headers if pair[0] != "Connection"], body

    def _answer(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
