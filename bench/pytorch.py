"""Paceline from Python: steps without compute beside their peers, and real programs beside DDP."""

import statistics
from collections.abc import Iterator

from bench.comparison import Comparison
from bench.measure import Effort, peer, python_job
from bench.peers.workloads import (
    CLASSIFIER,
    CNN,
    COPIED,
    LANGUAGE_MODEL,
    SPARSE,
    TINY,
    WORKERS,
    Program,
)
from bench.report import Figure, Target, spread
from bench.rivals import (
    PAIRS,
    STRATEGIES,
    floor_ms,
    peers_ms,
    script_ms,
    trainer_in_pairs_ms,
    trainer_ms,
)
from e2e.harness import namespaces

# Enough for one of the looks that are taken now and again.
WATCHED_STEPS = 300


def copied(effort: Effort) -> Iterator[Figure]:
    comparisons = {
        "auto": Comparison("Dense step from Python, one host", 2.6, always=True),
        "tcp": Comparison("Dense step from Python, every link TCP", 1.3),
    }
    pairs = Comparison("Dense step from Python, TCP between hosts", 1.3)
    for _ in range(effort.rounds):
        for transport, comparison in comparisons.items():
            comparison.add_floor(floor_ms(COPIED, effort, transport))
        peers = peers_ms(COPIED, effort)
        for transport, comparison in comparisons.items():
            comparison.add_peers(peers)
            for strategy, servers in STRATEGIES.items():
                comparison.add_ours(strategy, trainer_ms(COPIED, effort, servers, transport))
            # As under ZeRO, each worker then has half of the optimizer's state.
            sharded = trainer_ms(COPIED, effort, 0, transport, "--set=spec.stateCopies=1")
            comparison.add_ours("allreduce with 1 copy", sharded)
        pairs.add_peers(peers)
        pairs.add_ours(PAIRS, trainer_in_pairs_ms(COPIED, effort))
    for comparison in comparisons.values():
        yield from comparison.figures()
    if not namespaces.obstacle():
        yield from pairs.figures()


def tiny(effort: Effort) -> Iterator[Figure]:
    comparison = Comparison("Tiny step from Python", 3)
    for _ in range(effort.rounds):
        comparison.add_floor(floor_ms(TINY, effort))
        comparison.add_peers(peers_ms(TINY, effort))
        # One server, as the peers have: these weights are too few to be worth sharding.
        for strategy, servers in (STRATEGIES | {"ps": 1}).items():
            comparison.add_ours(strategy, trainer_ms(TINY, effort, servers))
    yield from comparison.figures()


def sparse(effort: Effort) -> Iterator[Figure]:
    comparison = Comparison("Sparse step from Python", 4)
    for _ in range(effort.rounds):
        comparison.add_peers(peers_ms(SPARSE, effort))
        comparison.add_ours("hybrid", trainer_ms(SPARSE, effort, servers=2))
    yield from comparison.figures()


def program_ms(program: Program, effort: Effort) -> float:
    workload = program.workload.shortened(effort.share_of_steps)
    batch_size = ("--batch-size", program.batch_size)
    return script_ms(workload, program.workers, (), program.module, *batch_size)


def programs(effort: Effort) -> Iterator[Figure]:
    comparisons = {
        program: Comparison(f"{program.workload.name}, end to end", 1)
        for program in (CNN, LANGUAGE_MODEL)
    }
    ours, plain = [], []
    for _ in range(effort.rounds):
        times = peer("ranks", "ddp", f"--ranks={WORKERS}", f"--share={effort.share_of_steps}")
        for program, comparison in comparisons.items():
            comparison.add_peers({"DDP": times[program.workload.name]})
            comparison.add_ours("allreduce", program_ms(program, effort))
        plain.append(times[CLASSIFIER.workload.name])
        ours.append(program_ms(CLASSIFIER, effort))

    for comparison in comparisons.values():
        yield from comparison.figures()
    more = statistics.median(ours) - statistics.median(plain)
    yield Figure(
        f"{CLASSIFIER.workload.name}'s step, 1 worker",
        spread(ours, "ms", digits=2),
        f"Plain PyTorch: {spread(plain, 'ms', digits=2)}",
        f"{more:+.2f} ms",
        Target("at most +1 ms", more <= 1),
    )


def loops(effort: Effort) -> Iterator[Figure]:
    for name, program in (("cnn", CNN), ("language-model", LANGUAGE_MODEL)):
        workload = program.workload.shortened(effort.share_of_steps)
        times: dict[str, list[float]] = {"steps": [], "batches": []}
        for _ in range(effort.rounds):
            for form, each in times.items():
                each.append(script_ms(workload, program.workers, (), "bench.loops", name, form))
        two, one = map(statistics.median, times.values())
        yield Figure(
            f"{workload.name}, job.steps",
            spread(times["steps"], "ms"),
            f"job.batches: {spread(times['batches'], 'ms')}",
            f"{two / one - 1:+.1%}",
            Target("at most +3%", two <= 1.03 * one),
        )

        flags = ("--workers", program.workers)
        with python_job(flags, "bench.loops", name, "timed", "--steps", WATCHED_STEPS) as run:
            run.finish()
            share = run.out.result()["metrics"]["watching"]
        yield Figure(
            f"{workload.name}, the watch for careless habits",
            f"{share:.2%} of a step",
            "",
            "",
            Target("under 1%", share < 0.01),
        )
