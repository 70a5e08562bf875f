"""Trainers that a test moves one step at a time."""

import json
import os
import signal
import time
from pathlib import Path

from safetensors.numpy import load_file

from e2e.harness.program import paceline


def obey(trainer, initial, shapes, groups):
    """Shows the weights of each task, and waits to be told its gradient."""
    shown = Path(f"shown-{trainer.index}")
    shown.mkdir(exist_ok=True)
    own = {name: [x + 100 * trainer.index for x in values] for name, values in initial.items()}
    for task in trainer.train(own, steps=1000, shapes=shapes, groups=groups):
        turn = len(list(shown.iterdir()))
        draft = Path(f"draft-{trainer.index}")
        draft.write_text(json.dumps(task.weights))
        draft.rename(shown / str(turn))
        order = Path(f"order-{trainer.index}-{turn}")
        while not order.is_symlink():
            time.sleep(0.002)
        if str(order.readlink()) == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        gradient = float(str(order.readlink()))
        task.gradient = {name: [gradient] * len(values) for name, values in initial.items()}


class Puppets:
    """A job whose trainers take a step only when they are told to. Trainer 0 initializes it."""

    def __init__(self, job, folder, period):
        self.job, self._folder, self._period = job, folder, period
        self._turns, self._unpushed, self._pushed = {}, {}, 0
        for name in job.names:
            if not name.startswith("worker") or name == "worker-0":
                job.start(name)
        job.wait_for(job.out.checkpoints, "the initial weights")

    def join(self, trainer):
        self.job.start(f"worker-{trainer}")
        return self.local(trainer)

    def local(self, trainer):
        """The weights of its task in hand."""
        file = self._folder / f"shown-{trainer}/{self._turns.get(trainer, 0)}"
        return json.loads(self.job.wait_for(file.read_text, f"a task of trainer {trainer}"))

    def step(self, trainer, gradient=-1):
        """Returns the weights of its next task, which comes once its push has been judged."""
        self.local(trainer)
        turn = self._turns.get(trainer, 0)
        (self._folder / f"order-{trainer}-{turn}").symlink_to(str(gradient))
        self._turns[trainer] = turn + 1
        self._unpushed[trainer] = 0 if gradient == "die" else self._unpushed.get(trainer, 0) + 1
        if self._unpushed[trainer] == self._period:
            self._pushed += self._unpushed.pop(trainer)
        return self.local(trainer)

    def restart(self, trainer):
        return self.step(trainer, "die")

    def export(self):
        """The servers' weights after all pushes so far, of which none may have come too late."""
        self.job.wait_for_step(self._pushed)
        answer = self.job["coordinator-0"].request("POST", "/v1/checkpoint")
        assert answer.status == 202, answer
        step = answer.json()["step"]
        self.job.wait_for(lambda: self.job.out.checkpoints()[-1] >= step, "the checkpoint")
        paceline("export", self.job.out.path, "-o", self._folder / "exported")
        return load_file(self._folder / "exported")

    def centre(self):
        return {name: values.ravel().tolist() for name, values in self.export().items()}
