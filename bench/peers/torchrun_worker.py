"""The job that torchrun_faults runs: a small DDP model, whose compute is a timed wait.

It is set up to recover as fast as torchrun can. A checkpoint after every step loses no work, and
each restart has store keys of its own, so that it never dials the addresses of the dead.
"""

import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path

from bench.peers.processes import die_with_parent


def train(folder: Path, compute_seconds: float) -> None:
    import torch
    import torch.distributed as dist

    rank, restart = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    store = dist.PrefixStore(f"restart-{restart}", dist.FileStore(str(folder / "store"), -1))
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=int(os.environ["WORLD_SIZE"])
    )

    model = torch.nn.Linear(100, 100)
    checkpoint, draft = folder / "checkpoint", folder / "checkpoint.draft"
    finished = 0
    if checkpoint.exists():
        finished, weights = torch.load(checkpoint)
        model.load_state_dict(weights)
    replica = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    with (folder / "ledger").open("a", buffering=1) as ledger:
        for step in itertools.count(finished + 1):
            time.sleep(compute_seconds)
            replica(torch.randn(8, 100)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            if rank == 0:
                torch.save((step, model.state_dict()), draft)
                draft.replace(checkpoint)
                ledger.write(json.dumps([step, time.monotonic(), restart, os.getpid()]) + "\n")


if __name__ == "__main__":
    folder_name, compute_ms, limit_seconds = sys.argv[1:]
    die_with_parent()  # torchrun puts each worker in a session of its own.
    signal.alarm(int(limit_seconds))  # In case the parent had died already.
    train(Path(folder_name), float(compute_ms) / 1000)
