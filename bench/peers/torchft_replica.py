"""The processes that torchft_faults runs: a lighthouse, and replicas of torchrun_worker's model.

A replica has the loop of torchft's own example, and saves its place in its data after every step,
as that advises. It calls the manager's all-reduce itself, because in torchft 0.2 the wrapper for
DDP fails an assertion in each survivor whose all-reduce over Gloo has failed.
"""

import itertools
import json
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torchft
from torch import Tensor, nn
from torchft.checkpointing.pg_transport import PGTransport
from torchft.coordination import LighthouseServer

from bench.peers.kills import SAMPLES_A_BATCH
from bench.peers.torchft_faults import Commit, Draw, Settings

HOST = "127.0.0.1"
LIGHTHOUSE = f"{HOST}:29510"


def average(manager: torchft.Manager, model: nn.Module, marks: Tensor) -> list[int]:
    """Averages the gradients in one all-reduce, and returns the sum of the replicas' `marks`."""
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    flat = torch.cat([*(each.flatten() for each in gradients), marks])
    manager.allreduce(flat).wait()
    *means, marks = flat.split([*(each.numel() for each in gradients), len(marks)])
    for gradient, mean in zip(gradients, means, strict=True):
        gradient.copy_(mean.view_as(gradient))
    return [round(mark * manager.num_participants()) for mark in marks.tolist()]


def serve_lighthouse(settings: Settings, replicas: int) -> None:
    server = LighthouseServer(
        bind=LIGHTHOUSE,
        min_replicas=replicas - 1,
        join_timeout_ms=settings.join_timeout_ms,
        quorum_tick_ms=settings.quorum_tick_ms,
        heartbeat_timeout_ms=settings.heartbeat_timeout_ms,
    )
    signal.pause()
    server.shutdown()


def train(settings: Settings, replicas: int, replica: int, folder: Path, wait_ms: float) -> None:
    model = nn.Linear(100, 100)
    store = dist.TCPStore(HOST, 0, is_master=True, wait_for_workers=False)
    group = torchft.ProcessGroupGloo(timedelta(milliseconds=settings.group_timeout_ms))
    manager = torchft.Manager(
        group,
        load_state_dict=model.load_state_dict,
        state_dict=model.state_dict,  # Plain SGD has no state.
        min_replica_size=1,
        use_async_quorum=settings.async_quorum,
        rank=0,
        world_size=1,
        store_addr=HOST,
        store_port=store.port,
        lighthouse_addr=f"http://{LIGHTHOUSE}",
        replica_id=f"replica-{replica}",
        hostname=HOST,
        heartbeat_interval=timedelta(milliseconds=settings.heartbeat_ms),
        checkpoint_transport=PGTransport(group, timedelta(seconds=10), torch.device("cpu")),
    )
    optimizer = torchft.Optimizer(manager, torch.optim.SGD(model.parameters(), lr=0.01))

    place = folder / f"place-{replica}"  # It has a byte for each batch that the loop is done with.
    with (
        place.open("ab", buffering=0) as done,
        (folder / "draws").open("a", buffering=1) as draws,
        (folder / "commits").open("a", buffering=1) as commits,
    ):
        for batch in itertools.count(done.tell() + 1):
            draws.write(json.dumps(Draw(time.monotonic(), replica, batch)) + "\n")
            optimizer.zero_grad()  # It asks for a quorum, which forms during the wait.
            time.sleep(wait_ms / 1000)
            model(torch.randn(SAMPLES_A_BATCH, 100)).square().mean().backward()
            # The batch's number goes with its gradient, so that it is known even if we then die.
            batches = average(manager, model, batch * torch.eye(replicas)[replica])
            step = manager.current_step()
            optimizer.step()
            done.write(b".")
            if manager.current_step() > step:
                commits.write(json.dumps(Commit(time.monotonic(), step + 1, batches)) + "\n")


if __name__ == "__main__":
    settings, (count, *own) = Settings(**json.loads(sys.argv[1])), sys.argv[2:]
    if own:
        train(settings, int(count), int(own[0]), Path(own[1]), float(own[2]))
    else:
        serve_lighthouse(settings, int(count))
