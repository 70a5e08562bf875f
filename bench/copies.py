"""What the death of a server or a worker costs a job with two copies of its state."""

import itertools
import time
from collections.abc import Iterator

from bench.measure import COMPUTE_MS, Effort, gaps_ms, steady
from bench.report import Figure, Target, spread
from e2e.harness import jobs
from e2e.harness.copies import kill_and_recover

KILLS_A_ROUND = 5
TABLES = [{"rows": 100_000, "width": 32, "ids": 1024}]


def measure(effort: Effort) -> Iterator[Figure]:
    spec = jobs.synthetic(
        workers=4,
        servers=3,
        compute_ms=COMPUTE_MS,
        shapes=[(2048, 2048)],
        model={"tables": TABLES, "gradient": "fixed"},
        strategy="hybrid",
        stateCopies=2,
    )
    kills = KILLS_A_ROUND * effort.kills
    names = zip(itertools.cycle(range(3)), itertools.cycle(range(4)))
    victims = (name for s, w in names for name in (f"ps-{s}", f"worker-{w}"))
    pauses: dict[str, list[float]] = {"ps": [], "worker": []}
    with steady(spec | {"backoffLimit": kills}) as run:
        usual = spread(gaps_ms([line["time"] for line in run.out.ledger()[-10:]]), "ms", 0)
        for victim in itertools.islice(victims, kills):
            began = time.time()
            kill_and_recover(run, victim)
            times = [line["time"] for line in run.out.ledger()]
            since = sum(moment < began for moment in times) - 1
            pauses[victim.split("-")[0]].append(max(gaps_ms(times[since:])))
        rollbacks = len(run.out.events("rolled_back"))
    name = "16 MiB and a table, hybrid, 2 copies"
    none = Target("none", rollbacks == 0)
    yield Figure(f"{name}: rollbacks in {kills} kills", str(rollbacks), target=none)
    for role, kind in (("ps", "server"), ("worker", "worker")):
        yield Figure(
            f"{name}: the longest step from a {kind}'s death until all is copied again",
            spread(pauses[role], "ms", 0),
            f"a usual step: {usual}",
        )
