"""The cost of a step without compute: ResNet-50's tensors, Adam, two workers and two servers."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from bench.measure import Effort, gaps_ms, peer, steady
from bench.peers import resnet50
from bench.report import Figure, Target, spread
from e2e.harness import jobs
from e2e.harness.process import Json

WORKERS = SERVERS = 2
TRANSPORTS = {"auto": "shared memory", "tcp": "TCP", "grpc": "gRPC"}

SHARD_BYTES = 4 * sum(map(math.prod, resnet50.shapes())) / SERVERS
# The weights twice, Adam's two moments, and a gradient for each micro-batch.
SERVER_BOUND_BYTES = (2 + 2 + WORKERS) * SHARD_BYTES + 100e6
# Fresh memory for one shard takes at least this many faults, even in huge pages.
SHARD_FAULTS = int(SHARD_BYTES / 2**21)


def workload(transport: str = "auto", compute_ms: float = 0) -> Json:
    return jobs.synthetic(
        workers=WORKERS,
        servers=SERVERS,
        microBatches=WORKERS,
        shapes=resnet50.shapes(),
        model={"gradient": "fixed"},
        compute_ms=compute_ms,
        optimizer={"adam": {"lr": 0.001}},
        transport=transport,
    )


@dataclass(frozen=True)
class Round:
    step_ms: float
    allocations: float
    faults_a_step: float
    server_bytes: int


def run_round(transport: str, steps: int) -> Round:
    with steady(workload(transport)) as run:
        roles = [run[f"{role}-{index}"] for role in ("ps", "worker") for index in range(2)]
        processes = run.processes()

        def allocations() -> float:
            return sum(role.metric("paceline_tensor_allocations_total") for role in roles)

        def faults() -> int:
            return sum(process.page_faults() for process in processes)

        allocated, faulted, first = allocations(), faults(), run.out.step()
        run.wait_for_step(first + steps)
        faulted, last = faults() - faulted, run.out.step()
        times = [line["time"] for line in run.out.ledger()[first - 1 : last]]
        return Round(
            step_ms=statistics.median(gaps_ms(times)),
            allocations=allocations() - allocated,
            faults_a_step=faulted / (last - first),
            server_bytes=max(role.process.peak_resident_bytes() for role in roles[:SERVERS]),
        )


def measure(effort: Effort) -> Iterator[Figure]:
    zero_ms: list[float] = []
    rounds: dict[str, list[Round]] = {transport: [] for transport in TRANSPORTS}
    for _ in range(effort.rounds):  # In turns, so that a machine that drifts is fair to all.
        zero_ms.append(peer("zero", "--ranks", WORKERS, "--steps", effort.dense_steps)["msPerStep"])
        for transport, results in rounds.items():
            results.append(run_round(transport, effort.dense_steps))

    for transport, name in TRANSPORTS.items():
        step_ms = [result.step_ms for result in rounds[transport]]
        speed = statistics.median(zero_ms) / statistics.median(step_ms)
        yield Figure(
            f"Dense step, {name}",
            spread(step_ms, "ms"),
            f"Gloo + ZeRO: {spread(zero_ms, 'ms')}",
            f"{speed:.2f}x as fast",
            Target("at least 2x", speed >= 2) if transport == "auto" else None,
        )
    for transport, name in TRANSPORTS.items():
        allocations = sum(result.allocations for result in rounds[transport])
        yield Figure(
            f"Tensor allocations in steady steps, {name}",
            f"{allocations:.0f}",
            target=Target("0", allocations == 0),
        )
    for transport, name in TRANSPORTS.items():
        faults = [result.faults_a_step for result in rounds[transport]]
        yield Figure(
            f"Page faults a step, all processes, {name}",
            spread(faults, "faults"),
            target=Target(f"under {SHARD_FAULTS}", statistics.median(faults) < SHARD_FAULTS),
        )
    for transport, name in TRANSPORTS.items():
        peak = max(result.server_bytes for result in rounds[transport])
        yield Figure(
            f"A server's peak resident memory, {name}",
            f"{peak / 1e6:.0f} MB",
            target=Target(f"at most {SERVER_BOUND_BYTES / 1e6:.0f} MB", peak <= SERVER_BOUND_BYTES),
        )
