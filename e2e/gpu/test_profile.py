"""A profile of a step on a GPU."""

import pytest

pytest.importorskip("torch")

from e2e.gpu.test_refusals import on_the_device
from e2e.harness import traces


def test_it_has_the_kernels(place, start):
    if not place.is_real:
        pytest.skip("the stand-in device has no kernels for PyTorch's profiler")
    run = start(on_the_device, microBatches=1, profile={"steps": [4]})
    run.finish()

    trace = traces.of_step(run.out.path, 4)["trainer-0"]
    on_gpu = [s for s in trace.spans if trace.threads[s["pid"], s["tid"]].startswith("GPU 0")]
    assert any("elementwise" in span["name"] for span in on_gpu)
