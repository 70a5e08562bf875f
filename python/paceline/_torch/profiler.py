"""PyTorch's profiler. A process has only one, and the program may want it too."""

import contextlib
import functools
import gc
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.autograd.profiler import profile  # What torch.profiler.profile is built on.

_LOG_LEVEL = "KINETO_LOG_LEVEL"
_SILENT = "6"


class Profiler:
    def __init__(self, on_displaced: Callable[[], None]) -> None:
        """`on_displaced` must stop it, since the program is about to start its own."""
        self._on_displaced = on_displaced
        self._ours: profile | None = None
        self._theirs: weakref.WeakSet[profile] | None = None

    def is_taken(self) -> bool:
        """Whether the program's profiler runs, or warms up, which PyTorch does not count."""
        if self._theirs is None:
            self._theirs = self._watch()
        return torch.autograd._profiler_enabled() or any(
            each.entered and each.kineto_results is None for each in self._theirs
        )

    def start(self, *, cuda: bool) -> None:
        # Shapes are left out: to record them it holds on to tensors, which changes what autograd
        # does in place.
        self._ours = profile(use_device="cuda" if cuda else None, use_kineto=True)
        try:
            with _silence():
                self._ours.__enter__()
        except Exception:
            self._ours = None
            raise

    def stop(self) -> list[Any]:
        """Returns its events, which are none if it was not running."""
        ours, self._ours = self._ours, None
        if ours is None:
            return []
        ours.__exit__(None, None, None)
        return list(ours.kineto_results.events()) if ours.kineto_results else []

    def _watch(self) -> weakref.WeakSet[profile]:
        """Returns the program's profilers, and adds to them as it starts more."""
        theirs = weakref.WeakSet(o for o in gc.get_referrers(profile) if type(o) is profile)
        prepare: Callable[[profile], None] = profile._prepare_trace

        @functools.wraps(prepare)
        def watched(which: profile) -> None:
            if which is not self._ours:
                theirs.add(which)
                if self._ours is not None:
                    self._on_displaced()
            prepare(which)

        profile._prepare_trace = watched  # type: ignore[method-assign]
        return theirs


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Keeps the profiler from printing for every micro-batch. It reads its level only once."""
    if _LOG_LEVEL in os.environ:
        yield
        return
    os.environ[_LOG_LEVEL] = _SILENT
    try:
        yield
    finally:
        del os.environ[_LOG_LEVEL]
