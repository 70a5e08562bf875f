"""The global generators of Python, NumPy and, if the program has imported it, PyTorch."""

import hashlib
import importlib.abc
import importlib.util
import random
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NamedTuple

import numpy as np

from paceline._core import cuda


class Generator(NamedTuple):
    seed: Callable[[int], object]
    state: Callable[[], object]


def _seed_numpy(seed: int) -> None:
    np.random.seed(seed % 2**32)


def _numpy_state() -> object:
    _, key, *rest = np.random.get_state()
    return np.asarray(key).tobytes(), rest


def _seed_torch(seed: int) -> None:
    sys.modules["torch"].default_generator.manual_seed(seed)
    cuda.seed(seed)


def _torch_state() -> object:
    return sys.modules["torch"].get_rng_state().numpy().tobytes(), cuda.random_state()


_PYTHON = Generator(random.seed, random.getstate)
_NUMPY = Generator(_seed_numpy, _numpy_state)
_TORCH = Generator(_seed_torch, _torch_state)


def generators() -> tuple[Generator, ...]:
    return (_PYTHON, _NUMPY, _TORCH) if "torch" in sys.modules else (_PYTHON, _NUMPY)


def seed_all(seed: int) -> None:
    random.seed(seed)
    _seed_numpy(seed)
    if "torch" in sys.modules:
        _seed_torch(seed)


def derived(seed: int, *labels: int) -> int:
    """Another seed, which is unrelated to that for any other labels."""
    text = repr((seed, *labels)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())


def seed_at_start(seed: int) -> None:
    seed_all(seed)
    if "torch" in sys.modules:
        cuda.seed(seed, later=True)
    else:
        sys.meta_path.insert(0, _SeedTorchOnImport(seed))


class _SeedTorchOnImport(importlib.abc.MetaPathFinder):
    """So that the order of imports does not matter, and other frameworks need not load PyTorch."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._searching = False

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_seed(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                _TORCH.seed(self._seed)
                cuda.seed(self._seed, later=True)

        spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec
