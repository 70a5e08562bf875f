"""What goes wrong with a GPU is said, with the way out."""

import os
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402
from torch import nn  # noqa: E402

import paceline  # noqa: E402
from e2e.gpu import places  # noqa: E402
from e2e.harness.program import BAD_INPUT  # noqa: E402
from e2e.harness.run import failure  # noqa: E402
from e2e.python.refusals import refused  # noqa: E402


def distributed(model):
    return paceline.distribute(model, optimizer := torch.optim.SGD(model.parameters())), optimizer


def train(device, in_body=lambda job, model: None):
    Path(f"started-{os.getpid()}").touch()
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)).to(device)
    job, optimizer = distributed(model)
    for x in job.batches(torch.ones(8, 64), 2):
        model(x.to(device)).sum().backward()
        optimizer.step()
        in_body(job, model)
    return job, model


def on_the_cpu(place):
    os.environ.pop("PACELINE_DEVICE_LIBRARY", None)
    train("cpu")


def test_a_job_that_asks_for_a_gpu_refuses_a_model_on_the_cpu(start):
    assert "the model is on the CPU. Call model.cuda()" in failure(start(on_the_cpu), BAD_INPUT)


def on_the_device(place):
    train(places.settle(place))


def test_a_device_that_cannot_be_opened_is_not_tried_again(start, tmp_path):
    missing = tmp_path / places.STAND_IN.name
    run = start(on_the_device, env={"PACELINE_DEVICE_LIBRARY": missing})

    assert f"device library cannot be loaded ({missing}" in failure(run, BAD_INPUT)
    assert len(list(tmp_path.glob("started-*"))) == 1


def write_to_a_weight(place):
    device = places.settle(place)
    if device.type != "cpu":
        with refused(f"0.weight is on {device} and 1.weight is on cpu.*model.cuda"):
            distributed(nn.Sequential(nn.Linear(2, 2).to(device), nn.Linear(2, 2)))
    train(device, lambda job, model: job.step == 3 and model[1].weight.data[32, :1].neg_())


def test_a_split_model_and_a_write_that_no_version_counts_are_refused(start):
    assert "the program changed 1.weight itself" in failure(start(write_to_a_weight), BAD_INPUT)


def write_after_the_last_loop(place):
    job, model = train(places.settle(place))
    job.log(trained=model[1].bias.sum())
    nn.init.zeros_(model[1].bias)
    job.log(written=job.once(model[1].bias.sum))


@pytest.mark.parametrize("servers", [0, pytest.param(1, marks=pytest.mark.soak)])
def test_a_write_after_the_last_loop_is_the_programs_own(start, servers):
    run = start(write_after_the_last_loop, servers=servers)
    run.finish()

    metrics = run.out.result()["metrics"]
    assert metrics["trained"] != 0
    assert metrics["written"] == 0
    assert not load_file(run.out.model)["1.bias"].any()


def put_twice_in_one_place(place):
    def body(job, model):
        assert not torch.backends.cudnn.benchmark or job.step == 1
        torch.backends.cudnn.benchmark = True
        if job.step == 3:
            values = torch.ones(2, device=device)
            values.put_(torch.zeros(2, dtype=torch.int64, device=device), values.clone())

    device = places.settle(place)
    torch.use_deterministic_algorithms(True, warn_only=True)
    train(device, body)


def test_an_operation_with_no_deterministic_form_names_the_field(start, tmp_path):
    message = failure(start(put_twice_in_one_place), BAD_INPUT)

    assert "put_ does not have a deterministic implementation" in message
    assert "spec.gpu.deterministic" in message.splitlines()[-1]
    assert len(list(tmp_path.glob("started-*"))) == 1


def leave_the_kernels_free(place):
    train(places.settle(place))
    assert not torch.are_deterministic_algorithms_enabled()


def test_determinism_can_be_turned_off(start):
    start(leave_the_kernels_free, gpu={"deterministic": False}, backoffLimit=0).finish()


def ask_for_too_much(place):
    def allocate(*_):
        assert os.environ["CUBLAS_WORKSPACE_CONFIG"]
        if place != "cuda":  # The host's allocator has no such error.
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        torch.empty(1 << 42, device="cuda")

    train(places.settle(place), allocate)


def test_pytorchs_lack_of_memory_comes_with_a_way_out(start):
    message = failure(start(ask_for_too_much, backoffLimit=0))

    assert "CUDA out of memory" in message
    assert "accumulate=" in message.splitlines()[-1]


def test_the_librarys_lack_of_memory_names_what_it_was_for(place, start):
    if place.is_real:
        pytest.skip("only the stand-in's memory can be limited")
    run = start(on_the_device, backoffLimit=0, env={"PACELINE_STAND_IN_MEMORY": 50_000})

    assert "out of memory for the all-reduce's tables: it takes" in failure(run)
