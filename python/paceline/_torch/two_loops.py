"""Runs a script that loops over `job.steps`.

Every trainer is a replica. It computes the micro-batches that it is dealt, gets each pass's mean,
and runs all else exactly as the script would alone. The job's task stays in hand meanwhile: a
pass's APPLY is completed only when the script comes to its next pass, its next step or the loop's
end.
"""

import contextlib
import dataclasses
import json
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import Any, SupportsFloat, TypeVar

import torch

from paceline._core import launch, leaving, randomness
from paceline._core.errors import UsageError
from paceline._core.library import Next, TaskKind
from paceline._core.loop import Loop, MicroBatch, Request
from paceline._core.program import Load, as_float
from paceline._core.trainer import Outcome, Task
from paceline._torch import loading
from paceline._torch.exits import check_exits
from paceline._torch.inner_loop import InnerLoop
from paceline._torch.inventory import Entry
from paceline._torch.iterators import advance_enumerations
from paceline._torch.parts import Parts
from paceline._torch.replica import Replica
from paceline._torch.sampling import Source
from paceline._torch.saves import Place, Saves
from paceline._torch.steps import Step

T = TypeVar("T")

_STEP_SEEDS = 3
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


class TwoLoops(InnerLoop):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._optimizer_tasks.remove(TaskKind.APPLY)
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
        self._evaluations = 0  # In that step.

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

    def log(self, **numbers: SupportsFloat) -> None:
        if self._step and not self._task:
            self._results |= {name: as_float(number) for name, number in numbers.items()}
        else:
            super().log(**numbers)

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
                outcome = yield from self._compute_micro_batch(step, task, self._load, pieces)
            self._go_on(outcome)
        if self._in_hand.kind != TaskKind.APPLY:
            raise UsageError(_DIFFERS.format("made a pass", step.number))
        self._end_pass(step, self._in_hand)
        self._has_applied, self._in_pass = True, False
        self._seed_outer_body(step)

    # What is saved.

    def _connect(self, entries: list[Entry], device: torch.device) -> None:
        super()._connect(entries, device)
        if isinstance(self._replica, Replica):
            self._saves = Saves(self._replica, self._state)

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
