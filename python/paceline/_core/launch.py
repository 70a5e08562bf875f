"""What `import paceline` does in a process that a worker has started."""

import contextlib
import os
import sys
import traceback
from types import TracebackType
from typing import NoReturn

from paceline._core import cuda, randomness
from paceline._core.errors import UsageError
from paceline._core.trainer import LaunchedTrainer

_SOCKET_VARIABLE = "PACELINE_WORKER_FD"
_ANNOUNCE_VARIABLE = "PACELINE_ANNOUNCE_CHIEF"
_BAD_INPUT = 2
_TOO_LITTLE_MEMORY = (
    "The GPU is out of memory. Give job.steps() accumulate=, to compute fewer samples at once, "
    "or lower batch_size"
)
_NOT_DETERMINISTIC = (
    "That is so because spec.gpu.deterministic is on, which gives a job the same bits whatever "
    "dies. Replace the operation (for cross_entropy, flatten the logits to two dimensions), "
    "compute it on the CPU, or set that field to false"
)
_TOO_FEW_SAMPLES = (
    "BatchNorm sees one micro-batch, and this one has a single sample. If it is of an epoch's last "
    "batch, give the loop drop_last=True. Otherwise lower microBatches or raise batch_size"
)

# None in a program that runs alone, and in a trainer's own children.
trainer: LaunchedTrainer | None = None
_claimed = _insists_on_determinism = False


def join() -> None:
    global trainer  # noqa: PLW0603 - a process has one worker
    if _SOCKET_VARIABLE not in os.environ:
        return
    trainer = LaunchedTrainer()
    del os.environ[_SOCKET_VARIABLE]
    # PyTorch's deterministic setting needs this variable, and cuBLAS reads it only once.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    os.register_at_fork(after_in_child=_forget)
    randomness.seed_at_start(trainer.job.seed)
    earlier_hook = sys.excepthook

    def report(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        earlier_hook(kind, error, trace)
        message = "".join(traceback.format_exception(kind, error, trace)).rstrip()
        fail("\n".join([message, *_advice(error)]))
        # A UsageError that was raised while handling another error may only be its consequence.
        is_misuse = isinstance(error, UsageError) and error.__context__ is None
        if is_misuse or _breaks_determinism(error):
            sys.stdout.flush()
            os._exit(_BAD_INPUT)

    sys.excepthook = report


def insist_on_determinism() -> None:
    """Again and again, since a script or a library may set otherwise at any time."""
    global _insists_on_determinism  # noqa: PLW0603
    _insists_on_determinism = True
    cuda.make_deterministic()


def _breaks_determinism(error: BaseException) -> bool:
    return _insists_on_determinism and cuda.lacks_deterministic_form(error)


def _advice(error: BaseException) -> list[str]:
    """For errors of PyTorch's that follow from how a job runs the script."""
    if _breaks_determinism(error):
        return [_NOT_DETERMINISTIC]
    if cuda.is_out_of_memory(error):
        return [_TOO_LITTLE_MEMORY]
    is_lone = isinstance(error, ValueError) and "more than 1 value per channel" in str(error)
    return [_TOO_FEW_SAMPLES] if is_lone else []


def claim() -> LaunchedTrainer | None:
    """For the one job of a launched program."""
    global _claimed  # noqa: PLW0603
    if _claimed:
        raise UsageError(
            "a program has one job: call distribute() once, with a torch.nn.ModuleDict of all "
            "its models and a list of all its optimizers"
        )
    _claimed = trainer is not None
    return trainer


def is_claimed() -> bool:
    return _claimed


def announce(standing: str) -> None:
    """On Kubernetes, `paceline submit` finds the chief's prints by these lines."""
    if trainer is not None and _ANNOUNCE_VARIABLE in os.environ:
        os.write(2, f"paceline: this trainer is {standing}\n".encode())


def fail(message: str) -> None:
    """Tells the job why this process is about to exit. Only the first reason counts."""
    if trainer is not None:
        with contextlib.suppress(RuntimeError):  # The worker has gone.
            trainer.fail(message)


def die(error: Exception) -> NoReturn:
    """Ends a launched trainer as if nothing had caught the error, where it cannot be raised."""
    error.__context__ = None
    sys.excepthook(type(error), error, error.__traceback__)
    sys.stdout.flush()
    os._exit(1)


def fail_at_exit(message: str) -> None:
    if not hasattr(sys, "last_value"):  # With `last_value`, a traceback has said more.
        print(f"paceline: error: {message}", file=sys.stderr)
        fail(message)


def _forget() -> None:
    global trainer  # noqa: PLW0603
    trainer = None
