"""A stream of 64 files: how much of it a job reads, and how soon a job resumes in it.

As a program, it is the trainer. Its reader notes the bytes of each line that it takes from a file.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench.measure import Effort, flags_for, python_command, scratch
from bench.report import Figure, Target, spread
from e2e.harness.run import Run

FILES, LINES, NUMBERS, BATCH_SIZE = 64, 4096, 64, 256
STEPS = FILES * LINES // BATCH_SIZE
WORKERS = 4


def write_files(folder: Path) -> int:
    """Returns their bytes."""
    for number in range(FILES):
        lines = (json.dumps([(number + n + i) % 97 for i in range(NUMBERS)]) for n in range(LINES))
        (folder / f"{number:02}.jsonl").write_text("\n".join(lines) + "\n")
    return sum(path.stat().st_size for path in folder.glob("*.jsonl"))


def train(folder: Path) -> None:
    import torch

    import paceline

    tally = os.open(folder / "read", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def read(path: Path) -> Iterator[torch.Tensor]:
        with path.open("rb") as lines:
            for line in lines:
                os.write(tally, b"%d\n" % len(line))
                yield torch.tensor(json.loads(line)) / 97

    dataset = paceline.Shards(sorted(folder.glob("*.jsonl")), read)
    model = torch.nn.Linear(NUMBERS, NUMBERS)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    job = paceline.distribute(model, optimizer)
    for step in job.steps(dataset, BATCH_SIZE, shuffle=True):
        for batch in step:
            torch.nn.functional.mse_loss(model(batch), batch).backward()
        optimizer.step()
        optimizer.zero_grad()


def started(folder: Path, out: str, workers: int) -> Run:
    flags = flags_for(workers, {"microBatches": WORKERS})
    run = Run(None, folder / out, *flags, "--", *python_command("bench.streams", folder))
    run.patience, run.poll_interval = 300, 0.05
    return run


def seconds_to_resume(folder: Path, out: str) -> list[float]:
    """At a tenth and at nine tenths: from the command until 64 more steps, which need new reads."""
    seconds = []
    for share in (0.1, 0.9):
        with started(folder, out, 2) as run:
            run.wait_for_step(int(share * STEPS) - 16)
            run.interrupt()
            stopped = run.out.step()
        began = time.time()
        with started(folder, out, 2) as run:
            run.wait_for_step(stopped + 64)
            seconds.append(run.out.ledger()[stopped + 63]["time"] - began)
            run.interrupt() if share < 0.5 else run.finish()
    return seconds


def measure(effort: Effort) -> Iterator[Figure]:
    with scratch() as folder:
        size = write_files(folder)
        with started(folder, "calm", WORKERS) as run:
            run.finish()
        share = sum(map(int, (folder / "read").read_text().split())) / size
        rounds = [seconds_to_resume(folder, f"stopped-{n}") for n in range(effort.rounds)]
    name = f"A stream of {FILES} files and {size / 10**6:.0f} MB"
    once = Target("under 1.2", share < 1.2)
    yield Figure(f"{name}: read by {WORKERS} workers", f"{share:.2f} times", target=once)
    early, late = zip(*rounds, strict=True)
    ratio = statistics.median(late) / statistics.median(early)
    yield Figure(
        f"{name}: resuming at 90%",
        spread(late, "s"),
        f"at 10%: {spread(early, 's')}",
        f"{ratio:.2f}",
        Target("under 2", ratio < 2),
    )


if __name__ == "__main__":
    train(Path(sys.argv[1]))
