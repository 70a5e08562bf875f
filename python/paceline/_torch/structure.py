"""A model's tree of modules, for traces: as a description, and as a scope around each call."""

import collections
import contextlib
import itertools
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

# Within these two limits, a model's description fits in one span.
_MOST_MODULES = 2000
_LONGEST_TEXT = 250


def _labelled(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for path, module in model.named_modules(prefix="model"):
        label = f"{path} ({type(module).__name__})"
        yield label.encode(errors="backslashreplace").decode().replace("\0", "\\0"), module


def describe(model: nn.Module) -> list[tuple[str, str]]:
    """Each module's path and type, with the shapes of its own parameters and buffers."""
    lines, modules = [], _labelled(model)
    for label, module in itertools.islice(modules, _MOST_MODULES):
        tensors = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in tensors)
        lines.append((label[-_LONGEST_TEXT:], shapes[:_LONGEST_TEXT]))
    if rest := sum(1 for _ in modules):
        lines.append(("more modules", str(rest)))
    return lines


def _uses_compiler() -> bool:
    """Whether the program has called torch.compile(). If that cannot be told, it may have."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    return frames is not None and any(getattr(frames, "cached_backends", {0: True}).values())


class Scopes:
    """Its hooks are global, since a module with hooks of its own may choose other kernels."""

    def __init__(self) -> None:
        self.labels: set[str] = set()
        self._label_of: dict[int, str] = {}
        self._hooks = contextlib.ExitStack()
        # For each thread, the modules that it is in, with their scopes.
        self._calls: dict[int, list[tuple[nn.Module, Any]]] = collections.defaultdict(list)

    def open(self, model: nn.Module) -> None:
        if _uses_compiler():  # Hooks would make torch.compile() compile the model again.
            return
        self._label_of = {id(module): label for label, module in _labelled(model)}
        self.labels = set(self._label_of.values())
        self._hooks.enter_context(register_module_forward_pre_hook(self._enter))
        self._hooks.enter_context(register_module_forward_hook(self._leave, always_call=True))

    def close(self) -> None:
        self._hooks.close()
        for _, scope in reversed(self._calls[threading.get_ident()]):
            scope.__exit__(None, None, None)
        self._calls.clear()

    def _enter(self, module: nn.Module, *_: object) -> None:
        if not torch.compiler.is_compiling() and (label := self._label_of.get(id(module))):
            # Unlike record_function(), this scope is no operator, which a dispatch mode would see.
            scope = torch._C._profiler._RecordFunctionFast(label)
            scope.__enter__()
            self._calls[threading.get_ident()].append((module, scope))

    def _leave(self, module: nn.Module, *_: object) -> None:
        if torch.compiler.is_compiling():
            return
        calls = self._calls[threading.get_ident()]
        if calls and calls[-1][0] is module:
            calls.pop()[1].__exit__(None, None, None)
