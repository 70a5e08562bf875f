"""What checkpoints and restores in S3 gain from more servers, each behind a limited link."""

import contextlib
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from bench.measure import Effort
from bench.report import Figure, Target, spread
from e2e.harness import jobs, store
from e2e.harness.by_hand import ByHand
from e2e.harness.namespaces import Network

MEGABITS = 200
# With Adam's state, a checkpoint of 157 MB.
TABLE = {"rows": 400_000, "width": 32, "ids": 8}
SPEEDUP = 3


def seconds(servers: int, in_s3: bool, rounds: int) -> tuple[list[float], list[float]]:
    """Of checkpoints, and of restores from a generation's start to its first step."""
    spec = jobs.synthetic(
        shapes=[(1000,)],
        model={"tables": [TABLE]},
        compute_ms=20,
        steps=jobs.ENDLESS,
        workers=1,
        microBatches=1,
        strategy="ps",
        transport="tcp",
        encryption="none",
        parameterServers={"replicas": servers, "partitions": servers},
        checkpoint={},
        storage={"url": f"s3://{store.BUCKET}/job"} if in_s3 else {},
    )
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        network = stack.enter_context(contextlib.closing(Network(ByHand.names_of(spec), mtu=9000)))
        network.limit(MEGABITS)
        stack.enter_context(network.inside("hub"))
        server = stack.enter_context(store.Store(folder / "store", host="192.0.2.1"))
        stack.enter_context(mock.patch.dict(os.environ, server.variables()))
        job = stack.enter_context(ByHand(spec, folder, hosts=network.hosts))

        def start(name: str) -> None:
            with network.inside(name):
                job.start(name)

        def checkpoint() -> float:
            job.advance(2)
            began = time.time()
            step = job["coordinator-0"].request("POST", "/v1/checkpoint").json()["step"]
            job.wait_for(lambda: job.status()["checkpointStep"] >= step, "the checkpoint")
            return time.time() - began

        def restore() -> float:
            known = len(job.out.events("rolled_back"))
            job.advance(2)
            job.exit_status(job.signal("ps-0", signal.SIGKILL))
            start("ps-0")
            (event,) = job.wait_for(lambda: job.out.events("rolled_back")[known:], "a rollback")
            job.wait_for_trainers([0], since=event["time"])
            delays = (line["time"] - event["time"] for line in job.out.ledger())
            return float(next(delay for delay in delays if delay > 0))

        job.poll_interval = 0.05
        for name in job.names:
            start(name)
        job.wait_for_step(1)
        saves, restores = zip(*((checkpoint(), restore()) for _ in range(rounds)), strict=True)
        return list(saves), list(restores)


def measure(effort: Effort) -> Iterator[Figure]:
    one, four, folder = (
        seconds(servers, in_s3, effort.rounds)
        for servers, in_s3 in ((1, True), (4, True), (4, False))
    )
    for i, what in enumerate(("A checkpoint", "A restore")):
        speedup = statistics.median(one[i]) / statistics.median(four[i])
        yield Figure(
            f"{what} in S3, on 4 servers",
            spread(four[i], "s"),
            f"on 1: {spread(one[i], 's')}; on 4 with a folder: {spread(folder[i], 's')}",
            f"{speedup:.2f} times as fast as on 1",
            Target(f"{SPEEDUP} times", speedup >= SPEEDUP),
        )
