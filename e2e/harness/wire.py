"""Bytes on a socket, made without the product's code."""

import contextlib
import socket
import struct

from e2e.harness.waiting import PATIENCE_SECONDS

HEADER = struct.Struct("<4sIQQ")
INLINE = 2**64 - 1


def connect(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=PATIENCE_SECONDS)


def send(connection: socket.socket, data: bytes) -> None:
    """The other side may hang up before it has heard everything."""
    with contextlib.suppress(ConnectionError):
        connection.sendall(data)


def read_until_closed(connection: socket.socket) -> bytes:
    received = b""
    with contextlib.suppress(ConnectionError):
        while chunk := connection.recv(1 << 16):
            received += chunk
    return received


def header(message_bytes: int, payload_bytes: int = 0, shared_offset: int = INLINE) -> bytes:
    return HEADER.pack(b"PLF1", message_bytes, payload_bytes, shared_offset)


def frame(message: bytes) -> bytes:
    return header(len(message)) + message


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def field(number: int, content: bytes) -> bytes:
    """A protobuf string or message."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def greeting(token: str) -> bytes:
    return frame(field(3, token.encode()))


def pull(job: int, generation: int, chunk: int) -> bytes:
    """Asks a server for the weights of that chunk."""
    stamp = b"\x09" + struct.pack("<Q", job) + b"\x10" + _varint(generation)
    return frame(stamp + b"\x30" + _varint(chunk) + field(20, b""))
