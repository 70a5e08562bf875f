"""Runs a script that loops over `job.steps`.

Every trainer is a replica. It computes the micro-batches that it is dealt, gets each pass's mean,
and runs all else exactly as the script would alone. The job's task stays in hand meanwhile: a
pass's APPLY is completed only when the script comes to its next pass, its next step or the loop's
end.
"""

import contextlib
import dataclasses
import functools
import json
import math
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, SupportsFloat, TypeVar

import torch

from paceline._core import cuda, launch, leaving, randomness
from paceline._core.errors import UsageError
from paceline._core.library import Next, TaskKind
from paceline._core.loop import Loop, MicroBatch, Request
from paceline._core.program import Load, as_float
from paceline._core.trainer import LoneReplicaTrainer, Outcome, Task, pieces_of
from paceline._torch import loading
from paceline._torch.accumulation import Accumulation
from paceline._torch.aside import BufferCopy, keeping_modes
from paceline._torch.backward import before_backward
from paceline._torch.clipping import watch_clipping
from paceline._torch.exits import check_exits
from paceline._torch.gradients import Gradients
from paceline._torch.habits import Habits
from paceline._torch.inventory import Entry, refuse_training
from paceline._torch.iterators import advance_enumerations
from paceline._torch.lone_replica import LoneReplica
from paceline._torch.optimizers import Closure, JobOptimizer
from paceline._torch.parts import Parts
from paceline._torch.program import TorchProgram
from paceline._torch.replica import Replica
from paceline._torch.sampling import Source
from paceline._torch.saves import Place, Saves
from paceline._torch.script_state import ScriptState
from paceline._torch.sparsity import sparse_rows
from paceline._torch.stepping import Stepper
from paceline._torch.steps import Step
from paceline._torch.tables import Table
from paceline._torch.tally import Tally
from paceline._torch.write_watch import WriteWatch

T = TypeVar("T")

_STEP_SEEDS = 3
_MOST_GATHERED_BYTES = 16 << 20
_LEFT_THE_LOOP = (
    "the loop over job.steps() was left by an exception or an exit, or inside its inner loop. "
    "Other trainers cannot follow that: leave it by `break` in its outer body"
)
_LEFT_THE_PASS = (
    "the inner loop, `for ... in step`, was left before its end. To leave a micro-batch out, call "
    "job.weight(0) and continue"
)
_DIFFERS = (
    "this trainer's script has {} in step {}, and the others' have not. The outer body may decide "
    "only by what every trainer knows, such as step.number, step.logged and the weights"
)


@dataclasses.dataclass
class _Progress:
    """How far the script is in its present loop."""

    done: int = 0
    has_left: bool = False

    def next_step(self, loop: Loop) -> int | None:
        """None if the loop is over."""
        number = loop.step + self.done + 1
        return number if not self.has_left and loop.has(number) else None


