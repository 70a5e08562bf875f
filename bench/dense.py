"""A step without compute: the tensors of ResNet-50, Adam, two workers, gradients in place."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from bench.comparison import Comparison
from bench.measure import Effort, gaps_ms, steady
from bench.peers import resnet50
from bench.peers.workloads import ADAM_RATE, DENSE
from bench.report import Figure, Target, spread
from bench.rivals import PAIRS, STRATEGIES, floor_ms, in_pairs_ms, peers_ms
from e2e.harness import jobs
from e2e.harness.process import Json

WORKERS = SERVERS = 2
TRANSPORTS = {"auto": "one host", "tcp": "TCP", "grpc": "gRPC"}
SPEED_UPS = {"auto": 3, "tcp": 1.5}

SHARD_BYTES = 4 * sum(map(math.prod, resnet50.shapes())) / SERVERS
# The weights twice, Adam's two moments, and a gradient for each micro-batch.
SERVER_BOUND_BYTES = (2 + 2 + WORKERS) * SHARD_BYTES + 100e6
# Fresh memory for one shard takes at least this many faults, even in huge pages.
SHARD_FAULTS = int(SHARD_BYTES / 2**21)


def workload(transport: str = "auto", compute_ms: float = 0, strategy: str = "ps") -> Json:
    return jobs.synthetic(
        workers=WORKERS,
        servers=STRATEGIES[strategy],
        strategy=strategy,
        microBatches=WORKERS,
        shapes=resnet50.shapes(),
        model={"gradient": "fixed"},
        compute_ms=compute_ms,
        optimizer={"adam": {"lr": ADAM_RATE}},
        transport=transport,
    )


@dataclass(frozen=True)
class Round:
    step_ms: float
    allocations: float
    faults_a_step: float
    server_bytes: int


def run_round(transport: str, strategy: str, steps: int) -> Round:
    with steady(workload(transport, strategy=strategy)) as run:
        servers = [run[f"ps-{index}"] for index in range(STRATEGIES[strategy])]
        roles = [*servers, *(run[f"worker-{index}"] for index in range(WORKERS))]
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
            server_bytes=max((role.process.peak_resident_bytes() for role in servers), default=0),
        )


def costs(name: str, rounds: list[Round]) -> Iterator[Figure]:
    allocations = sum(result.allocations for result in rounds)
    yield Figure(
        f"Tensor allocations in steady steps, {name}",
        f"{allocations:.0f}",
        target=Target("0", allocations == 0),
    )
    faults = [result.faults_a_step for result in rounds]
    yield Figure(
        f"Page faults a step, all processes, {name}",
        spread(faults, "faults"),
        target=Target(f"under {SHARD_FAULTS}", statistics.median(faults) < SHARD_FAULTS),
    )
    if peak := max(result.server_bytes for result in rounds):
        yield Figure(
            f"A server's peak resident memory, {name}",
            f"{peak / 1e6:.0f} MB",
            target=Target(f"at most {SERVER_BOUND_BYTES / 1e6:.0f} MB", peak <= SERVER_BOUND_BYTES),
        )


def measure(effort: Effort) -> Iterator[Figure]:
    comparisons = {
        transport: Comparison(f"Dense step, {name}", SPEED_UPS.get(transport))
        for transport, name in TRANSPORTS.items()
    }
    results: dict[str, list[Round]] = {}
    steps = DENSE.shortened(effort.share_of_steps).steps
    for number in range(effort.rounds):
        for transport in SPEED_UPS:
            comparisons[transport].add_floor(floor_ms(DENSE, effort, transport))
        peers = peers_ms(DENSE, effort)
        between_hosts = {name: ms for name, ms in peers.items() if "one host" not in name}
        for transport, comparison in comparisons.items():
            comparison.add_peers(peers if transport == "auto" else between_hosts)
            if number > 0 and transport not in SPEED_UPS:
                continue  # It is slow, and has no target.
            for strategy in STRATEGIES:
                result = run_round(transport, strategy, steps)
                comparison.add_ours(strategy, result.step_ms)
                results.setdefault(f"{TRANSPORTS[transport]}: {strategy}", []).append(result)
        comparisons["tcp"].add_ours(PAIRS, in_pairs_ms(workload(), DENSE, effort))

    for comparison in comparisons.values():
        yield from comparison.figures()
    for name, rounds in results.items():
        yield from costs(name, rounds)
