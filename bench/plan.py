"""`paceline plan` beside real processes: their peak memory, and the bytes on their links."""

import contextlib
import json
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from bench.measure import Effort
from bench.report import Figure, Target
from e2e.harness import jobs
from e2e.harness.process import Json, Role
from e2e.harness.program import ROOT, paceline
from e2e.harness.run import Run, failure

MIB = 1 << 20
TOLERANCE = 0.15
STEPS = 40
BUDGET_MIB = 384

DENSE = [(2048, 2048)] * 4
TABLES: list[Json] = [
    {"rows": 1_000_000, "width": 32, "ids": 4096},
    {"rows": 50_000, "width": 16, "ids": 4096, "distribution": "zipf"},
]
GROWING: list[Json] = [{"keyed": True, "width": 64, "ids": 2048, "distribution": "new"}]


def job(shapes: list[tuple[int, int]], tables: list[Json], ms: int = 50, **spec: object) -> Json:
    model = {"tables": tables, "gradient": "fixed"}
    plain = jobs.synthetic(shapes=shapes, compute_ms=ms, model=model, steps=STEPS)
    return plain | ({"checkpoint": {}} if tables else {}) | spec


@contextlib.contextmanager
def started(spec: Json) -> Iterator[Run]:
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / "build") as folder,
        Run(spec, Path(folder) / "out") as run,
    ):
        yield run


def models() -> Iterator[tuple[str, Json]]:
    yield "dense, ps", job(DENSE, [])
    yield "dense, ps, 2 micro-batches", job(DENSE, [], microBatches=2)
    yield "tables, hybrid", job(DENSE[:1], TABLES)
    yield "tables, ps", job(DENSE[:1], TABLES, strategy="ps")
    yield "growing table, hybrid", job(DENSE[:1], GROWING)
    yield "tables, allreduce", job(DENSE[:1], TABLES, strategy="allreduce")


def forecast_of(spec: Json) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        file = jobs.write(spec, Path(folder) / "job.yaml")
        forecast: Json = json.loads(paceline("plan", "-f", file, "--json").stdout)["forecast"]
    return forecast


def traffic(role: Role, transport: str) -> tuple[float, float]:
    """Its step, and the bytes that it has sent and received."""
    step = role.metric("paceline_step")
    return step, role.metric("paceline_link_bytes_total", transport=transport)


def compare(name: str, pairs: Iterable[tuple[float, float]], *, target: bool = True) -> Figure:
    """Shows the process whose forecast is furthest off."""
    planned, measured = max(pairs, key=lambda pair: abs(pair[0] / pair[1] - 1))
    return Figure(
        name,
        f"{planned / MIB:.1f} MiB",
        f"measured: {measured / MIB:.1f} MiB",
        f"{planned / measured:.2f}",
        Target(f"within {TOLERANCE:.0%}", abs(planned / measured - 1) <= TOLERANCE)
        if target
        else None,
    )


def watch(run: Run, names: Iterable[str]) -> dict[str, int]:
    """Their peak memory, as last seen before the job ended."""
    processes = {name: run[name].process for name in names}
    peaks = {}
    while any(process.alive for process in processes.values()):
        for name, process in processes.items():
            with contextlib.suppress(OSError, IndexError):  # It has just exited.
                peaks[name] = process.peak_resident_bytes()
        time.sleep(0.01)
    return peaks


def measure_job(name: str, spec: Json) -> Iterator[Figure]:
    forecast = forecast_of(spec)
    servers = {f"ps-{i}": need for i, need in enumerate(forecast["servers"])}
    medium = "tcp" if spec["transport"] == "tcp" else "shm"
    # A worker's counters for shared memory include its trainers' links.
    counted = servers | ({"worker-0": forecast["worker"]} if medium == "tcp" else {})
    with started(spec) as run:
        samples = []
        for step in (5, STEPS - 10):
            run.wait_for_step(step)
            samples.append({role: traffic(run[role], medium) for role in counted})
        peaks = watch(run, servers)
        run.finish()

    if servers:
        pairs = [(n["peak"] + STEPS * n["growth"], peaks[role]) for role, n in servers.items()]
        yield compare(f"Plan: a server's peak, {name}", pairs)
    moved = []
    for role, need in counted.items():
        (first, before), (last, after) = (sample[role] for sample in samples)
        moved.append((need["sent"] + need["received"], (after - before) / (last - first)))
    if moved:
        yield compare(f"Plan: bytes a step, {name}", moved, target=False)


def with_checkpoints(spec: Json) -> Figure:
    spec = spec | {"checkpoint": {"everySteps": 10}}
    need = forecast_of(spec)["servers"][0]
    with started(spec) as run:
        peak = watch(run, ["ps-0"])["ps-0"]
        run.finish()
    return Figure(
        "Plan: a server's peak, tables, hybrid, a checkpoint every 10 steps",
        f"{need['peak'] / MIB:.1f} to {(need['peak'] + need['keptRows']) / MIB:.1f} MiB",
        f"measured: {peak / MIB:.1f} MiB",
        f"{need['peak'] / peak:.2f}",
        Target(f"within {TOLERANCE:.0%}", abs(need["peak"] / peak - 1) <= TOLERANCE),
    )


def until_halted(strategy: str, transport: str) -> Figure:
    tables: list[Json] = [*GROWING, {"keyed": True, "rows": 100_000, "width": 32, "ids": 4096}]
    spec = job(DENSE[:1], tables, 0, strategy=strategy, transport=transport, steps=10_000)
    spec["checkpoint"] = {"everySteps": 10, "keep": 1}
    role, field = ("worker", "workers") if strategy == "allreduce" else ("ps", "parameterServers")
    spec[field]["memoryBudget"] = f"{BUDGET_MIB}Mi"
    with started(spec) as run:
        peak = max(watch(run, [f"{role}-0", f"{role}-1"]).values()) / MIB
        assert "memoryBudget" in failure(run)
    return Figure(
        f"Peak of a {role} whose tables grow until the job halts, {strategy}, {transport}",
        f"{peak:.1f} MiB",
        f"budget: {BUDGET_MIB} MiB",
        f"{peak / BUDGET_MIB:.2f}",
        Target("under the budget", peak < BUDGET_MIB),
    )


def measure(_: Effort) -> Iterator[Figure]:
    for name, spec in models():
        for transport, words in (("auto", "shared memory"), ("tcp", "TCP")):
            yield from measure_job(f"{name}, {words}", spec | {"transport": transport})
    yield with_checkpoints(job(DENSE[:1], TABLES))
    for strategy, transport in (("ps", "auto"), ("hybrid", "tcp"), ("allreduce", "tcp")):
        yield until_halted(strategy, transport)
