"""One rank of the timed layers under DDP, with each of some settings in turn.

Rank 0 leaves {name: milliseconds of each warm step} in the folder's steps.json.
"""

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from bench.peers.link_layout import (
    BACKWARD_SECONDS,
    MODEL_MIB,
    SAMPLES_A_MICRO_BATCH,
    WARM_UP_STEPS,
)
from bench.peers.timed_layers import WIDTH, make_model


def train(micro_batches: int, steps: int, fused: bool | None = None, **ddp: Any) -> list[float]:
    layers = make_model(MODEL_MIB, BACKWARD_SECONDS / micro_batches)
    model = DistributedDataParallel(layers, init_sync=False, **ddp)  # All have the same seed.
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, fused=fused)
    *early, last = torch.randn(micro_batches, SAMPLES_A_MICRO_BATCH, WIDTH)

    milliseconds = []
    for _ in range(WARM_UP_STEPS + steps):
        start = time.perf_counter()
        with model.no_sync():
            for inputs in early:
                model(inputs).mean().backward()
        model(last).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        milliseconds.append(1000 * (time.perf_counter() - start))
    return milliseconds[WARM_UP_STEPS:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", type=json.loads, help="{name: arguments of DDP, and `fused`}")
    parser.add_argument("--folder", type=Path, required=True)
    for name in ("rank", "ranks", "micro-batches", "steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    options = parser.parse_args()

    store = f"file://{options.folder}/store"
    dist.init_process_group("gloo", store, rank=options.rank, world_size=options.ranks)
    times = {
        name: train(options.micro_batches, options.steps, **settings)
        for name, settings in options.settings.items()
    }
    if options.rank == 0:
        (options.folder / "steps.json").write_text(json.dumps(times))
    dist.barrier()
    os._exit(0)  # Unloading PyTorch takes as long as a step.


if __name__ == "__main__":
    main()
