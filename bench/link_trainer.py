"""The timed layers in a Paceline job, with the loop in either form."""

import argparse

import torch
from torch.utils.data import TensorDataset

import paceline
from bench.peers.link_layout import MODEL_MIB
from bench.peers.timed_layers import WIDTH, make_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=["steps", "batches"])
    parser.add_argument("--backward-seconds", type=float, required=True, help="of a micro-batch")
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    options = parser.parse_args()

    model = make_model(MODEL_MIB, options.backward_seconds)
    data = TensorDataset(torch.randn(options.batch_size, WIDTH))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    job = paceline.distribute(model, optimizer)
    if options.form == "batches":
        for (inputs,) in job.batches(data, options.batch_size, steps=options.steps):
            model(inputs).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        return
    for step in job.steps(data, options.batch_size, steps=options.steps):
        for (inputs,) in step:
            model(inputs).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
