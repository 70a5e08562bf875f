"""Tells a job's own files from those that were there before it.

A script may resume from the newest checkpoint that it finds, or number its run by the folders that
it finds. A trainer that starts late finds what the job has written, and must still begin as the
first ones did.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from paceline._core import launch

_NOTES = ".paceline-run.json"


def stamp(origin: str | None) -> dict[str, Any]:
    """For a checkpoint of a job that has begun from that one."""
    return {"job": _job(), "origin": origin}


def is_own(found: dict[str, Any] | None) -> bool:
    """Takes a checkpoint's stamp. If it is, begin from its "origin" instead."""
    return found is not None and launch.trainer is not None and found["job"] == _job()


def leave_out_of_sources(path: str) -> None:
    if launch.trainer:
        launch.trainer.sources.leave_out(os.path.abspath(path))


def remembered(folder: str, name: str, make: Callable[[], Any]) -> Any:
    """For job.once(), which forgets its result if the job goes back to before its first step."""
    if launch.trainer is None or "://" in folder:
        return make()
    path = Path(folder, _NOTES)
    notes = json.loads(path.read_text()) if path.exists() else None
    notes = notes if notes and is_own(notes) else {"job": _job()}
    if name not in notes:
        notes[name] = make()
        path.parent.mkdir(parents=True, exist_ok=True)
        (draft := path.with_suffix(".draft")).write_text(json.dumps(notes))
        draft.replace(path)
    return notes[name]


def _job() -> str | None:
    return f"{launch.trainer.job.id:016x}" if launch.trainer else None
