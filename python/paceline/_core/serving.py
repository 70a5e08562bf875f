"""Reads rows from an exported model, without loading its table."""

import json
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from paceline._core.library import Kind
from paceline._core.trainer import Ids, Keying, Rows, TensorInfo

_LONGEST_HEADER = 100 << 20


def open_table(
    path: str | os.PathLike[str], name: str, *, seed: int | None = None, std: float = 1.0
) -> "ExportedTable":
    """Maps a table of a `model.safetensors` into memory.

    Args:
        path: The file.
        name: The table's key in the model's state_dict(), such as "users.weight".
        seed: The job's. With it, an id that has no row in a `paceline.Embedding` reads as it did in
            training, and without it as zeros.
        std: That embedding's.
    """
    with open(path, "rb") as file:
        size = int.from_bytes(file.read(8), "little")
        text = file.read(size) if size <= _LONGEST_HEADER else b""
    if not text.startswith(b"{") or len(text) < size:
        raise ValueError(f"{path} is not a safetensors file")
    header = json.loads(text)
    matrices = [k for k, v in header.items() if v.get("dtype") == "F32" and len(v["shape"]) == 2]
    if name not in matrices:
        raise KeyError(f"{path} has no table {name}. Its matrices are: {', '.join(matrices)}")

    def mapped(key: str, dtype: str) -> NDArray[Any]:
        shape, (begin, end) = tuple(header[key]["shape"]), header[key]["data_offsets"]
        if begin == end:
            return np.empty(shape, dtype)
        return np.asarray(np.memmap(path, dtype, "r", 8 + size + begin, shape))

    ids = mapped(f"{name}.ids", "<i8") if f"{name}.ids" in header else None
    return ExportedTable(name, mapped(name, "<f4"), ids, seed, std)


class ExportedTable:
    """Made by `open_table`. Any number of threads may use it.

    Attributes:
        rows: All of them, read-only, and read from the file as they are used.
        ids: The id of each row of a `paceline.Embedding`. None where a row's id is its place.
    """

    def __init__(
        self, name: str, rows: Rows, ids: Ids | None, seed: int | None, std: float
    ) -> None:
        self.rows, self.ids, self._seed = rows, ids, seed
        shape = (0, rows.shape[1])
        self._info = TensorInfo(name, shape, "float32", Kind.KEYED_TABLE, keying=Keying(std, 1))

    def __len__(self) -> int:
        return len(self.rows)

    def lookup(self, ids: ArrayLike) -> tuple[Rows, NDArray[np.bool_]]:
        """Returns a row for each id, and whether the table has one for it."""
        given = _as_ids(ids)
        wanted = given.reshape(-1)
        places = wanted if self.ids is None else _search(self.ids, wanted)
        found = (places >= 0) & (places < len(self))
        if self.ids is not None:
            found[found] = self.ids[places[found]] == wanted[found]
        width = self.rows.shape[1]
        rows = np.zeros((len(wanted), width), np.float32)
        rows[found] = self.rows[places[found]]
        if self.ids is not None and self._seed is not None:
            missing = wanted[~found]
            first = np.empty((len(missing), width), np.float32)
            self._info.first_rows(self._seed, missing, first)
            rows[~found] = first
        return rows.reshape(*given.shape, width), found.reshape(given.shape)


def _as_ids(ids: ArrayLike) -> Ids:
    array = np.asarray(ids)
    if array.dtype.kind in "iu" or not array.size:
        return array.astype(np.int64)
    # NumPy makes floats of a list that has ids on both sides of 2^63.
    exact = np.asarray(ids, dtype=object)
    if not all(type(each) is int and -(2**63) <= each < 2**64 for each in exact.flat):
        raise TypeError(f"ids must be whole numbers of 64 bits, not {array.dtype}")
    return np.asarray(exact % 2**64).astype(np.uint64).view(np.int64)


def _scrambled(ids: Ids) -> NDArray[np.uint64]:
    """As in core/base/random.h. A file has its ids in this order."""
    x: NDArray[np.uint64] = ids.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


def _search(ids: Ids, wanted: Ids) -> Ids:
    """The one place where each could be."""
    keys, places, span = _scrambled(wanted), np.zeros(len(wanted), np.int64), len(ids)
    while span > 1:
        half = span // 2
        places += half * (_scrambled(ids[places + half]) <= keys)
        span -= half
    return places
