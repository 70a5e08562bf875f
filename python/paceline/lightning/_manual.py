"""Manual optimization, in which one `training_step` has both loops' work in it.

Every trainer runs it once, on the step's first micro-batch. That run, the *lead*, is the outer
body: its clipping, stepping and clamping are real. Each of its calls of backward() is a pass, which
leaves the whole batch's gradient.

A micro-batch of that pass is a *replay*: `training_step` runs again from its start, on copies of
the weights as they were then. Only the same call of backward() is real, and an optimizer's step
only copies in what the lead's has made.
"""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch.trainer import call
from torch import nn
from torch.nn import utils
from torch.optim import Optimizer

from paceline._core import randomness
from paceline._core.accumulated import Piece
from paceline._core.errors import UsageError
from paceline._hosting.attributes import Snapshot
from paceline._hosting.host import Host, Restore
from paceline._hosting.patches import replaced
from paceline._torch.aside import BufferCopy
from paceline._torch.clipping import diverted
from paceline.lightning._effects import Effects, Recorder
from paceline.lightning._hooks import on_device
from paceline.lightning._loggers import silenced

Values = dict[torch.Tensor, torch.Tensor]
Backward = Callable[..., None]

# Frozen weights of up to so many times the trained ones' bytes may be a teacher or an average,
# which training_step may update. Larger ones are a base, and are not copied.
_MOST_FROZEN = 2


@dataclasses.dataclass
class _Lead:
    batch_index: int
    seed: int
    weights: Values  # At its start.
    rewind: Restore  # To its start, for all but the weights.
    stepped: list[Values] = dataclasses.field(default_factory=list)
    passes: int = 0
    # After the last pass: its effects, the buffers that it has left, and the lead's own.
    effects: list[Effects] = dataclasses.field(default_factory=list)
    buffers: list[tuple[torch.Tensor, torch.Tensor]] = dataclasses.field(default_factory=list)


class Manual:
    def __init__(self, trainer: pl.Trainer, host: Host, recorder: Recorder) -> None:
        self._trainer, self._host, self._recorder = trainer, host, recorder
        self._module, self._loop = trainer.lightning_module, trainer.fit_loop.epoch_loop
        self._modules = list(self._module.modules())
        self._parameters = list(self._module.parameters())

    def run(self, batch_index: int, place: int) -> Any:
        batch, real = (
            on_device(self._trainer, self._host.load_first_piece()),
            torch.autograd.backward,
        )
        weights: Values = {each: each.detach().clone() for each in self._changeable()}
        lead = _Lead(batch_index, int(torch.randint(2**62, ())), weights, self._bookmark())

        def backward(*_: Any, **__: Any) -> None:
            with replaced(torch.autograd, backward=real):
                self._run_pass(lead, real)

        with contextlib.ExitStack() as stack:
            own = stack.enter_context(self._recorder.recording(batch, self._host.batch_sizes[0]))
            stack.enter_context(replaced(torch.autograd, backward=backward))
            for optimizer in self._trainer.optimizers:
                stack.enter_context(replaced(optimizer, step=self._noting(lead, optimizer)))
            randomness.seed_all(randomness.derived(lead.seed, 0))
            output = self._loop.manual_optimization.run(
                self._loop._build_kwargs({}, batch, batch_index)
            )
        self._recorder.apply(lead.effects or [own])
        for now, (merged, then) in zip(self._module.buffers(), lead.buffers, strict=False):
            if torch.equal(now, then):  # Otherwise it follows from the last step's weights.
                now.data.copy_(merged)
        return output

    def _noting(self, lead: _Lead, optimizer: Optimizer) -> Callable[..., Any]:
        real = optimizer.step

        def step(*arguments: Any, **named: Any) -> Any:
            passes, result = lead.passes, real(*arguments, **named)
            if lead.passes > passes + 1:
                raise UsageError(
                    f"{type(optimizer).__name__} has called backward() several times in one step, "
                    "which needs automatic optimization"
                )
            own = (p for group in optimizer.param_groups for p in group["params"])
            lead.stepped.append({p: p.detach().clone() for p in own if p in lead.weights})
            if not lead.passes and any(p.grad is not None for p in lead.stepped[-1]):
                raise UsageError(
                    "training_step has stepped an optimizer before any backward(), so no trainer "
                    "has the whole batch's gradient. Make it with self.manual_backward()"
                )
            return result

        return step

    def _run_pass(self, lead: _Lead, real: Backward) -> None:
        resume, state = self._bookmark(), torch.get_rng_state()
        own = [each.detach().clone() for each in self._module.buffers()]
        lead.effects = self._host.run_pass(lambda b, piece: self._replay(lead, real, b, piece))
        merged = [each.detach().clone() for each in self._module.buffers()]
        lead.buffers, lead.passes = list(zip(merged, own, strict=True)), lead.passes + 1
        resume()
        torch.set_rng_state(state)

    def _replay(self, lead: _Lead, real: Backward, batch: Any, piece: Piece) -> Effects:
        trainer, job = self._trainer, self._host.job
        assert job
        replay, batch = _Replay(lead, real, self._parameters), on_device(trainer, batch)
        arguments = self._loop._build_kwargs({}, batch, lead.batch_index).values()
        after, flags = Snapshot(self._module), [p.requires_grad for p in self._parameters]
        lead.rewind()
        with (
            _without_updates(trainer),
            replay.running(trainer),
            self._recorder.recording(batch, piece.size) as effects,
        ):
            randomness.seed_all(self._host.seed_of_piece(lead.seed))
            call._call_strategy_hook(trainer, "training_step", *arguments)
        after.restore()
        for parameter, flag in zip(self._parameters, flags, strict=True):
            parameter.requires_grad_(flag)
        if replay.loss is None:
            job.weight(0)
        else:
            job.log(loss=replay.loss)
        effects.loss, effects.weight = replay.loss, self._host.weight_so_far()
        return effects

    def _changeable(self) -> list[nn.Parameter]:
        groups = (group for each in self._trainer.optimizers for group in each.param_groups)
        trained = {p for group in groups for p in group["params"] if p.requires_grad}
        plain = [each for each in self._parameters if type(each) is nn.Parameter]
        has_base = sum(p.nbytes for p in plain if p not in trained) > _MOST_FROZEN * sum(
            p.nbytes for p in trained
        )
        return [each for each in plain if each in trained or not has_base]

    def _bookmark(self) -> Restore:
        """Of all that training_step may change, but for weights and gradients."""
        progress = self._loop.manual_optimization.optim_step_progress
        groups = [group for each in self._trainer.optimizers for group in each.param_groups]
        attributes, buffers = Snapshot(self._module), BufferCopy([self._module])
        steps, settings = progress.state_dict(), list(map(copy.copy, groups))
        flags = [each.requires_grad for each in self._parameters]
        modes = [each.training for each in self._modules]

        def restore() -> None:
            attributes.restore()
            buffers.restore()
            progress.load_state_dict(steps)
            for group, then in zip(groups, settings, strict=True):
                group.update(then)
            for parameter, flag in zip(self._parameters, flags, strict=True):
                parameter.requires_grad_(flag)
            for module, mode in zip(self._modules, modes, strict=True):
                vars(module)["training"] = mode
            torch.clear_autocast_cache()

        return restore


