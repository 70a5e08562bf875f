"""Programs of two trainers that run free, and leave marks of what each has seen."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np

from e2e.harness.waiting import wait_for
from e2e.python import calls
from paceline import arrays

BUFFERS = ("first", "second")
SAMPLES, EPOCHS = 5, 20


def note(buffers):
    """Notes which buffers have lost this trainer's mark, and returns the marks to put there."""
    mark, seen = float(os.getpid()), Path(f"seen-{os.getpid()}")
    if seen.exists():
        for name, value in buffers.items():
            if float(value) != mark:
                Path(f"shared-{name}").touch()
    else:
        seen.touch()
        calls.meet(2, "body")
    time.sleep(0.01)  # So that they take turns.
    return dict.fromkeys(buffers, mark)


def found_shared(folder):
    return {path.name.removeprefix("shared-") for path in folder.glob("shared-*")}


def with_arrays():
    buffers = dict.fromkeys(BUFFERS, np.float32(0))
    job = arrays.distribute(
        {"w": np.float32(0)}, arrays.SGD(), buffers=buffers, shared_buffers=["second"]
    )
    calls.meet(2)
    for bodies, _ in enumerate(job.batches(60)):
        assert job.carry.get("bodies", 0) == bodies
        job.carry["bodies"] = bodies + 1
        job.push({"w": np.float32(1)}, note(job.buffers))


def die_with_a_batch():
    """It is held until the other trainer is over an epoch further on."""
    job = arrays.distribute({"counts": np.zeros(SAMPLES, np.float32)}, arrays.SGD(lr=1))
    lost = Path("lost")
    if Path("further").exists():  # A new trainer's count would begin at the lost batch.
        wait_for(Path("again").exists, "the survivor")
    for indices in job.batches(SAMPLES, epochs=EPOCHS, shuffle=True):
        body = {"step": job.step, "epoch": job.epoch, "seed": job.seed, "samples": indices.tolist()}
        if job.step >= 3 and calls.is_first("victim"):
            calls.publish("lost", json.dumps(body))
            wait_for(Path("further").exists, "the other trainer")
            os.kill(os.getpid(), signal.SIGKILL)
        if lost.exists():
            victims = json.loads(lost.read_text())
            if job.seed == victims["seed"]:
                calls.publish("again", json.dumps(body))
            if job.step > victims["step"] + SAMPLES:
                Path("further").touch()
        job.push({"counts": -np.bincount(indices, minlength=SAMPLES)})
