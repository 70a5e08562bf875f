"""Whatever divides a loss, a step has the gradient that the loss has over the whole batch."""

import pytest

torch = pytest.importorskip("torch")

from safetensors.torch import load_file  # noqa: E402

import paceline  # noqa: E402
from e2e.harness.run import failure  # noqa: E402
from e2e.python.programs import losses  # noqa: E402
from e2e.python.refusals import refused  # noqa: E402
from paceline._torch.weighing import Weigher  # noqa: E402


def unlike_plain_pytorch(run):
    run.finish()
    trained = load_file(run.out.model)
    return {
        name.split(".")[0]
        for name, expected in losses.plain().state_dict().items()
        if not torch.allclose(trained[name], expected, rtol=0, atol=1e-5)
    }


@pytest.mark.parametrize(("workers", "servers", "scaled"), [(2, 0, False), (1, 1, True)])
def test_losses_give_plain_pytorchs_weights(start, workers, servers, scaled):
    arguments = {"trainers": workers, "scaled": scaled}
    run = start(losses.train, arguments, workers=workers, servers=servers, microBatches=4)
    assert unlike_plain_pytorch(run) == set()


def test_the_first_rules_weigh_every_loss_by_its_samples(start):
    run = start(losses.train, {"trainers": 1}, workers=1, servers=0, microBatches=4, scriptRules=1)
    assert unlike_plain_pytorch(run) == {*losses.COUNTED, *losses.SUMS}


def adds_tokens_to_samples():
    model = losses.make()[0]["padded"]
    optimizer = torch.optim.SGD(model.parameters())
    for samples in paceline.distribute(model, optimizer).batches(losses.dataset(), 22):
        batch = losses.Batch(model, *samples)
        (batch.cross_entropy() + batch.logits.square().mean()).backward()
        optimizer.step()


def test_two_denominators_are_refused_in_the_first_step(start):
    run = start(adds_tokens_to_samples, workers=1, servers=0)

    message = failure(run, status=2)
    assert "different denominators" in message
    assert "reduction='sum') / len(inputs)" in message
    assert run.out.step() == 0


@pytest.fixture
def weights():
    return torch.nn.Parameter(torch.ones(1))


@pytest.fixture
def weigher(weights):
    weigher = Weigher(lambda: [weights], lambda: None)
    with weigher.watching():
        weigher.begin(samples=4, step_samples=12)
        yield weigher


def squared_error(weights, reduction):
    return torch.nn.functional.mse_loss(weights.expand(4), torch.zeros(4), reduction=reduction)


def test_a_sum_beside_another_term_is_refused(weigher, weights):
    (squared_error(weights, "sum") - 0.5 * weights.expand(4).exp().sum()).backward()
    with refused("adds a sum over samples to terms that count as means"):
        weigher.finish()


def test_a_sum_is_multiplied_once_under_a_function_mode(weigher, weights):
    with torch.device("cpu"):
        squared_error(weights, "sum").backward()
    assert weights.grad == 2 * 12


def test_the_parts_of_a_micro_batch_add_up(weigher, weights):
    for _ in range(3):
        squared_error(weights, "mean").backward()
    assert weigher.finish() == 3 * 4


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize(("ending", "passes"), [("", 1), ("steps", 1), ("restores", 3)])
def test_a_pass_that_is_cleared_does_not_count(weigher, weights, set_to_none, ending, passes):
    optimizer = torch.optim.SGD([weights])
    for _ in range(3):
        optimizer.zero_grad(set_to_none)
        squared_error(weights, "mean").backward()
    if ending == "steps":
        weigher.on_step()
        optimizer.zero_grad(set_to_none)
    elif ending == "restores":
        weights.grad = 3 * weights.grad
    assert weigher.finish() == passes * 4


def attacked(loops=0):
    """In a job, one micro-batch first makes backward passes that it discards."""
    torch.manual_seed(0)
    model, data = torch.nn.Linear(4, 3), torch.randn(8, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.5)

    def learn(x, attacks):
        for _ in range(attacks + 1):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), (x[:, 0] > 0).long()).backward()

    job = paceline.distribute(model, optimizer) if loops else None
    if loops == 2:
        for step in job.steps(data, 8, steps=3):
            for x in step:
                learn(x, 5 * job.micro_batch)
            optimizer.step()
    else:
        for x in job.batches(data, 8, steps=3) if job else [data] * 3:
            learn(x, 5 * job.micro_batch if job else 0)
            optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize("loops", [1, 2])
def test_an_attack_on_some_micro_batches_gives_them_no_more_weight(start, loops):
    run = start(attacked, {"loops": loops}, workers=1, servers=0, microBatches=2)
    run.finish()
    torch.testing.assert_close(load_file(run.out.model), attacked())


def test_the_bodys_own_weight_overrides_the_loss(weigher, weights):
    squared_error(weights, "mean").backward()
    weigher.yield_to(1)
    squared_error(weights, "sum").backward()
    assert (weigher.finish(), weights.grad) == (None, 2 + 2 * 4)


def test_a_weight_cannot_undo_the_multiplying_of_a_sum(weigher):
    squared_error(torch.nn.Parameter(torch.ones(1)), "sum").backward()
    weigher.yield_to(0)
    with refused(r"job.weight\(\) before backward"):
        weigher.yield_to(1)