class _Replay:
    def __init__(self, lead: _Lead, real: Backward, parameters: list[nn.Parameter]) -> None:
        self._lead, self._real, self._parameters = lead, real, parameters
        self._backwards = self._steps = 0
        # What the job has put in `.grad`, and after the real backward() what that has left there.
        self._gradients = [each.grad for each in parameters]
        self._scaler: Any = None
        self.loss: torch.Tensor | None = None

    @contextlib.contextmanager
    def running(self, trainer: pl.Trainer) -> Iterator[None]:
        self._scaler = getattr(trainer.precision_plugin, "scaler", None)
        real_weights = {each: each.data for each in self._lead.weights}
        self._assign(self._lead.weights)
        self._set_gradients([None] * len(self._parameters))
        with contextlib.ExitStack() as stack:
            stack.enter_context(replaced(torch.autograd, backward=self._backward))
            stack.enter_context(
                replaced(
                    trainer.strategy,
                    backward=self._scaled_backward,
                    optimizer_step=lambda _, closure, **__: self._step(closure),
                )
            )
            for optimizer in trainer.optimizers:
                stack.enter_context(replaced(optimizer, step=self._step))
            yield
        for parameter, data in real_weights.items():
            parameter.data = data
        self._set_gradients(self._gradients)

    def _scaled_backward(self, loss: torch.Tensor, _: object, *rest: Any, **named: Any) -> None:
        is_real = self._backwards == self._lead.passes
        (self._scaler.scale(loss) if self._scaler else loss).backward(*rest, **named)
        if is_real:
            self.loss = loss.detach().mean()

    def _backward(self, tensors: Any, *rest: Any, **named: Any) -> None:
        if self._backwards == self._lead.passes:
            self._set_gradients(self._gradients)
            with replaced(torch.autograd, backward=self._real):
                self._real(tensors, *rest, **named)
            self._gradients = [each.grad for each in self._parameters]
            self.loss = (tensors if torch.is_tensor(tensors) else tensors[0]).detach().mean()
        self._backwards += 1
        # The script may read or change them.
        self._set_gradients(
            [torch.zeros_like(each) if each.requires_grad else None for each in self._parameters]
        )

    def _step(self, closure: Callable[[], Any] | None = None, **_: Any) -> Any:
        result = closure() if closure else None
        if self._steps < len(self._lead.stepped):
            self._assign(self._lead.stepped[self._steps])
        self._steps += 1
        return result

    def _assign(self, values: Values) -> None:
        for parameter, value in values.items():
            parameter.data = value.clone()
        torch.clear_autocast_cache()

    def _set_gradients(self, gradients: list[torch.Tensor | None]) -> None:
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient


@contextlib.contextmanager
def _without_updates(trainer: pl.Trainer) -> Iterator[None]:
    """What only the lead is to do does nothing."""

    def nothing(*_: Any, **__: Any) -> torch.Tensor:
        return torch.zeros(())

    with contextlib.ExitStack() as stack:
        stack.enter_context(silenced())
        for clip in (utils.clip_grad_norm_, utils.clip_grads_with_norm_, utils.clip_grad_value_):
            stack.enter_context(diverted(clip, nothing))
        for config in trainer.lr_scheduler_configs:
            stack.enter_context(replaced(config.scheduler, step=nothing))
        yield
