"""What giving up lockstep buys: beside a slow worker, and over slow links."""

import math
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml
from safetensors.numpy import load_file

from bench import plan, plot
from bench.measure import COMPUTE_MS, QUICK, Effort, next_commits, over_links, rate, steady
from bench.report import Figure, Target
from e2e import reference
from e2e.harness import jobs, namespaces
from e2e.harness.job import Job
from e2e.harness.process import Json
from e2e.harness.program import ROOT, paceline

WORKERS = 4
SLOWDOWN = 10
PERIOD = 50
MEGABITS = 1000
GOAL = 0.85
PLOT = ROOT / "docs/modes.svg"

# Changes to examples/fashion-mnist.yaml.
_TWICE_AS_LONG: Json = {"epochs": 10}
_COSINE: Json = {"optimizer": {"adam": {"lr": 0.001}, "schedule": {"cosine": {}}}}
SETTINGS: dict[str, Json] = {
    "sync": {},
    "async, gradient": {"mode": "async"} | _TWICE_AS_LONG | _COSINE,
    "async, delta": {"mode": "async", "async": {"push": "delta"}} | _TWICE_AS_LONG | _COSINE,
    "easgd": {"mode": "easgd", "easgd": {"movingRate": 0.2}, "batchSize": 64} | _TWICE_AS_LONG,
    "diloco": {"mode": "diloco"} | _TWICE_AS_LONG,
}


def fashion_mnist(name: str) -> Json:
    spec: Json = yaml.safe_load((ROOT / "examples/fashion-mnist.yaml").read_text())["spec"]
    return spec | {"workers": {"replicas": WORKERS}} | SETTINGS[name]


def uneven(effort: Effort) -> Iterator[Figure]:
    def job(workers: int, slow: list[int]) -> Json:
        model = {"slowTrainers": slow, "slowdown": SLOWDOWN}
        fields: Json = {"mode": "async", "async": {"maxStaleness": 64}}
        return jobs.synthetic(workers=workers, compute_ms=COMPUTE_MS, model=model, **fields)

    with steady(job(WORKERS, [0])) as run:
        run.wait_for_trainers(range(WORKERS))
        times = next_commits(run, effort.calm_seconds)
        lines = [line for line in run.out.ledger() if times[0] < line["time"] <= times[-1]]
    pieces = [piece for line in lines for piece in line["contributions"]]
    staleness = [piece["staleness"] for piece in pieces if piece["trainer"] == 0]

    # What the waits alone allow, so that all of our own time counts as lost.
    summed = (WORKERS - 1 + 1 / SLOWDOWN) * 1000 / COMPUTE_MS
    yield Figure(
        f"Async pushes a second, 1 of {WORKERS} workers {SLOWDOWN}x slower",
        f"{rate(times):.1f}",
        f"the workers' summed rates: {summed:.1f}",
        f"{rate(times) / summed:.3f}",
        Target("at least 0.95", rate(times) >= 0.95 * summed),
    )
    possible = (times[-1] - times[0]) * 1000 / (SLOWDOWN * COMPUTE_MS)
    yield Figure(
        "The slow worker's accepted pushes",
        f"{len(staleness)}, at most {max(staleness, default=0)} steps stale",
        f"it had time for {possible:.1f}",
        target=Target("all", len(staleness) > max(0, possible - 2)),
    )


def flood(effort: Effort) -> Iterator[Figure]:
    spec = plan.job(plan.DENSE[:1], [], 0, mode="async", steps=10 * effort.dense_steps)
    spec["workers"] = {"replicas": WORKERS, "trainers": 2}
    for transport, words in (("auto", "shared memory"), ("tcp", "TCP")):
        spec["transport"] = transport
        needs = {f"ps-{i}": need for i, need in enumerate(plan.forecast_of(spec)["servers"])}
        with plan.started(spec) as run:
            peaks = plan.watch(run, needs)
            run.finish()
        worst = max(needs, key=lambda name: peaks[name] / needs[name]["peak"])
        peak, planned = peaks[worst] / plan.MIB, needs[worst]["peak"] / plan.MIB
        yield Figure(
            f"An async server's peak, 8 trainers with no compute, {words}",
            f"{peak:.1f} MiB",
            f"planned: {planned:.1f} MiB",
            f"{peak / planned:.2f}",
            Target("at most the plan", peak <= planned),
        )


