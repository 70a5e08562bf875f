"""What crosses a network that the tests have made."""

import contextlib
import socket
import struct
import threading
from collections.abc import Iterator
from pathlib import Path

_EVERY_PROTOCOL = 3
_SOL_PACKET, _PACKET_ADD_MEMBERSHIP, _PACKET_MR_PROMISC = 263, 1, 1
_SO_RCVBUFFORCE = 33
_RUN_BYTES = 32


def tap(interface: str) -> socket.socket:
    """Hears all that passes it, in this thread's network namespace, which must be one of ours."""
    listener = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_EVERY_PROTOCOL))
    listener.bind((interface, _EVERY_PROTOCOL))
    listener.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 256 << 20)
    # Or a bridge would show only its own packets, and not those that it forwards.
    promiscuous = struct.pack("iHH8x", socket.if_nametoindex(interface), _PACKET_MR_PROMISC, 0)
    listener.setsockopt(_SOL_PACKET, _PACKET_ADD_MEMBERSHIP, promiscuous)
    return listener


@contextlib.contextmanager
def capture(listener: socket.socket) -> Iterator[bytearray]:
    """The packets of the block, one after another. They are all there once it has ended."""
    packets, ending = bytearray(), threading.Event()

    def listen() -> None:
        while True:
            last_round = ending.is_set()
            try:
                packets.extend(listener.recv(1 << 17))
            except TimeoutError:
                if last_round:
                    return

    listener.settimeout(0.01)
    thread = threading.Thread(target=listen)
    thread.start()
    with listener:
        try:
            yield packets
        finally:
            ending.set()
            thread.join()


def runs_of_weights(model: Path, packets: bytearray) -> int:
    """How many of 16 short runs of the model's bytes, from all over it, are in the packets."""
    data = model.read_bytes()
    data = data[8 + int.from_bytes(data[:8], "little") :]
    starts = range(0, len(data) - _RUN_BYTES, len(data) // 16 // 4 * 4)
    return sum(data[start : start + _RUN_BYTES] in packets for start in starts[:16])
