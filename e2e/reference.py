"""The documented random numbers and file formats, written again without the product's code."""

import gzip
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

GOLDEN = 0x9E3779B97F4A7C15


def scramble(x: int) -> int:
    x = (x + GOLDEN) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def draw(seed: int, *path: int) -> int:
    key = scramble(seed)
    for part in path:
        key = scramble(key ^ part)
    return key


def noise(positions: Array, seed: int, *path: int) -> Array:
    """The synthetic model's numbers at these positions of a flattened tensor."""
    bits = np.uint64(draw(seed, *path)) + positions.astype(np.uint64) * np.uint64(GOLDEN)
    return (bits >> np.uint64(40)).astype(np.float32) / np.float32(2**23) - np.float32(1)


def epoch_order(size: int, seed: int, epoch: int) -> list[int]:
    """A cycle-walking Feistel permutation of the samples."""
    key, half = draw(seed, 1, epoch), (size.bit_length() + 1) // 2
    mask = (1 << half) - 1

    def shuffle(position: int) -> int:
        left, right = position >> half, position & mask
        for turn in range(8):
            left, right = right, left ^ scramble(key ^ (right * 8 + turn)) & mask
        position = left << half | right
        return position if position < size else shuffle(position)

    return [shuffle(position) for position in range(size)]


def idx_bytes(array: Array) -> bytes:
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def read_images(directory: Path, part: str) -> tuple[Array, Array]:
    """Returns the rows of pixels, from 0 to 1, and the labels."""

    def read(name: str, rank: int) -> Array:
        (path,) = directory.glob(f"{part}-{name}-idx{rank}-ubyte*")
        content = gzip.decompress(path.read_bytes()) if path.suffix else path.read_bytes()
        shape = struct.unpack_from(f">{rank}I", content, 4)
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * rank)
        return values.reshape(shape[0], math.prod(shape[1:]))

    return read("images", 3) / np.float32(255), read("labels", 1).ravel().astype(np.int64)


def write_images(directory: Path, train: int = 109, test: int = 40) -> Path:
    """Noisy pictures of five classes. The labels are gzipped and the images are not."""
    random = np.random.default_rng(0)
    classes = random.integers(0, 128, (5, 12, 12), np.uint8)
    for part, count in (("train", train), ("t10k", test)):
        labels = random.integers(0, 5, count, np.uint8)
        images = classes[labels] + random.integers(0, 128, (count, 12, 12), np.uint8)
        (directory / f"{part}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (directory / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx_bytes(labels)))
    return directory
