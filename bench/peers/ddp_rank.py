"""The examples' loops under DistributedDataParallel, and the tiny model's in plain PyTorch.

They have PyTorch's fastest stock settings: fused optimizers, gradients that lie in their buckets,
and a batch that is gathered in one call, as Paceline gathers a TensorDataset's.
"""

import argparse
import itertools
import json
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import TensorDataset

from bench.peers import tiny
from bench.peers.ddp import CNN, LANGUAGE_MODEL, RANKS, TINY, Workload
from examples import cnn, language_model


def epoch(
    dataset: TensorDataset, batch_size: int, number: int, *, shuffle: bool
) -> Iterator[list[Tensor]]:
    """This rank's part of each batch."""
    rank, ranks = (dist.get_rank(), RANKS) if dist.is_initialized() else (0, 1)
    size, generator = len(dataset), torch.Generator().manual_seed(number)
    order = torch.randperm(size, generator=generator) if shuffle else torch.arange(size)
    for batch in order.split(batch_size):
        indices = batch.tensor_split(ranks)[rank]
        yield [tensor.index_select(0, indices) for tensor in dataset.tensors]


def classify(
    model: nn.Module, dataset: TensorDataset, batch_size: int, *, pixels: bool
) -> Iterator[float]:
    """Yields each step's loss."""
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, eps=1e-4, fused=True)
    for number in itertools.count():
        for inputs, labels in epoch(dataset, batch_size, number, shuffle=True):
            loss = F.cross_entropy(model(inputs / 255 if pixels else inputs), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()


def predict_bytes(model: nn.Module, batch_size: int) -> Iterator[float]:
    dataset = language_model.load(language_model.DATA, batch_size)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, eps=1e-4, fused=True)
    for number in itertools.count():
        state = None
        for tokens, targets in epoch(dataset, batch_size, number, shuffle=False):
            logits, state = model(tokens, state)
            loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()


def step_ms(steps: Iterator[float], workload: Workload) -> float:
    list(itertools.islice(steps, workload.warm_up_steps))
    start = time.perf_counter()
    list(itertools.islice(steps, workload.steps))
    return 1000 * (time.perf_counter() - start) / workload.steps


def parallel(model: nn.Module) -> nn.Module:
    return DistributedDataParallel(model, gradient_as_bucket_view=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rank", type=int)
    parser.add_argument("store")
    options = parser.parse_args()

    # A file, because PyTorch's TCP store listens on every interface.
    dist.init_process_group("gloo", f"file://{options.store}", rank=options.rank, world_size=RANKS)
    images = cnn.load(cnn.DATA, "train")
    steps = classify(parallel(cnn.make_model()), images, CNN.batch_size, pixels=True)
    times = {CNN.name: step_ms(steps, CNN)}
    steps = predict_bytes(parallel(language_model.LanguageModel()), LANGUAGE_MODEL.batch_size)
    times[LANGUAGE_MODEL.name] = step_ms(steps, LANGUAGE_MODEL)
    dist.barrier()
    dist.destroy_process_group()

    if options.rank == 0:
        steps = classify(tiny.make_model(), tiny.load(), TINY.batch_size, pixels=False)
        times[TINY.name] = step_ms(steps, TINY)
        print(json.dumps(times))


if __name__ == "__main__":
    main()
