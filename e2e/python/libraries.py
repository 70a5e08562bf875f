"""What the tests of both libraries' Trainers have in common."""

import json

import pytest

# The chief dies as it is about to log and save, later any trainer, and then all.
FAULTS = {"chief": [8], "kill": [(13, 1), (21, 3)], "pause": 0.02}
FIELDS = {"servers": 0, "microBatches": 3, "checkpoint": {"everySteps": 5}, "backoffLimit": 20}


def run_job(start, train, name, out, workers, fields=None, **arguments):
    """Returns the job's digest and its files."""
    arguments |= {"name": name, "out": out, "workers": workers}
    run = start(train, arguments, out=f"job-{out}", workers=workers, **FIELDS | (fields or {}))
    run.patience = 300
    return run.finish(), run.out


def check_agree(logs, expected, tolerance=2e-4):
    """Line by line. A line may have more names than was expected."""
    assert len(logs) == len(expected)
    for line, other in zip(logs, expected, strict=True):
        assert other.keys() <= line.keys()
        assert {name: line[name] for name in other} == pytest.approx(other, rel=1e-3, abs=tolerance)


def without_replays(logs):
    """Leaves out each line that is equal to an earlier one."""
    return list(map(json.loads, dict.fromkeys(json.dumps(line, sort_keys=True) for line in logs)))
