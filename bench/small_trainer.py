"""The model and the timed wait of the peers that are killed, as a PyTorch job."""

import argparse
import time

import torch
from torch.utils.data import TensorDataset

import paceline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compute-ms", type=float, required=True, help="of a micro-batch")
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    options = parser.parse_args()

    torch.manual_seed(0)
    model, data = torch.nn.Linear(100, 100), TensorDataset(torch.randn(1024, 100))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    job = paceline.distribute(model, optimizer)
    for (inputs,) in job.batches(data, options.batch_size, steps=options.steps):
        time.sleep(options.compute_ms / 1000)
        model(inputs).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
