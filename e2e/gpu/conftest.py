"""Each test runs on the stand-in device, and on a GPU if there is one."""

import os

import pytest

from e2e.harness import scripted
from e2e.harness.run import Run
from e2e.python import calls
from e2e.python.conftest import _package  # noqa: F401

_DEFAULTS = {"servers": 0, "gpu": {}, "backoffLimit": 3}

if os.environ.get("PACELINE_REQUIRE_GPU") == "1":
    import torch  # noqa: F401 - or the tests would be skipped without it


@pytest.fixture(scope="package", params=["stand-in", "cuda"])
def place(request):
    from e2e.gpu.places import Place

    place = Place(request.param)
    place.require()
    return place


@pytest.fixture(scope="package")
def start_in(place):
    """Starts a job whose trainers call `function(place.name, **arguments)` in a folder."""

    def start_in(folder, function, arguments=None, *, workers=1, trainers=1, env=None, **fields):
        ranks = 1 if fields.get("gpu", {}).get("shared") else workers * trainers
        command = calls.command(function, folder, place=place.name, **arguments or {})
        spec = scripted.spec(command, workers=workers, **_DEFAULTS | fields)
        spec["workers"]["trainers"] = trainers
        return Run(spec, folder / "out", wrapper=place.wrapper(ranks, **env or {}))

    return start_in


@pytest.fixture
def start(start_in, keep, tmp_path):
    return lambda *arguments, **options: keep(start_in(tmp_path, *arguments, **options))
