"""Jobs to run, as their specs."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from e2e.harness.process import Json

STEPS = 150
ENDLESS = 10**6

# Six blocks, so that each of five servers has one, in tensors that straddle them.
SHAPES = [(100, 70), (33,), (13001,), (5, 5, 5), (64, 64)]
MODEL_BYTES = 6 * 4096 * 4


def synthetic(
    *,
    workers: int = 2,
    trainers: int = 1,
    servers: int = 2,
    shapes: Iterable[Sequence[int]] = SHAPES,
    compute_ms: float = 5,
    model: Json | None = None,
    **spec: object,
) -> Json:
    """By default it takes a second and a half, however fast the machine is.

    Any stale weight, lost moment or partial norm changes its result.
    """
    tensors = [{"shape": list(shape)} for shape in shapes]
    return {
        "seed": 1,
        "steps": STEPS,
        "batchSize": 10,
        "microBatches": 4,
        "workers": {"replicas": workers, "trainers": trainers},
        "parameterServers": {"replicas": servers},
        "model": {
            "synthetic": {"tensors": tensors, "computeMilliseconds": compute_ms} | (model or {})
        },
        "optimizer": {"adam": {"lr": 0.01}, "clipGradNorm": 50},
        "checkpoint": {"everySteps": 20},
    } | spec


# Rows repeat within and across micro-batches, and the last table leaves most servers untouched.
TABLES = [
    {"rows": 5000, "width": 20, "ids": 300, "distribution": "zipf"},
    {"rows": 400, "width": 7, "ids": 30, "keyed": True, "admitAfter": 2, "evictAfter": 6},
    {"rows": 3, "width": 1, "ids": 1},
]


def with_tables(strategy: str, *, model: Json | None = None, **spec: Any) -> Json:
    return synthetic(model={"tables": TABLES} | (model or {}), strategy=strategy, **spec)


def mlp(
    data: Path, *, workers: int = 2, trainers: int = 1, servers: int = 2, **spec: object
) -> Json:
    return {
        "seed": 1,
        "epochs": 3,
        "batchSize": 32,
        "microBatches": 4,
        "workers": {"replicas": workers, "trainers": trainers},
        "parameterServers": {"replicas": servers},
        "model": {"mlp": {"hidden": [96, 64]}},
        "data": {"idx": {"directory": str(data)}},
        "optimizer": {"adam": {"lr": 0.001}},
    } | spec


def manifest(spec: Json, name: str = "job") -> Json:
    head = {"apiVersion": "paceline.dev/v1alpha1", "kind": "TrainingJob"}
    return head | {"metadata": {"name": name}, "spec": spec}


def write(spec: Json, path: Path) -> Path:
    path.write_text(json.dumps(manifest(spec, "test"), indent=2))
    return path
