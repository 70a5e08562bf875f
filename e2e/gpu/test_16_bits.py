"""Parameters in 16 bits on a device, beside plain PyTorch with master weights."""

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402
from torch import nn  # noqa: E402

import paceline  # noqa: E402
from e2e.gpu import places  # noqa: E402
from e2e.python import test_large_models as large  # noqa: E402


def train(place, form):
    device = places.settle(place)
    model, inputs = large.make(16, "bfloat16")
    optimizer = large.OPTIMIZERS["sgd"](model.to(device).parameters())
    model.register_forward_pre_hook(lambda _, batch: batch[0].to(device))
    large.run_loop(paceline.distribute(model, optimizer), form, model, optimizer, inputs)


def mix_types(place):
    device = places.settle(place)
    model = nn.Sequential(nn.Linear(8, 8).bfloat16(), nn.Linear(8, 8)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in paceline.distribute(model, optimizer).steps(torch.randn(8, 8), 4):
        before = [parameter.detach().clone() for parameter in model.parameters()]
        for x in step:
            model[1](model[0](x.to(device).bfloat16()).float()).square().mean().backward()
            gradients = [parameter.grad.clone() for parameter in model.parameters()]
        optimizer.step()
        optimizer.zero_grad()
        for now, then, gradient in zip(model.parameters(), before, gradients, strict=True):
            torch.testing.assert_close(now, then - 0.1 * gradient, rtol=0, atol=0.005)


def test_servers_step_a_model_of_mixed_types(start):
    start(mix_types, servers=1, strategy="ps", microBatches=1, backoffLimit=0).finish()


@pytest.mark.parametrize(("form", "servers"), [("batches", 0), ("batches", 1), ("steps", 0)])
def test_16_bit_parameters_follow_plain_master_weights(place, start, form, servers):
    run = start(train, {"form": form}, servers=servers, microBatches=1)
    run.finish()

    found, expected = load_file(run.out.model), large.with_plain_masters("bfloat16", "sgd")
    if place.is_real:  # Its products are rounded otherwise than the host's.
        torch.testing.assert_close(found, expected, rtol=2**-6, atol=2**-12)
    else:
        large.assert_within_one_place(found, expected)
