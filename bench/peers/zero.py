"""The dense workload on Gloo with ZeroRedundancyOptimizer, PyTorch's fastest stock way on CPUs.

A step averages gradients that already lie in their buckets, as under DistributedDataParallel with
gradient_as_bucket_view, and runs fused Adam on each rank's share. Prints {"msPerStep": median}.
"""

import argparse
import contextlib
import json
import math
import statistics
import sys
import tempfile
import time

from bench.peers import resnet50
from bench.peers.processes import python_module

BUCKET_FLOATS = (25 << 20) // 4
WARM_UP_STEPS = 3


def bucket_sizes(tensor_sizes: list[int]) -> list[int]:
    """Whole tensors, until a bucket is full."""
    buckets = [0]
    for size in tensor_sizes:
        if buckets[-1] >= BUCKET_FLOATS:
            buckets.append(0)
        buckets[-1] += size
    return buckets


def run_rank(rank: int, ranks: int, steps: int, store: str) -> None:
    import torch
    import torch.distributed as dist
    from torch.distributed.optim import ZeroRedundancyOptimizer

    # A file, because PyTorch's TCP store listens on every interface.
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
    torch.manual_seed(0)
    parameters = [torch.randn(shape) for shape in resnet50.shapes()]
    sizes = [math.prod(shape) for shape in resnet50.shapes()]
    gradients = torch.randn(sum(sizes))
    for parameter, gradient in zip(parameters, gradients.split(sizes), strict=True):
        parameter.grad = gradient.view_as(parameter)
    buckets = gradients.split(bucket_sizes(sizes))
    optimizer = ZeroRedundancyOptimizer(
        parameters, torch.optim.Adam, parameters_as_bucket_view=True, lr=1e-3, fused=True
    )

    seconds = []
    for _ in range(WARM_UP_STEPS + steps):
        start = time.perf_counter()
        for work in [dist.all_reduce(bucket.div_(ranks), async_op=True) for bucket in buckets]:
            work.wait()
        optimizer.step()
        seconds.append(time.perf_counter() - start)

    dist.barrier()
    dist.destroy_process_group()
    if rank == 0:
        median = statistics.median(seconds[WARM_UP_STEPS:])
        print(json.dumps({"msPerStep": 1000 * median, "steps": steps, "ranks": ranks}))


def launch(ranks: int, steps: int, timeout: float) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        shared = (f"--ranks={ranks}", f"--steps={steps}", f"--store={folder}/store")
        children = [
            stack.enter_context(python_module("bench.peers.zero", f"--rank={rank}", *shared))
            for rank in range(ranks)
        ]
        deadline = time.monotonic() + timeout
        while (statuses := [child.poll() for child in children]) != [0] * ranks:
            if any(statuses):
                sys.exit(f"a rank failed; their exit statuses are {statuses}")
            if time.monotonic() > deadline:
                sys.exit(f"{steps} steps took more than {timeout:g} s; raise --timeout")
            time.sleep(0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=40, help="timed, after a warm-up")
    parser.add_argument("--timeout", type=float, default=180, metavar="SECONDS")
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--store", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ranks < 1 or options.steps < 1:
        parser.error("--ranks and --steps must be at least 1")
    if options.rank is None:
        launch(options.ranks, options.steps, options.timeout)
    else:
        run_rank(options.rank, options.ranks, options.steps, options.store)


if __name__ == "__main__":
    main()
