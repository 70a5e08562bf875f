"""What TLS costs the dense step, where every link is TCP and nothing computes."""

import statistics
from collections.abc import Iterator

from bench import dense
from bench.measure import Effort, gaps_ms, steady
from bench.peers.workloads import DENSE
from bench.report import Figure, spread
from bench.rivals import STRATEGIES


def step_ms(strategy: str, encryption: str, steps: int) -> float:
    with steady(dense.workload("tcp", strategy=strategy) | {"encryption": encryption}) as run:
        first = run.out.step()
        run.wait_for_step(first + steps)
        return statistics.median(gaps_ms([line["time"] for line in run.out.ledger()[first:]]))


def measure(effort: Effort) -> Iterator[Figure]:
    steps = DENSE.shortened(effort.share_of_steps).steps
    for strategy in STRATEGIES:
        encrypted, plain = [], []
        for _ in range(effort.rounds):
            encrypted.append(step_ms(strategy, "always", steps))
            plain.append(step_ms(strategy, "none", steps))
        yield Figure(
            f"Dense step over TLS: {strategy}",
            spread(encrypted, "ms"),
            f"without: {spread(plain, 'ms')}",
            f"{statistics.median(encrypted) / statistics.median(plain):.2f} times as long",
        )
