"""What Paceline needs of Transformers beyond its public API, and what it cannot honour."""

from typing import Any

import transformers

from paceline._core import launch
from paceline._core.errors import UsageError
from paceline._hosting.patches import require

SUPPORTED = "Transformers 4.57 and 5"

_OVERRIDDEN = ("_inner_training_loop", "_save_checkpoint", "_get_output_dir")
_CALLED = (
    *("_maybe_log_save_evaluate", "_evaluate", "_get_learning_rate", "_load_best_model"),
    *("_load_optimizer_and_scheduler", "_load_scaler", "_load_callback_state"),
    *("_push_from_checkpoint", "_finish_current_push"),
)
# _maybe_log_save_evaluate() also expects these to be set.
COUNTERS = ("_total_loss_scalar", "_globalstep_last_logged", "current_flos")

_REFUSED = {
    "deepspeed": "the job shards the optimizer's state itself: see its field stateCopies",
    "fsdp": "the job shards the optimizer's state itself: see its field stateCopies",
    "parallelism_config": "each trainer has the whole model",
    "auto_find_batch_size": "the batch size decides the result. Raise the job's microBatches",
    "enable_jit_checkpoint": "the job makes its own checkpoint when it is stopped",
    "save_on_each_node": "one trainer saves for all",
}


def check_library() -> None:
    name = f"The Trainer of Transformers {transformers.__version__}"
    require(name, SUPPORTED, transformers.Trainer, (*_OVERRIDDEN, *_CALLED))


def check_arguments(args: Any) -> None:
    for name, reason in _REFUSED.items():
        if getattr(args, name, None):
            raise UsageError(f"TrainingArguments({name}=...) cannot be honoured: {reason}")
    optimizer = getattr(args.optim, "value", args.optim)
    if "lomo" in optimizer or "layerwise" in optimizer:
        raise UsageError(
            f"TrainingArguments(optim={optimizer!r}) cannot be honoured: it steps during "
            "backward(), before the trainers' gradients have been averaged"
        )
    if getattr(args, "train_sampling_strategy", None) == "batch_rebalance":
        raise UsageError(
            "TrainingArguments(train_sampling_strategy='batch_rebalance') cannot be honoured: "
            "the job shares each batch out by itself"
        )
    if args.world_size > 1:
        raise UsageError("the job starts its own trainers: run it by `paceline run`, not torchrun")
    if args.n_gpu > 1 and launch.trainer:
        args._n_gpu = 1  # Its own is the first. It sees the others only so that NCCL can.
    if args.n_gpu > 1:
        raise UsageError(
            f"a trainer uses one GPU, and this one sees {args.n_gpu}. Run it by `paceline run`, "
            "or set CUDA_VISIBLE_DEVICES"
        )
