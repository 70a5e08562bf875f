"""The Trainer's own checkpoints, which the chief writes, and the best weights, which all keep."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers.trainer import TRAINER_STATE_NAME

from paceline._hosting import origins
from paceline._hosting.patches import replaced

_DRAFTS, _STAMP = ".saving-", "paceline.json"


def path_of(trainer: Any) -> str:
    return os.path.join(trainer.args.output_dir, f"checkpoint-{trainer.state.global_step}")


def origin_of(path: str) -> str | None:
    """The checkpoint to begin from, if the script has asked for that one."""
    stamp = Path(path, _STAMP)
    found = json.loads(stamp.read_text()) if stamp.exists() else None
    origins.leave_out_of_sources(str(stamp))
    return found["origin"] if found and origins.is_own(found) else path


def write(trainer: Any, origin: str | None, stock_save: Callable[[], None]) -> None:
    """It appears whole or not at all, since a script may resume from the last that it finds."""
    args, state, path = trainer.args, trainer.state, Path(path_of(trainer))
    for abandoned in path.parent.glob(f"{_DRAFTS}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    drafts = path.with_name(f"{_DRAFTS}{os.getpid()}")
    with (
        replaced(trainer, _get_output_dir=lambda *_, **__: str(drafts)),
        replaced(trainer, _push_from_checkpoint=lambda *_: None),
        replaced(state, best_model_checkpoint=state.best_model_checkpoint),
    ):
        stock_save()
    state.save_to_json(drafts / path.name / TRAINER_STATE_NAME)  # It named the draft as the best.
    (drafts / path.name / _STAMP).write_text(json.dumps(origins.stamp(origin)))
    if path.exists():  # From before a rollback.
        path.rename(drafts / "replaced")
    (drafts / path.name).rename(path)
    shutil.rmtree(drafts)
    if args.push_to_hub:
        if trainer.hub_model_id is None:
            trainer.init_hf_repo()
        trainer._push_from_checkpoint(str(path))
    rotate(trainer, origin, keeps_newest=True)


def rotate(trainer: Any, origin: str | None, *, keeps_newest: bool) -> None:
    """Deletes the oldest beyond `save_total_limit`, but never the best, nor the job's origin."""
    limit, best = trainer.args.save_total_limit, trainer.state.best_model_checkpoint
    if not limit or limit < 0:
        return
    found = Path(trainer.args.output_dir).glob("checkpoint-*")
    paths = [each for each in found if each.name.removeprefix("checkpoint-").isdigit()]
    others = sorted((each for each in paths if str(each) != str(Path(best or ""))), key=_age)
    room = max(limit - (len(paths) - len(others)), keeps_newest)
    for path in others[room:]:
        if not origin or path.resolve() != Path(origin).resolve():
            shutil.rmtree(path, ignore_errors=True)


def _age(path: Path) -> tuple[int, int]:
    return -path.stat().st_mtime_ns, -int(path.name.removeprefix("checkpoint-"))


def trained_part(model: nn.Module, optimizer: Any) -> dict[str, torch.Tensor]:
    """What training can have changed. The chief that ends the job may not see the best's files."""
    trained = {id(p) for group in optimizer.param_groups for p in group["params"]}
    return {
        name: tensor
        for name, tensor in model.state_dict(keep_vars=True).items()
        if torch.is_tensor(tensor)
        and (id(tensor) in trained or not isinstance(tensor, nn.Parameter))
    }
