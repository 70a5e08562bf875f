"""The CNN and the language model, with two loops or with one."""

import argparse
import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

import paceline
from examples import cnn, language_model
from paceline._torch.habits import Habits
from paceline._torch.write_watch import WriteWatch

WARM_STEPS = 20


class Stopwatch:
    """Adds up the time that the watches take, without that of the script between their calls."""

    def __init__(self) -> None:
        self.seconds = 0.0
        for name in ("begin_body", "end_body", "check_merged"):
            setattr(Habits, name, self._timed(getattr(Habits, name)))
        for kind, name in ((Habits, "_backward"), (WriteWatch, "watching")):
            setattr(kind, name, self._timed_at_both_ends(getattr(kind, name)))

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            before, began = self.seconds, time.perf_counter()
            result = function(*arguments)
            self.seconds = before + time.perf_counter() - began
            return result

        return timed

    def _timed_at_both_ends(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @contextlib.contextmanager
        def timed(*arguments: Any) -> Iterator[None]:
            stack = contextlib.ExitStack()
            self._timed(lambda: stack.enter_context(function(*arguments)))()
            yield
            self._timed(stack.close)()

        return timed


def cnn_loss(job: paceline.Job, model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
    return F.cross_entropy(model(batch[0] / 255), batch[1])


def text_loss(job: paceline.Job, model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
    state = job.carry["state"] if job.carry.get("epoch") == job.epoch else None
    logits, state = model(batch[0], state)
    job.carry.update(state=state, epoch=job.epoch)
    return F.cross_entropy(logits.flatten(0, 1), batch[1].flatten())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("model", choices=["cnn", "language-model"])
    parser.add_argument("form", choices=["steps", "batches", "timed"])
    parser.add_argument("--steps", type=int, required=True)
    options = parser.parse_args()

    is_cnn, has_one_loop = options.model == "cnn", options.form == "batches"
    size = 128 if is_cnn else 64
    data = cnn.load(cnn.DATA, "train") if is_cnn else language_model.load(language_model.DATA, size)
    model = cnn.make_model() if is_cnn else language_model.LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    job = paceline.distribute(model, optimizer, clip_grad_norm=1 if has_one_loop else None)
    loss_of = functools.partial(cnn_loss if is_cnn else text_loss, job, model)

    def learn(batch: list[torch.Tensor]) -> None:
        (loss := loss_of(batch)).backward()
        job.log(loss=loss)

    if has_one_loop:
        for batch in job.batches(data, size, steps=options.steps, shuffle=is_cnn):
            learn(batch)
            optimizer.step()
            optimizer.zero_grad()
        return

    stopwatch, began = Stopwatch() if options.form == "timed" else None, 0.0
    for step in job.steps(data, size, steps=options.steps, shuffle=is_cnn):
        for batch in step:
            learn(batch)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        if stopwatch and step.number == WARM_STEPS:
            stopwatch.seconds, began = 0, time.perf_counter()
        if stopwatch and step.number == options.steps:
            job.log(watching=stopwatch.seconds / (time.perf_counter() - began))


if __name__ == "__main__":
    main()
