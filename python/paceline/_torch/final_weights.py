"""What a script leaves in its model after the last step, such as the best weights that it saw."""

import torch
from torch import nn

from paceline._core.memory import Bytes
from paceline._core.trainer import LaunchedTrainer
from paceline._torch.stored import has_same_bits
from paceline._torch.views import Arrays


def leave_final_weights(
    trainer: LaunchedTrainer, model: nn.Module, arrays: Arrays, jobs: Bytes
) -> None:
    """Has the job export the model's values, if they are not its own: `jobs`.

    A tensor that is gone, or has another shape or type by now, stays as it was trained.
    """
    tensors = (*model.named_parameters(remove_duplicate=False), *model.named_buffers())
    present = {name.replace("_orig_mod.", ""): tensor for name, tensor in tensors}
    changed = {}
    for index, entry in enumerate(arrays.entries):
        now = present.get(entry.info.name)
        if entry.table or entry.info.hidden or now is None or now.is_meta:
            continue
        then = arrays.view(jobs, index).to(getattr(torch, entry.info.dtype))
        if (now.shape, now.dtype) == (then.shape, then.dtype) and not has_same_bits(now, then):
            changed[index] = now
    # On the host, a write to the job's weights goes to this process's copy of them.
    if changed or trainer.find_write() is not None:
        final = jobs.copy()
        for index, now in changed.items():
            arrays.view(final, index).copy_(now.detach())
        trainer.set_final_weights(final.ctypes.data)
