"""Tables and optimizers that a job's mode or strategy cannot use."""

from collections.abc import Sequence

from paceline._core.errors import UsageError
from paceline._core.library import Kind
from paceline._core.mode import Mode
from paceline._core.trainer import LaunchedTrainer
from paceline._torch.inventory import Entry
from paceline._torch.optimizers import JobOptimizer

_ON_SERVERS = "`mode: sync`, or `mode: async` with `async.push: gradient`"


def check_job_can_run(
    trainer: LaunchedTrainer, entries: Sequence[Entry], optimizers: Sequence[JobOptimizer]
) -> None:
    mode = Mode.of(trainer.job.spec)
    tables = [entry.info for entry in entries if entry.table]
    if not mode.steps_locally:
        for optimizer in optimizers:
            if mode.asynchronous:
                optimizer.check_servers_can_run("`async.push: delta`")
            elif trainer.is_all_on_servers(bool(tables)):
                optimizer.check_servers_can_run("`strategy: allreduce` or `strategy: hybrid`")
        return
    if tables:
        dense = "sparse=False, or " if tables[0].kind == Kind.TABLE else ""
        raise UsageError(
            f"{tables[0].name} is a table, which {mode} cannot train. Use {dense}{_ON_SERVERS}"
        )
    for optimizer in optimizers:
        if not optimizer.is_own and any(optimizer.loaded_state()):
            raise UsageError(
                f"{optimizer.name} has loaded state, but with {mode} each trainer's starts afresh. "
                f"Load only the model, or use {_ON_SERVERS}"
            )
