"""A malformed, oversized or half-sent frame or request closes that connection and nothing else."""

import contextlib
import random
import socket

import grpc
import pytest

from e2e.harness import jobs, wire

pytestmark = pytest.mark.sanitize

NOISE = random.Random(0).randbytes(4096)

BAD_FRAMES = {
    "noise": NOISE,
    "HTTP": b"GET / HTTP/1.1\r\nHost: paceline\r\n\r\n",
    "another version": b"PLF2" + wire.header(0)[4:],
    "not a message": wire.frame(b"\xff" * 40),
    "an empty message": wire.frame(b""),
    "a message over the limit": wire.header((32 << 20) + 1),
    "the longest message": wire.header(2**32 - 1),
    "a payload of a petabyte": wire.header(0, 2**50),
    "the longest payload": wire.header(0, 2**64 - 1),
    "shared memory over TCP": wire.header(0, 4096, shared_offset=0),
}
HALF_FRAMES = [wire.header(10)[:11], wire.header(100) + b"half"]

BAD_REQUESTS = [
    (NOISE, 400),
    (b"GET /healthz\r\n\r\n", 400),
    (b"POST /healthz HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400),
    (b"POST /healthz HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
    (b"POST /healthz HTTP/1.1\r\nContent-Length: 1000000000000\r\n\r\n", 413),
    (b"GET /healthz HTTP/1.1\r\nCookie: " + b"x" * (17 << 10) + b"\r\n\r\n", 431),
]
HALF_REQUESTS = [b"GET /heal", b"POST /v1/scale HTTP/1.1\r\nContent-Length: 100\r\n\r\n{"]


@pytest.fixture
def run(launch, undisturbed):
    """A job that must end as if nothing had happened, with the processes that it had."""
    spec = jobs.synthetic(transport="tcp")
    digest = undisturbed(spec)
    run = launch(spec)
    run.wait_for_trainers([0, 1])
    roles = run.wait_for(lambda: len(run.roles()) == 7 and run.roles(), "every role")
    yield run
    run.note_fault()
    assert run.roles() == roles
    assert run.finish() == digest


def answer(address, data, *, then_end=False):
    """Returns what comes back, and so only if the other side closes the connection."""
    with wire.connect(address) as connection:
        connection.settimeout(4)  # Less than the time after which it would be closed anyway.
        wire.send(connection, data)
        if then_end:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
        return wire.read_until_closed(connection)


def test_bad_frames_over_tcp(run):
    address, greeting = run.status("ps-0")["endpoints"]["tcp"], wire.greeting(run["ps-0"].token)
    assert answer(address, wire.header(1025)) == b"", "a first frame over its limit"
    for opening in (b"", greeting):
        for name, frame in BAD_FRAMES.items():
            assert answer(address, opening + frame) == b"", name
        for half in HALF_FRAMES:
            assert answer(address, opening + half, then_end=True) == b""


def test_bad_frames_over_grpc(run):
    for role in (run["coordinator-0"], run["ps-0"]):
        answer(role.grpc, NOISE)
        with grpc.insecure_channel(role.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
            for frame in [*BAD_FRAMES.values(), *HALF_FRAMES]:
                link = channel.stream_stream("/paceline.pb.Links/Open")(
                    iter([wire.field(1, frame)]),
                    metadata=[("authorization", f"Bearer {role.token}")],
                    timeout=30,
                )
                with contextlib.suppress(grpc.RpcError):
                    assert list(link) == []
                assert link.code() != grpc.StatusCode.DEADLINE_EXCEEDED


def test_bad_http_requests(run):
    for name in ("coordinator-0", "ps-0", "worker-0"):
        for request, status in BAD_REQUESTS:
            assert answer(run[name].http, request).startswith(b"HTTP/1.1 %d " % status), request[
                :60
            ]
        for half in HALF_REQUESTS:
            assert not answer(run[name].http, half, then_end=True).startswith(b"HTTP/1.1 2")
        assert run[name].request("GET", "/healthz").status == 200


def test_connections_that_fall_silent_hold_nothing_up(endless):
    server = endless["ps-0"]
    tcp = server.status()["endpoints"]["tcp"]
    halves = [(tcp, b""), (tcp, wire.greeting(server.token) + HALF_FRAMES[1])]
    halves += [(server.http, half) for half in HALF_REQUESTS]
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(wire.connect(address)) for address, _ in halves]
        for connection, (_, half) in zip(connections, halves, strict=True):
            connection.sendall(half)

        endless.advance(20)
        assert wire.read_until_closed(connections[0]) == b"", "a stranger's time is limited"
        endless.advance(20)
