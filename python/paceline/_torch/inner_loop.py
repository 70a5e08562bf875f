"""The inner loop of a script that loops over `job.steps`.

It computes a replica's micro-batches, piece by piece, and gives the script each pass's mean. Which
pass comes next, and where the script stands between two, is up to two_loops.py.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, SupportsFloat

import torch

from paceline._core import cuda, randomness
from paceline._core.errors import UsageError
from paceline._core.loop import Loop, MicroBatch
from paceline._core.program import Load, as_float
from paceline._core.trainer import LoneReplicaTrainer, Outcome, Task, pieces_of
from paceline._torch.accumulation import Accumulation
from paceline._torch.aside import BufferCopy, keeping_modes
from paceline._torch.backward import before_backward
from paceline._torch.clipping import watch_clipping
from paceline._torch.gradients import Gradients
from paceline._torch.habits import Habits
from paceline._torch.inventory import Entry, refuse_training
from paceline._torch.lone_replica import LoneReplica
from paceline._torch.optimizers import Closure, JobOptimizer
from paceline._torch.parts import Parts
from paceline._torch.program import TorchProgram
from paceline._torch.replica import Replica
from paceline._torch.script_state import ScriptState
from paceline._torch.sparsity import sparse_rows
from paceline._torch.stepping import Stepper
from paceline._torch.steps import Step
from paceline._torch.tables import Table
from paceline._torch.tally import Tally
from paceline._torch.write_watch import WriteWatch

_MOST_GATHERED_BYTES = 16 << 20
_COLLECTED = "what job.collect() is given"

# What each piece has logged, and its weight.
_Unread = list[tuple[dict[str, SupportsFloat], float]]


class InnerLoop(TorchProgram):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts, parts.launched or LoneReplicaTrainer())
        self._replica: Replica | LoneReplica
        self._in_pass = False
        self._is_one_loop = False  # The script has a loop over job.batches().

        # Of the micro-batch that is being computed.
        self._tally = Tally()
        self._logged: dict[str, SupportsFloat] = {}  # By the present piece.
        self._unread: _Unread = []
        self._taken: dict[torch.Tensor, torch.Tensor] = {}
        self._has_own_weight = False

    @property
    def piece(self) -> MicroBatch:
        """The one that the inner loop has yielded last."""
        return self._micro_batch

    def on_step(self, optimizer: JobOptimizer, closure: Callable[[], Any] | None) -> Any:
        if self._abandoned:
            raise UsageError(self._abandoned)
        if not self._declared:
            raise UsageError("optimizer.step() belongs in a loop over job.steps()")
        if not self._in_pass:
            return self._stepper.step(optimizer, closure)
        if not self._is_one_loop:
            raise UsageError(
                "optimizer.step() is in the inner loop, which computes one micro-batch. Move it "
                "after that loop, with zero_grad() and any clipping:\n"
                "    for step in job.steps(...):\n"
                "        for batch in step:\n"
                "            loss.backward()\n"
                "        optimizer.step()"
            )
        with torch.enable_grad():
            loss = closure() if closure else None
        self._habits.check_gradients()
        if self._weigher:
            self._weigher.on_step()
        self._stepper.note(optimizer, self._tally.stepped, self._taken)
        if closure and optimizer.is_own:
            self._tally.losses[self._optimizers.index(optimizer)] = Closure.of(loss).loss
        return loss

    def log(self, **numbers: SupportsFloat) -> None:
        if self._task:
            self._logged |= {
                name: cuda.Reading(number) if isinstance(number, torch.Tensor) else as_float(number)
                for name, number in numbers.items()
            }
        else:
            super().log(**numbers)

    def weight(self, weight: SupportsFloat) -> None:
        super().weight(weight)
        self._has_own_weight = True

    def collect(self, parts: dict[str, Any]) -> None:
        self._body("collect()")
        for name, part in parts.items():
            self._tally.collected.setdefault(name, []).append(self._copy_of(part))

    def weight_so_far(self) -> float:
        return self._share_of(self._weigher.so_far() if self._weigher else None, self._weight)

    def _copy_of(self, part: Any) -> Any:
        """A later body may write to it before it is packed. Packing a tensor waits for its GPU."""
        if isinstance(part, torch.Tensor):
            return part.detach().clone()
        if isinstance(part, list) and all(isinstance(item, torch.Tensor) for item in part):
            return list(map(self._copy_of, part))
        return self._unpack(self._pack(part, _COLLECTED))

    def _watch_loop(self, stack: contextlib.ExitStack, loop: Loop, pieces: int) -> None:
        parts = loop.micro_batches * pieces
        clipping = self._parts.clipping if self._is_one_loop else None
        trained = self._replica.parameters
        self._stepper.begin_loop(self._state.unkept.look().values())
        self._writes.begin_loop()
        stack.enter_context(before_backward(self._gradients.before_backward))
        stack.enter_context(self._habits.watching(is_split=parts > 1))
        stack.enter_context(watch_clipping(clipping, trained, parts, lambda: self._in_pass))
        stack.enter_context(self._gradients.serving_norms())
        if pieces > 1:
            stack.enter_context(self._accumulation.watching())
        # Last, so that it sees the gradients between two passes as the script does.
        stack.enter_context(self._weighing(parts > 1))

    def _compute_micro_batch(
        self, step: Step, task: Task, load: Load[Any], pieces: int
    ) -> Generator[Any, None, Outcome]:
        loop, self._tally, self._taken = self._loops[-1], Tally(), {}
        whole = loop.micro_batch(step.number, task.micro_batch)
        outcome = Outcome(data=task.data, samples=loop.step_samples(step.number))
        self._replica.begin_micro_batch(task, self.weight_so_far if pieces == 1 else None)
        gradients: dict[torch.Tensor, torch.Tensor] = {}
        if pieces > 1:
            self._accumulation.begin(functools.partial(self._replica.room_for, task))
        with self._writes.watching() if whole.samples else contextlib.nullcontext():
            loaded: Any = load(task, whole) if whole.samples else None
            self._trainer.loaded()
            if self._witness:
                # The job cannot tell which pass is the last of a loop.
                is_checked = task.checked or loop.is_last(step.number)
                self._witness.begin(whole.samples, loaded, is_checked=is_checked)
            for number, piece in enumerate(cut := whole.cut(pieces)):
                if 0 < number == len(cut) - 1 and isinstance(self._replica, Replica):
                    foreseen = self._accumulation.foresee(self._tally.weight)
                    self._replica.begin_last_piece(task, *foreseen)
                batch = loaded[number] if pieces > 1 else loaded
                # A later pass has the same samples, and other noise.
                seed = randomness.derived(piece.seed, step._passes) if step._passes else piece.seed
                self._micro_batch = piece._replace(seed=seed)
                self._begin_piece(task._replace(data=outcome.data), batch, outcome.samples)
                yield batch
                outcome.data, weight, gradients = self._end_piece(task)
                if pieces > 1:
                    self._accumulation.add(gradients, weight)
        outcome.evidence = self._witness.end() if self._witness else None
        tally = self._tally
        if pieces > 1:
            gradients = self._accumulation.take(tally.weight)
        outcome.weight, tally.cleared = tally.weight, self._gradients.cleared
        for place, parameter in self._sparse.items():
            if (gradient := gradients.get(parameter)) is not None and gradient.is_sparse:
                tally.rows[place] = [gradient._indices()[0]] if tally.weight > 0 else []
        self._replica.send(task, gradients, outcome)
        self._leave_body()
        unread, self._unread = self._unread, []

        def read_tally() -> None:
            self._read_logs(unread, tally)
            outcome.gathered = self._packed(tally, loop.micro_batches)

        outcome.deferred.append(read_tally)
        return outcome

    def _begin_piece(self, task: Task, batch: object, step_samples: int) -> None:
        torch.clear_autocast_cache()  # Autocast cannot tell that the weights have changed.
        self._enter_body(batch)
        self._gradients.begin_piece()
        self._habits.begin_body(task.step)
        self._begin_body(task, batch)
        self._has_own_weight = False
        if self._weigher:
            _, _, samples, _, pieces = self._micro_batch
            self._weigher.begin(len(samples), pieces[0].batch_size if pieces else step_samples)
        if self._launched and self._stepper.may_back_off():
            self._launched.rescaling()

    def _end_piece(self, task: Task) -> tuple[bytes, float, dict[torch.Tensor, torch.Tensor]]:
        """Returns what it carries, its weight and its gradients."""
        outcome = self._end_body(task)
        self._tally.weight += outcome.weight
        self._unread.append((self._logged, outcome.weight))
        self._logged = {}
        self._accumulation.remove_stand_ins()
        gradients = self._gradients.take()
        if self._is_one_loop:
            self._stepper.check_noted(self._tally.stepped, outcome.weight)
            gradients = self._taken
        return outcome.data, outcome.weight, gradients

    def _read_logs(self, unread: _Unread, tally: Tally) -> None:
        for numbers, weight in unread:
            tally.log({name: as_float(number) for name, number in numbers.items()}, weight)
        if self._launched:
            for name, mean in tally.means().items():
                self._launched.log(name, mean)

    def _may_run_ahead(self) -> bool:
        return self._in_pass and not self._tables and self._stepper.loss_scale() is None

    def _finish_body(self, task: Task, outcome: Outcome) -> None:
        counted = self._weigher.finish() if self._weigher else None
        outcome.weight = self._share_of(counted, outcome.weight)
        self._habits.end_body()
        for entry in self._untrainable:
            if entry.tensor.grad is not None:
                refuse_training(entry.info)

    def _share_of(self, counted: float | None, stated: float) -> float:
        """In a group of batches, a short one counts as much as any other."""
        weight, pieces = stated if counted is None else counted, self._micro_batch.pieces
        return weight / pieces[0].batch_size if pieces and not self._has_own_weight else weight

    def _packed(self, tally: Tally, micro_batches: int) -> bytes:
        packed = self._pack(vars(tally), _COLLECTED)
        if self._launched and len(packed) * micro_batches > _MOST_GATHERED_BYTES:
            raise UsageError(
                f"a micro-batch gives job.collect() {len(packed)} bytes, but the {micro_batches} "
                f"of a pass may give {_MOST_GATHERED_BYTES} in all"
            )
        return packed

    def _end_pass(self, step: Step, task: Task) -> None:
        tallies = (Tally(**self._unpack(piece)) for piece in pieces_of(task.data))
        tally = self._tally = Tally.of_pass(tallies)
        replica = self._replica
        norm = replica.norm() if isinstance(replica, LoneReplica) else task.grad_norm
        means = replica.receive(task, counts=tally.weight > 0 and math.isfinite(norm))
        for place, lists in tally.rows.items():
            if (mean := means.get(self._sparse[place])) is not None:
                ids = torch.cat(lists).unique().to(mean.device)
                means[self._sparse[place]] = sparse_rows(ids, mean[ids], mean.shape)
        self._gradients.end_pass(means, replica.state.begin_outer_body(task), tally.cleared, norm)
        self._stepper.begin_outer_body()
        self._habits.check_merged()
        step._add(tally)

    # The replica.

    def _connect(self, entries: list[Entry], device: torch.device) -> None:
        if self._launched:
            self._replica = Replica(self._launched, self._model, entries, self._optimizers, device)
            if ahead := self._replica.ahead:
                self._trainer, ahead.is_allowed = ahead, self._may_run_ahead
        else:
            self._replica = LoneReplica(self._model, entries, device)
        replica, names = self._replica, {id(entry.tensor): entry.info.name for entry in entries}
        trained = set(map(id, replica.parameters))
        self._untrainable = [
            e
            for e in entries
            if isinstance(e.tensor, torch.nn.Parameter) and id(e.tensor) not in trained
        ]
        # Dense tensors whose optimizers expect sparse gradients.
        self._sparse = dict(enumerate(e.tensor for e in entries if e.sparse and not e.table))
        self._gradients = Gradients(replica.parameters, names, replica.held)
        dense = [e.tensor for e in entries if id(e.tensor) in trained and not e.table]
        self._accumulation = Accumulation(dense, names, self.weight_so_far)
        self._state = ScriptState(self._parts, entries, replica.weights(), self._gradients, device)
        self._stepper = Stepper(self._parts, replica, self._gradients, device)
        self._writes = WriteWatch(self._state, replica.weights())
        self._habits = Habits(self._parts, entries, has_outer_body=True)
        for table in self._tables if self._launched else ():
            table.is_pending = self._gradients.is_pending

    def _initialize(self, task: Task) -> Outcome:
        assert isinstance(self._replica, Replica)
        return self._replica.initialize(task)

    def _follow(self, task: Task) -> None:
        for table in self._tables:
            table.follow()

    def _prefetch(self, lists: Sequence[tuple[Table, torch.Tensor]]) -> None:
        self._replica.prefetch(lists)

    def _finish_program(self) -> None:
        assert isinstance(self._replica, Replica)
        self._replica.finish_program()

    def _loss_scale(self) -> torch.Tensor | None:
        return self._stepper.loss_scale()

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        way_out = "Return what it has measured, and make the change after the call"
        with self._state.unchanged_by("the function of job.once() or job.evaluate()", way_out):
            buffers = BufferCopy(modules := self._state.modules())
            with keeping_modes(modules):
                yield
            buffers.restore()
