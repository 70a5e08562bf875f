"""The records in which a replica hands single tensors to its worker: see trainer/paceline.h."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

WEIGHTS, OWN_STATE, GRADIENT, STORAGE = 0, 1001, 1003, 1004
NO_TENSOR = 0xFFFFFFFF
HEAD_BYTES = 64

_HEAD = struct.Struct("=4Q")


class Head(NamedTuple):
    tensor: int
    array: int
    updates: int = 0


def size_for(data_bytes: int) -> int:
    return HEAD_BYTES + data_bytes + -data_bytes % HEAD_BYTES


def write_head(room: memoryview, head: Head, data_bytes: int) -> memoryview:
    """Returns the place for its data."""
    _HEAD.pack_into(room, 0, *head, data_bytes)
    return room[HEAD_BYTES : HEAD_BYTES + data_bytes]


def read(records: memoryview) -> Iterator[tuple[Head, memoryview]]:
    while records:
        *head, size = _HEAD.unpack_from(records)
        yield Head(*head), records[HEAD_BYTES : HEAD_BYTES + size]
        records = records[size_for(size) :]
