"""Times a workload's steps on GPUs: as a job's program, or as one rank of PyTorch's own DDP.

The first rank writes the mean milliseconds of a step in each round, and the memory in use on its
GPU, which is everything that the driver counts.
"""

import argparse
import itertools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import paceline
from bench.peers.gpu_models import WORKLOADS, Workload


class Stopwatch:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._times = options, list[float]()
        self.last_step = options.warm_up + options.rounds * options.steps

    def before(self, step: int) -> None:
        timed, options = step - self._options.warm_up, self._options
        if timed < 0 or timed % options.steps or len(self._times) > timed // options.steps:
            return
        if options.device == "cuda":
            torch.cuda.synchronize()
        self._times.append(time.perf_counter())
        if step == self.last_step:
            free, total = torch.cuda.mem_get_info() if options.device == "cuda" else (0, 1)
            rounds = [1000 * (b - a) / options.steps for a, b in itertools.pairwise(self._times)]
            self._result = {"ms": rounds, "bytes": total - free}

    def write(self) -> None:
        Path(self._options.result).write_text(json.dumps(self._result))


def _workload(options: argparse.Namespace) -> Workload:
    if not options.any_kernels:
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    return WORKLOADS[options.workload](torch.device(options.device), options.samples)


def two_loops(options: argparse.Namespace, watch: Stopwatch) -> None:
    it, batch_size = _workload(options), options.samples * options.ranks
    job = paceline.distribute(it.model, it.optimizer)
    for step in job.steps(range(batch_size), batch_size, steps=watch.last_step + 1):
        watch.before(step.number)
        for _ in step:
            (loss := it.loss()).backward()
            job.log(loss=loss)
        it.optimizer.step()
        it.optimizer.zero_grad()
    if job.is_chief:
        watch.write()


def one_loop(options: argparse.Namespace, watch: Stopwatch) -> None:
    it, batch_size = _workload(options), options.samples * options.ranks
    job = paceline.distribute(it.model, it.optimizer)
    for _ in job.batches(range(batch_size), batch_size, steps=watch.last_step + 1):
        (loss := it.loss()).backward()
        job.log(loss=loss)
        it.optimizer.step()
        it.optimizer.zero_grad()
        watch.before(job.step)  # Any earlier, and asking for the step would wait for the last.
    if job.is_chief:
        watch.write()


def ddp(options: argparse.Namespace, watch: Stopwatch) -> None:
    if options.device == "cuda":
        torch.cuda.set_device(options.rank)
    backend, store = (
        "nccl" if options.device == "cuda" else "gloo",
        f"file://{options.result}.store",
    )
    dist.init_process_group(backend, store, rank=options.rank, world_size=options.ranks)
    it = _workload(options)
    it.model = DistributedDataParallel(it.model, gradient_as_bucket_view=True)
    for step in range(1, watch.last_step + 1):
        watch.before(step)
        (loss := it.loss()).backward()
        if options.reads_loss:
            loss.item()
        it.optimizer.step()
        it.optimizer.zero_grad()
    if options.rank == 0:
        watch.write()
    dist.destroy_process_group()


_FORMS: dict[str, Callable[[argparse.Namespace, Stopwatch], None]] = {
    "steps": two_loops,
    "batches": one_loop,
    "ddp": ddp,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=_FORMS)
    parser.add_argument("--workload", choices=WORKLOADS, required=True)
    parser.add_argument("--device", choices=("cuda", "cpu"), required=True)
    parser.add_argument("--result", required=True)
    for name in ("ranks", "samples", "rounds", "steps", "warm-up", "rank"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--any-kernels", action="store_true", help="also those that do not repeat")
    parser.add_argument("--reads-loss", action="store_true", help="DDP waits for it in each step")
    parser.add_argument("--shares-gpu", action="store_true", help="NCCL takes it for another host")
    options = parser.parse_args()
    if options.shares_gpu:
        os.environ["NCCL_HOSTID"] = str(os.getpid())
    _FORMS[options.form](options, Stopwatch(options))


if __name__ == "__main__":
    main()
