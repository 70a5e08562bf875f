"""Pretrained models: what LoRA stores, and a whole fine-tune in bfloat16 that is being killed."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.measure import Effort, flags_for, frameworks_python, python_command, scratch
from bench.report import Figure, Target
from e2e.harness.copies import kill_and_recover
from e2e.harness.run import Run

MB = 10**6
STEPS_A_KILL = 8
LOSS_TOLERANCE = 0.02


def command(folder: Path, *arguments: object) -> list[str]:
    program = python_command("bench.pretrained", *arguments, python=frameworks_python())
    return ["env", f"ADAPTER={folder / 'adapter'}", *program]


def printed_by(folder: Path, *arguments: object) -> Any:
    done = subprocess.run(command(folder, *arguments), stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


@contextlib.contextmanager
def started(out: Path, kind: str, steps: int, workers: int, **fields: int) -> Iterator[Run]:
    flags = flags_for(workers, fields)
    with Run(None, out, *flags, "--", *command(out.parent, kind, f"--steps={steps}")) as run:
        run.patience, run.poll_interval = 900, 0.2
        yield run


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def lora(_: Effort) -> Iterator[Figure]:
    fields = {"microBatches": 3, "checkpoint.everySteps": 5}
    with scratch() as folder, started(folder / "out", "lora", 20, 2, **fields) as run:
        run.finish()
        out = run.out
        largest = max(size_of(out.checkpoint(step)) for step in out.checkpoints() if step > 0)
        whole, model = size_of(out.path), out.model.stat().st_size
        matches = printed_by(folder, "adapter", f"--exported={out.model}")
    name = "LoRA on distilgpt2"
    small = Target("under 5 MB", largest < 5 * MB)
    yield Figure(f"{name}: a checkpoint after the first", f"{largest / MB:.2f} MB", target=small)
    yield Figure(
        f"{name}: the job's folder",
        f"{whole / MB:.0f} MB",
        f"its model: {model / MB:.0f} MB",
        f"{whole / model:.2f}",
        Target("under 1.8", whole < 1.8 * model),
    )
    yield Figure(f"{name}: peft loads the job's adapter", str(matches), target=Target("", matches))


def bfloat16(effort: Effort) -> Iterator[Figure]:
    steps = STEPS_A_KILL * effort.kills
    fields = {"microBatches": 3, "checkpoint.everySteps": steps // 2, "checkpoint.keep": 1}
    with scratch() as folder:
        with started(folder / "killed", "whole", steps, 3, stateCopies=2, **fields) as run:
            run.wait_for_step(2)
            for kill in range(effort.kills):
                kill_and_recover(run, f"worker-{kill % 3}")
            digest, rollbacks = run.finish(), run.out.result()["rollbacks"]
            losses = [line["loss"] for line in run.out.ledger()]
        with started(folder / "calm", "whole", steps, 1, **fields) as calm:
            is_same = calm.finish() == digest
        plain = printed_by(folder, "plain", f"--steps={steps}")
    name = f"SmolLM2-135M in bfloat16, 3 workers, 2 copies, {effort.kills} kills"
    yield Figure(f"{name}: rollbacks", str(rollbacks), target=Target("none", rollbacks == 0))
    yield Figure(f"{name}: the bits of 1 calm worker", str(is_same), target=Target("", is_same))
    worst = max(abs(ours / theirs - 1) for ours, theirs in zip(losses, plain, strict=True))
    yield Figure(
        f"{name}: the loss of steps 1 and {steps}, and the worst difference",
        f"{losses[0]:.3f}, {losses[-1]:.3f}",
        f"plain master weights: {plain[0]:.3f}, {plain[-1]:.3f}",
        f"{worst:.2%}",
        Target(f"within {LOSS_TOLERANCE:.0%}", worst <= LOSS_TOLERANCE),
    )
