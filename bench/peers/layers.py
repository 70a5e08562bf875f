"""The model of `bench.layers` under DDP, or under ZeRO. Prints the milliseconds of each step."""

import argparse
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from bench.layers import make_data, make_model
from bench.peers.processes import python_module


def train(options: argparse.Namespace) -> None:
    store = f"file://{options.folder}/store"
    dist.init_process_group("gloo", store, rank=options.rank, world_size=options.ranks)
    model = DistributedDataParallel(make_model(options.mib))
    optimizer: torch.optim.Optimizer
    if options.zero:
        optimizer = ZeroRedundancyOptimizer(
            model.parameters(), torch.optim.Adam, lr=1e-4, fused=True
        )
        saved = optimizer.optim
    else:
        optimizer = saved = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)
    own = make_data().tensors[0].tensor_split(options.ranks)[options.rank]
    *early, last = own.tensor_split(options.micro_batches // options.ranks)

    milliseconds = []
    for step in range(1, options.steps + 1):
        start = time.perf_counter()
        with model.no_sync():
            for inputs in early:
                model(inputs).mean().backward()
        model(last).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % options.save_every == 0 and (options.zero or options.rank == 0):
            weights = model.state_dict() if options.rank == 0 else {}
            torch.save((weights, saved.state_dict()), f"{options.folder}/{options.rank}.pt")
        milliseconds.append(1000 * (time.perf_counter() - start))
    if options.rank == 0:
        print(json.dumps(milliseconds), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("ranks", "mib", "micro-batches", "steps", "save-every"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--zero", action="store_true")
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank is not None:
        train(options)
        return
    with tempfile.TemporaryDirectory(dir="build") as name, contextlib.ExitStack() as stack:
        command = ("bench.peers.layers", *sys.argv[1:], f"--folder={Path(name).resolve()}")
        ranks = [
            stack.enter_context(python_module(*command, f"--rank={rank}", PYTHONPATH="python"))
            for rank in range(options.ranks)
        ]
        sys.exit(any(rank.wait() for rank in ranks))


if __name__ == "__main__":
    main()
