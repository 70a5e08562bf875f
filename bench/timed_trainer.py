"""Finds how much of the time a job leaves the stand-in device's queue empty.

Timed kernels stand in for the passes of a model whose own arithmetic is next to nothing.
"""

import json
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

import paceline
from e2e.gpu import places, queueing

FORWARD_SECONDS, BACKWARD_SECONDS = 0.018, 0.036
WARM_UP, STEPS = 30, 200


def main(form: str, result: str) -> None:
    device = places.settle("stand-in")
    model = nn.Linear(8, 3).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)
    x, y = torch.randn(4, 8).to(device), torch.randint(3, (4,)).to(device)
    job = paceline.distribute(model, optimizer)
    marks: dict[int, tuple[float, float]] = {}

    def body() -> None:
        queueing.keep_busy("stand-in", FORWARD_SECONDS)
        (loss := F.cross_entropy(model(x), y)).backward()
        queueing.keep_busy("stand-in", BACKWARD_SECONDS)
        job.log(loss=loss)
        marks.setdefault(job.step, (time.monotonic(), queueing.idle_seconds()))

    if form == "batches":
        for _ in job.batches(range(8), 8, steps=WARM_UP + STEPS + 2):
            body()
            optimizer.step()
    else:
        for step in job.steps(range(8), 8, steps=WARM_UP + STEPS + 2):
            for _ in step:
                body()
            optimizer.step()
            optimizer.zero_grad()
    if job.is_chief:
        timed = [step for step in marks if WARM_UP <= step <= WARM_UP + STEPS]
        (began, idle_then), (ended, idle) = marks[timed[0]], marks[timed[-1]]
        spans = {"step": ended - began, "idle": idle - idle_then}
        ms = {name: 1000 * span / (timed[-1] - timed[0]) for name, span in spans.items()}
        Path(result).write_text(json.dumps(ms))


if __name__ == "__main__":
    main(*sys.argv[1:])