def bytes_a_sample(fields: Json, seconds: float) -> float:
    """Through the servers, in both directions, with 64 samples in each trainer's step."""
    batch = 64 if fields["mode"] == "easgd" else 64 * WORKERS
    spec = jobs.synthetic(workers=WORKERS, shapes=[(500, 500)], compute_ms=2, transport="tcp")
    samples_a_step = batch * (PERIOD if fields["mode"] == "diloco" else 1)
    with steady(spec | fields | {"batchSize": batch}) as run:
        points: list[tuple[float, float]] = []
        end = time.monotonic() + seconds
        while time.monotonic() < end or len(points) < 10:
            run.advance(1)
            steps, moved = zip(*(plan.traffic(run[f"ps-{i}"], "tcp") for i in (0, 1)), strict=True)
            points.append((statistics.mean(steps) * samples_a_step, sum(moved)))
    return statistics.linear_regression(*zip(*points, strict=True)).slope


def traffic(effort: Effort) -> Iterator[Figure]:
    seconds = effort.calm_seconds / 5
    sync = bytes_a_sample({"mode": "sync"}, seconds)
    for mode in ("easgd", "diloco"):
        ours = bytes_a_sample({"mode": mode, mode: {"period": PERIOD}}, seconds)
        yield Figure(
            f"Bytes a sample, {mode} with period {PERIOD}",
            f"{ours:,.0f}",
            f"sync: {sync:,.0f}",
            f"{sync / ours:.1f}x fewer",
            Target("at least 10x", sync >= 10 * ours),
        )


class Examiner:
    def __init__(self, data: Path) -> None:
        self._images, self._labels = reference.read_images(data, "t10k")

    def score(self, job: Job, step: int) -> float:
        model = job.out.path.with_name("exported")
        paceline("export", job.out.path, "--step", step, "-o", model)
        weights, values = load_file(model), self._images
        for layer in range(0, len(weights), 2):
            inputs = np.maximum(values, 0)  # No pixel is negative.
            values = inputs @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"]
        return float(np.mean(values.argmax(axis=1) == self._labels))


def learning_curve(spec: Json, examiner: Examiner, seconds: float) -> list[plot.Point]:
    """Seconds since training began, and accuracy. It is scored once the job has gone."""
    spec = spec | {"checkpoint": {"everySeconds": 1, "keep": 1000}}
    with over_links(spec, MEGABITS) as job:
        job.wait_for(job.out.checkpoints, "the initial weights")
        began = time.time()
        while time.time() < began + seconds and not job.out.model.exists():
            time.sleep(job.poll_interval)
        job.kill_everything()
        times = {line["step"]: line["time"] - began for line in job.out.ledger()}
        return [(times[step], examiner.score(job, step)) for step in job.out.checkpoints() if step]


def accuracy(effort: Effort) -> Iterator[Figure]:
    if obstacle := namespaces.obstacle():
        yield Figure("Modes over slow links", f"NOT MEASURED: {obstacle}")
        return
    examiner = Examiner(Path(fashion_mnist("sync")["data"]["idx"]["directory"]))
    seconds = effort.training_seconds
    curves = {}
    for name in SETTINGS:
        curve = curves[name] = learning_curve(fashion_mnist(name), examiner, seconds)
        reached = min((moment for moment, score in curve if score >= GOAL), default=math.inf)
        yield Figure(
            f"Time to {GOAL:.0%} on Fashion-MNIST over {MEGABITS} Mbit/s links, {name}",
            f"{reached:.1f} s" if reached < math.inf else f"over {seconds:g} s",
            f"best: {max((score for _, score in curve), default=0):.1%}",
        )
    title = f"Fashion-MNIST, {WORKERS} workers, {MEGABITS} Mbit/s links"
    if effort != QUICK:
        PLOT.write_text(plot.accuracy_against_time(title, curves, seconds, GOAL))