class TwoLoops(TorchProgram):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts, parts.launched or LoneReplicaTrainer())
        self._optimizer_tasks.remove(TaskKind.APPLY)
        self._replica: Replica | LoneReplica
        self._saves: Saves  # Of a Replica.

        # Of the present loop.
        self._tasks_of_loop: Iterator[Task] = iter(())
        self._in_hand = Task(TaskKind.PROCEED)
        self._has_applied = False  # The script has had the mean of the task in hand.
        self._generator: Callable[[], Iterator[Step] | None] = lambda: None
        self._for_loop: leaving.ForLoop | None = None
        self._progress = _Progress()
        self._step: Step | None = None
        self._load: Load[Any]
        self._in_pass = False
        self._evaluations = 0  # In that step.
        self._is_one_loop = False  # The script has a loop over job.batches().

        # Of the micro-batch that is being computed.
        self._tally = Tally()
        self._logged: dict[str, SupportsFloat] = {}  # By the present piece.
        self._unread: list[tuple[dict[str, SupportsFloat], float]] = []  # With each piece's weight.
        self._taken: dict[torch.Tensor, torch.Tensor] = {}
        self._has_own_weight = False

    @property
    def step(self) -> int:
        return self._step.number if self._step else self._loops[-1].last_step if self._loops else 0

    @property
    def epoch(self) -> int:
        return self._step.epoch if self._step else super().epoch

    def is_in_step(self) -> bool:
        return self._step is not None

    def steps(self, source: Source, pieces: int) -> Generator[Step, None, None]:
        self._finish_if_left()
        steps = self._steps(source, pieces)
        if not self._step:
            self._generator = weakref.ref(steps)
        return steps

    def _steps(self, source: Source, pieces: int) -> Generator[Step, None, None]:
        if self._launched and not self._is_one_loop:
            check_exits()
        for request in self._requests(source):
            if request.steps == 0:
                continue
            with (
                self._stage("a loop over job.steps()", _LEFT_THE_LOOP),
                contextlib.closing(self._run_loop(source, request, pieces)) as loop,
            ):
                self._for_loop = leaving.ForLoop()
                for step in loop:
                    try:
                        yield step
                    except GeneratorExit:
                        if self._in_pass or not leaving.is_break():
                            raise
                        self._leave(loop)
            self._for_loop = None
            if self._progress.has_left:
                return

    def batches(self, source: Source) -> Iterator[Any]:
        """The body's optimizer.step() only takes note. The real one follows each pass."""
        if self._parts.scaler:
            raise UsageError("with keep= and a gradient scaler, loop over job.steps()")
        self._is_one_loop = True
        with contextlib.closing(self.steps(source, 1)) as steps:
            for step in steps:
                yield from step
                self._stepper.step_as_noted(self._tally.stepped, self._tally.losses)
        self._is_one_loop = False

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
        self._stepper.note(optimizer, self._tally.stepped, self._taken)
        if closure and optimizer.is_own:
            self._tally.losses[self._optimizers.index(optimizer)] = Closure.of(loss).loss
        return loss

    def log(self, **numbers: SupportsFloat) -> None:
        if self._task:
            self._logged |= {
                name: cuda.Reading(number) if isinstance(number, torch.Tensor) else number
                for name, number in numbers.items()
            }
        elif self._step:
            self._results |= {name: as_float(number) for name, number in numbers.items()}
        else:
            super().log(**numbers)

    def weight(self, weight: SupportsFloat) -> None:
        super().weight(weight)
        self._has_own_weight = True

    def collect(self, parts: dict[str, Any]) -> None:
        self._body("collect()")
        for name, part in parts.items():
            copy = part.detach().clone() if isinstance(part, torch.Tensor) else part
            self._tally.collected.setdefault(name, []).append(copy)

    def once(self, function: Callable[[], T]) -> T:
        self._finish_if_left()
        if self._step:
            raise UsageError(
                "job.once() belongs between two loops. The outer body runs in every trainer: call "
                "the function itself, under `if job.is_chief` if it writes files, or use "
                "job.evaluate()"
            )
        return super().once(function)

    def evaluate(self, batches: loading.Evaluated, function: Callable[[int, Any], T]) -> list[T]:
        if self._in_pass:
            raise UsageError("job.evaluate() belongs after the inner loop, or between two loops")
        if not self._step:
            return super().evaluate(batches, function)
        self._evaluations += 1
        with self._aside():
            results = self._share(batches, function, self._step.number, self._evaluations)
        self._seed_outer_body(self._step)
        return results

    # For a library's Trainer.

    @property
    def loop(self) -> Loop:
        return self._loops[-1]

    @property
    def piece(self) -> MicroBatch:
        """The one that the inner loop has yielded last."""
        return self._micro_batch

    def load_aside(self, micro_batch: MicroBatch) -> Any:
        """In the outer body: what the loop's loader makes of those samples of the step."""
        assert self._step
        loaded = self._load(Task(TaskKind.PROCEED, step=self._step.number), micro_batch)
        self._seed_outer_body(self._step)
        return loaded

    def evaluate_at_end(
        self, batches: loading.Evaluated, function: Callable[[int, Any], T], label: int
    ) -> list[T]:
        """After the last loop, when every trainer has the same weights, so nothing is recorded."""
        with self._aside():
            results = self._share(batches, function, label)
        randomness.seed_all(self._stage_seed())
        return results

    def weight_so_far(self) -> float:
        return self._share_of(self._weigher.so_far() if self._weigher else None, self._weight)

    # The outer loop.

    def _run_loop(
        self, source: Source, request: Request, pieces: int
    ) -> Generator[Step, None, None]:
        loop, self._progress = self._begin_loop(request), _Progress()
        self._state.unkept.begin_loop()
        self._tasks_of_loop = self._tasks(loop.stage)
        self._take_next_task()
        place = self._saves.pending if self._launched else None
        if place and place["stage"] > self._stages:
            self._pass_over(loop)
            return
        loop.begin()
        if place:
            self._restore(loop, place)

        with contextlib.ExitStack() as stack:
            self._load = stack.enter_context(source.loader(loop, 1, pieces))
            self._watch_loop(stack, loop, pieces)
            progress = self._progress
            while number := progress.next_step(loop):
                self._parts.schedules.move_to(number - 1)
                step = Step(number, loop.epoch_of(number), lambda s: self._run_pass(s, pieces))
                self._step, self._evaluations = step, 0
                self._seed_outer_body(step)
                try:
                    yield step
                finally:
                    self._step = None
                    self._leave_body()
                if self._in_pass:
                    raise UsageError(_LEFT_THE_PASS)
                progress.done += step._passes > 0 or not progress.has_left
                if self._has_applied and progress.next_step(loop):
                    self._go_on(Outcome(next=Next.STEP))
        self._close(loop)

    def _leave(self, loop: Iterator[Step]) -> None:
        """For a `break`. Python would only print an error of a generator that it is closing."""
        self._progress.has_left = True
        try:
            next(loop, None)
        except Exception as error:
            if self._launched:
                launch.die(error)
            raise

    def _finish_if_left(self) -> None:
        if self._for_loop and not self._abandoned and self._for_loop.is_left():
            self._finish_loop()

    def _finish_loop(self) -> None:
        """For a `break` that has not closed the generator."""
        if self._step and not self._in_pass and (steps := self._generator()):
            self._leave(steps)

    def _at_exit(self) -> None:
        if self._for_loop and self._for_loop.has_script_returned() and launch.trainer:
            self._finish_loop()
        if self._inside and not self._abandoned and launch.trainer:
            launch.fail_at_exit(_LEFT_THE_LOOP)
        super()._at_exit()

    def _watch_loop(self, stack: contextlib.ExitStack, loop: Loop, pieces: int) -> None:
        parts = loop.micro_batches * pieces
        clipping = self._parts.clipping if self._is_one_loop else None
        trained = self._replica.parameters
        self._stepper.begin_loop(self._state.unkept.look().values())
        self._writes.begin_loop()
        stack.enter_context(self._weighing(parts > 1))
        stack.enter_context(before_backward(self._gradients.before_backward))
        stack.enter_context(self._habits.watching(is_split=parts > 1))
        stack.enter_context(watch_clipping(clipping, trained, parts, lambda: self._in_pass))
        stack.enter_context(self._gradients.serving_norms())
        if pieces > 1:
            stack.enter_context(self._accumulation.watching())

    def _close(self, loop: Loop) -> None:
        position = loop.position_after(self._progress.done)
        self._end_loop(loop, position)
        self._gradients.resolve()
        task, progress = self._in_hand, self._progress
        if task.kind == TaskKind.APPLY and not self._has_applied:
            raise UsageError(_DIFFERS.format("left the loop", loop.step + progress.done + 1))
        if task.kind != TaskKind.PROCEED:
            result = dataclasses.asdict(progress)
            result |= {"position": position, "numbers": self._state.unkept.numbers()}
            outcome = Outcome(data=json.dumps(result).encode(), next=Next.LOOP_END)
            if task.kind == TaskKind.COMPUTE:
                self._replica.send(task, {}, outcome)
            self._go_on(outcome)

    def _pass_over(self, loop: Loop) -> None:
        """The script is only on its way to a later loop."""
        result = json.loads(self._in_hand.data)
        self._state.unkept.restore_numbers(result.pop("numbers"))
        self._progress = _Progress(result["done"], result["has_left"])
        self._end_loop(loop, tuple(result["position"]))

    def _end_loop(self, loop: Loop, position: tuple[int, int]) -> None:
        self._loops[-1] = loop.ended(self._progress.done, position)
        self._parts.schedules.end_loop(self.step)

    def _go_on(self, outcome: Outcome) -> None:
        if self._has_applied:
            self._replica.state.end_outer_body()
        self._trainer.complete(outcome)
        self._take_next_task()

    def _take_next_task(self) -> None:
        self._in_hand, self._has_applied = next(self._tasks_of_loop), False

    def _seed_outer_body(self, step: Step) -> None:
        labels = step.number, step._passes, self._evaluations
        randomness.seed_all(randomness.derived(self._seed, _STEP_SEEDS, *labels))

    # The inner loop.

    def _run_pass(self, step: Step, pieces: int) -> Iterator[Any]:
        if step is not self._step:
            raise UsageError(f"step {step.number} is over, so there can be no more passes over it")
        if self._in_pass:
            raise UsageError(_LEFT_THE_PASS)
        self._in_pass = True
        if self._has_applied:
            self._go_on(Outcome(next=Next.PASS))
        self._replica.begin_pass()
        self._gradients.begin_pass()
        while self._in_hand.kind == TaskKind.COMPUTE:
            task = self._in_hand._replace(step=step.number, batch=step.number)
            with self._traced(self._in_hand) if task.profile else contextlib.nullcontext():
                outcome = yield from self._compute_micro_batch(step, task, pieces)
            self._go_on(outcome)
        if self._in_hand.kind != TaskKind.APPLY:
            raise UsageError(_DIFFERS.format("made a pass", step.number))
        self._end_pass(step, self._in_hand)
        self._has_applied, self._in_pass = True, False
        self._seed_outer_body(step)

    def _compute_micro_batch(
        self, step: Step, task: Task, pieces: int
    ) -> Generator[Any, None, Outcome]:
        loop, self._tally, self._taken = self._loops[-1], Tally(), {}
        whole = loop.micro_batch(step.number, task.micro_batch)
        outcome = Outcome(data=task.data, samples=loop.step_samples(step.number))
        self._replica.begin_micro_batch(task, self.weight_so_far if pieces == 1 else None)
        gradients: dict[torch.Tensor, torch.Tensor] = {}
        if pieces > 1:
            self._accumulation.begin(functools.partial(self._replica.room_for, task))
        with self._writes.watching() if whole.samples else contextlib.nullcontext():
            loaded: Any = self._load(task, whole) if whole.samples else None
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
        self._read_logs()
        outcome.gathered = self._packed(tally, loop.micro_batches)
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

    def _read_logs(self) -> None:
        """It waits for a GPU, so it comes after all the micro-batch's work has been queued."""
        unread, self._unread = self._unread, []
        for numbers, weight in unread:
            self._tally.log({name: as_float(number) for name, number in numbers.items()}, weight)
        for name, mean in self._tally.means().items():
            self._trainer.log(name, mean)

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
        packed = self._pack(vars(tally), "what job.collect() is given")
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

    # The state.

    def _connect(self, entries: list[Entry], device: torch.device) -> None:
        if self._launched:
            self._replica = Replica(self._launched, self._model, entries, self._optimizers, device)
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
        if self._launched and isinstance(replica, Replica):
            self._saves = Saves(replica, self._state)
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

    def _run_own_optimizers(self, task: Task) -> Outcome:
        if task.kind == TaskKind.LOAD:
            self._saves.load(task)
            return Outcome()
        loop = self._loops[-1]
        if task.kind == TaskKind.CHECKSUM:
            return self._saves.checksums(loop.order and loop.order.items)
        place = {
            "stage": self._stages,
            "progress": dataclasses.asdict(self._progress),
            "order": loop.state(self._progress.done),
            "results": self._results,
        }
        return self._saves.save(task, place)

    def _restore(self, loop: Loop, place: Place) -> None:
        self._progress = _Progress(**place["progress"])
        self._parts.schedules.move_to(loop.step + max(self._progress.done - 1, 0))
        self._saves.restore()
        self._results |= place["results"]
        loop.load(self._progress.done, place["order"])
        if not self._is_one_loop:
            advance_enumerations(self._progress.done)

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
