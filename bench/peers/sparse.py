"""The sparse workload: a table of 2M x 64, 53,248 Zipf ids a worker and step, and Adagrad.

`python -m bench.peers.sparse` runs PyTorch's two quickest ways, and prints each one's ms a step.
With `--paceline` it is a trainer, whose loop body is the single-device one.
"""

import argparse
import contextlib
import itertools
import json
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import rpc
from torch.nn import functional

from bench.peers.processes import python_module

ROWS, WIDTH, IDS = 2_000_000, 64, 26 * 2048
WORKERS = 2
RATE = 0.01
WARM_UP_STEPS, STEPS = 5, 40


def batches(worker: int) -> torch.Tensor:
    """Zipf(1.1) over the rows, whose ranks are scattered over the table."""
    cumulative = np.cumsum(np.arange(1, ROWS + 1, dtype=np.float64) ** -1.1)
    rows = np.random.default_rng(0).permutation(ROWS)
    draws = np.random.default_rng(1 + worker).random((32, IDS)) * cumulative[-1]
    return torch.from_numpy(rows[np.searchsorted(cumulative, draws)])


def train_with_paceline(steps: int) -> None:
    import paceline

    table = nn.Embedding(ROWS, WIDTH, sparse=True)
    optimizer = torch.optim.Adagrad(table.parameters(), lr=RATE)
    data = torch.stack([batches(worker) for worker in range(WORKERS)], dim=1).flatten(0, 1)
    gradient = torch.randn(IDS, WIDTH)
    job = paceline.distribute(table, optimizer)
    for (ids,) in job.batches(torch.utils.data.TensorDataset(data), WORKERS, steps=steps):
        table(ids[0]).backward(gradient)
        optimizer.step()
        optimizer.zero_grad()


def median_ms(step: Callable[[], None]) -> float:
    seconds = []
    for _ in range(WARM_UP_STEPS + STEPS):
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[WARM_UP_STEPS:])


def run_ddp(rank: int, store: str) -> float:
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=WORKERS)
    table = nn.Embedding(ROWS, WIDTH, sparse=True)
    shared = nn.parallel.DistributedDataParallel(table)
    optimizer = torch.optim.Adagrad(table.parameters(), lr=RATE)
    data, gradient = itertools.cycle(batches(rank)), torch.randn(IDS, WIDTH)

    def step() -> None:
        optimizer.zero_grad()
        distinct, places = next(data).unique(return_inverse=True)
        functional.embedding(places, shared(distinct)).backward(gradient)
        optimizer.step()

    milliseconds = median_ms(step)
    dist.destroy_process_group()
    return milliseconds


# Each RPC process's own.
_lock = threading.Lock()
_state: dict[str, torch.Tensor] = {}
_turns = itertools.count()


def pull(ids: torch.Tensor) -> torch.Tensor:
    with _lock:
        return _state["rows"].index_select(0, ids)


def push(ids: torch.Tensor, gradient: torch.Tensor) -> None:
    with _lock:
        squares = _state["squares"].index_select(0, ids).addcmul_(gradient, gradient)
        _state["squares"].index_copy_(0, ids, squares)
        _state["rows"].index_add_(0, ids, gradient.div_(squares.sqrt_().add_(1e-10)), alpha=-RATE)


def pull_and_push() -> None:
    distinct, places = _state["ids"][next(_turns) % 32].unique(return_inverse=True)
    rows = rpc.rpc_sync(str(WORKERS), pull, (distinct,))
    functional.embedding(places, rows)
    summed = torch.zeros_like(rows).index_add_(0, places, _state["gradient"])
    rpc.rpc_sync(str(WORKERS), push, (distinct, summed))


def run_rpc(rank: int, store: str) -> float:
    """The last rank is the server. Pushes are applied as they come, which spares it the sum."""
    if rank == WORKERS:
        _state.update(rows=torch.randn(ROWS, WIDTH), squares=torch.zeros(ROWS, WIDTH))
    else:
        _state.update(ids=batches(rank), gradient=torch.randn(IDS, WIDTH))
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{store}")
    rpc.init_rpc(str(rank), rank=rank, world_size=WORKERS + 1, rpc_backend_options=options)

    def step() -> None:
        others = [rpc.rpc_async(str(worker), pull_and_push) for worker in range(1, WORKERS)]
        pull_and_push()
        torch.futures.wait_all(others)

    milliseconds = median_ms(step) if rank == 0 else 0
    rpc.shutdown()
    return milliseconds


def launch(peer: str, ranks: int) -> float:
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile("w+") as log,
        contextlib.ExitStack() as stack,
    ):
        flags = ("bench.peers.sparse", f"--peer={peer}", f"--store={folder}/store")
        children = [
            stack.enter_context(
                python_module(*flags, f"--rank={rank}", log=log, TP_SOCKET_IFNAME="lo")
            )
            for rank in range(ranks)
        ]
        failed = any(child.wait(240) for child in children)
        log.seek(0)
        lines = log.read().splitlines()
    if failed:
        sys.exit("\n".join(lines))
    return next(float(line.split()[1]) for line in lines if line.startswith("ms "))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paceline", type=int, metavar="STEPS")
    for hidden in ("--peer", "--store", "--rank"):
        parser.add_argument(hidden, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.paceline:
        train_with_paceline(options.paceline)
    elif options.peer:
        milliseconds = (run_ddp if options.peer == "ddp" else run_rpc)(
            int(options.rank), options.store
        )
        if options.rank == "0":
            print("ms", milliseconds)
    else:
        print(json.dumps({"DDP": launch("ddp", WORKERS), "torch RPC": launch("rpc", WORKERS + 1)}))


if __name__ == "__main__":
    main()
