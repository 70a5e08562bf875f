"""Tables, in what needs no job to be seen: bad input, and reading an exported one."""

import copy

import numpy as np
import pytest
from safetensors.numpy import save_file

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch import nn, optim  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import paceline  # noqa: E402
from e2e.python.refusals import refused  # noqa: E402

IDS = torch.tensor([0, 2, 2])

pytestmark = pytest.mark.usefixtures("no_last_words")


def plain(**options):
    return nn.Embedding(3, 2, sparse=True, **options)


def keyed(**options):
    return paceline.Embedding(2, **options)


def bodies(table, make_optimizer=optim.SGD, steps=1, **options):
    """Yields the optimizer in each, and steps it afterwards."""
    model = nn.ModuleDict({"movies": table})
    optimizer = make_optimizer(model.parameters())
    job = paceline.distribute(model, optimizer, **options)
    for _ in job.batches(range(1), steps=steps):
        yield optimizer
        optimizer.step()


def tied():
    model = nn.Sequential(plain(), nn.Linear(2, 3, bias=False))
    model[1].weight = model[0].weight
    return model


def replaced():
    table = keyed()
    table.weight = nn.Parameter(torch.ones(3, 2))
    return table


class OwnSGD(optim.SGD):
    def step(self, closure=None):
        super().step()


@pytest.mark.parametrize(
    ("make", "make_optimizer", "words"),
    [
        (plain, optim.Adam, "movies.weight has sparse gradients.*this Adam.*SparseAdam"),
        (plain, optim.NAdam, "this NAdam does not take"),
        (plain, lambda p: optim.Adagrad(p, weight_decay=0.1), "no weight_decay"),
        (lambda: plain(max_norm=1), optim.SGD, "max_norm would change movies.weight"),
        (lambda: plain(scale_grad_by_freq=True), optim.SGD, "scale_grad_by_freq"),
        (lambda: nn.EmbeddingBag(3, 2, mode="max", sparse=True), optim.SGD, "mode='max'"),
        (lambda: plain().double(), optim.SGD, "movies.weight is float64"),
        (tied, optim.SparseAdam, "give movies.0.weight to Adam"),
        (keyed, optim.AdamW, "movies.weight is a paceline.Embedding.*this AdamW.*SparseAdam"),
        (keyed, lambda p: optim.SGD(p, momentum=0.9), "without momentum"),
        (keyed, OwnSGD, "this OwnSGD cannot train"),
        (keyed, lambda _: optim.SGD([nn.Parameter(torch.ones(1))]), "in no optimizer"),
        (replaced, optim.SGD, "use the same module"),
    ],
)
def test_what_cannot_be_a_table(make, make_optimizer, words):
    with refused(words):
        list(bodies(make(), make_optimizer))


def test_a_frozen_embedding_may_be_in_any_optimizer():
    table = plain().requires_grad_(False)
    for _ in bodies(table, optim.AdamW):
        assert torch.equal(table(IDS), table.weight[IDS])


@pytest.mark.parametrize(
    "options",
    [
        *({"embedding_dim": dim} for dim in (0, 1.5)),
        *({"std": std} for std in (-1, float("nan"))),
        *({"admit_after": count} for count in (0, 2**32)),
        {"evict_after": 0},
        {"padding_idx": 2**64},
    ],
    ids=str,
)
def test_bad_arguments_of_a_keyed_table(options):
    with refused(f"{next(iter(options))} must be"):
        paceline.Embedding(**{"embedding_dim": 2} | options)


USES = {
    "looks up too far": (lambda t: t(IDS + 1), "the id 3 is out of range for movies.weight"),
    "looks up below 0": (lambda t: t(IDS - 5), "the id -[35] is out of range for movies.weight"),
    "looks up floats": (lambda t: t(IDS.float()), "whole numbers as ids, not .*float32"),
    "looks up a list": (lambda t: t([1]), "not a list"),
    "renormalizes": (lambda t: F.embedding(IDS, t.weight, max_norm=1), "max_norm"),
    "multiplies": (lambda t: t(IDS) @ t.weight.T, "reads all of movies.weight.*sparse=False"),
    "indexes": (lambda t: t.weight[0], "reads all of"),
    "stacks": (lambda t: torch.stack(tensors=[t.weight]), "reads all of"),
    "saves": (lambda t: t.state_dict(), "job.once"),
    "copies": (copy.deepcopy, "reads all of"),
    "initializes": (lambda t: t.reset_parameters(), "changed movies.weight itself"),
    "assigns": (lambda t: setattr(t.weight, "data", torch.ones(3, 2)), "changed movies.weight"),
    "assigns a row": (lambda t: t.weight.__setitem__(0, 1.0), "changed movies.weight"),
    "writes a result": (lambda t: torch.ones(3, 2, out=t.weight), "changed movies.weight"),
}


@pytest.mark.parametrize("use", USES)
def test_a_body_that(use):
    act, words = USES[use]
    table = plain()
    with refused(words):
        for _ in bodies(table):
            act(table)
    assert type(table.weight) is nn.Parameter and not vars(table.weight)


def test_a_tables_group_may_not_take_up_weight_decay():
    with refused("movies.weight is a table.*group of its own"):
        for optimizer in bodies(plain()):
            optimizer.param_groups[0]["weight_decay"] = 0.1


def test_a_keyed_table_is_neither_read_nor_copied_nor_trained_without_a_job():
    table = keyed()
    with refused("only in the body"):
        copy.deepcopy(table)(IDS).sum().backward()
    for _ in bodies(table):
        with refused("call it with ids"):
            table.weight.norm()
    with refused("open_table"):
        copy.deepcopy(table)
    assert table.state_dict()["weight"].shape == (0, 2)


def test_first_values_have_their_deviation_and_follow_from_the_name_and_the_id():
    model = nn.ModuleDict({name: paceline.Embedding(50, std=0.2) for name in "ab"})
    paceline.distribute(model, optim.SGD(model.parameters()))
    ids = torch.arange(1000) << 40
    a, b = (model[name](ids).detach() for name in "ab")

    assert (a.mean(), a.std()) == pytest.approx((0, 0.2), abs=0.003)
    assert (a * b).mean() == pytest.approx(0, abs=0.001)
    assert len(a.unique(dim=0)) == len(ids)
    assert torch.equal(model["a"](ids.flip(0)), a.flip(0))


@pytest.mark.parametrize("make", [plain, keyed])
def test_a_body_may_clear_its_gradient_and_measure_it(make):
    table = make()
    for optimizer in bodies(table, lambda p: optim.SGD(p, lr=1), clip_grad_norm=100):
        before = table(torch.arange(3)).detach()
        table(IDS).sum().backward()
        optimizer.zero_grad(set_to_none=False)
        table(IDS[:1]).sum().backward()
        assert nn.utils.clip_grad_norm_(table.parameters(), 100) == pytest.approx(2**0.5)

    torch.testing.assert_close(before - table(torch.arange(3)), torch.eye(3)[:, [0, 0]])


def test_tables_that_share_a_gradient_are_unscaled_once():
    model = nn.ModuleList([plain(), keyed()])
    optimizer, scaler = optim.SGD(model.parameters(), lr=1), torch.amp.GradScaler("cpu")
    job = paceline.distribute(model, optimizer, scaler=scaler)
    for ids in job.batches([1]):
        before = model[0](ids) + model[1](ids)
        scaler.scale((before * torch.tensor([1, 3])).sum()).backward()
        scaler.step(optimizer)

    torch.testing.assert_close(before - model[0](ids) - model[1](ids), torch.tensor([[2.0, 6.0]]))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: torch.compile(model, backend="eager"),
        lambda model: lambda ids: checkpoint(model, ids, use_reentrant=False),
    ],
    ids=["compiled", "recomputed"],
)
@pytest.mark.parametrize("make", [plain, keyed])
def test_lookups_may_be(wrap, make):
    model = nn.Sequential(make(), nn.Identity())
    for _ in bodies(model, lambda p: optim.SGD(p, lr=0.5)):
        wrap(lambda ids: model(ids).square().sum())(torch.tensor([0, 2])).backward()

    assert model(torch.arange(3)).any(dim=1).tolist() == [False, True, False]


def scramble(x):
    x = (x + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


@pytest.mark.parametrize("size", [0, 1, 2, 3, 1000])
def test_an_exported_table_finds_each_of_its_ids_and_no_other(tmp_path, size):
    ids = sorted(range(-size, size, 2), key=scramble)
    rows = np.array([[each, 0.5] for each in ids], np.float32).reshape(size, 2)
    save_file({"t": rows, "t.ids": np.array(ids, np.int64)}, tmp_path / "file")
    wanted = np.arange(-size - 2, size + 2).reshape(2, -1)

    got, found = paceline.open_table(tmp_path / "file", "t").lookup(wanted)

    assert np.array_equal(found, np.isin(wanted, ids))
    assert np.array_equal(got, np.stack([wanted * found, 0.5 * found], axis=-1))


def test_an_exported_table_takes_ids_by_their_bits_and_says_what_is_wrong(tmp_path):
    path, rows = tmp_path / "file", np.float32([[1, 2], [3, 4]])
    save_file({"plain": rows, "t": rows[:1], "t.ids": np.int64([-1])}, path, metadata={"a": "b"})
    table = paceline.open_table(path, "t")

    assert table.lookup([2**64 - 1, -1, 1])[1].tolist() == [True, True, False]
    assert table.lookup(np.uint64(2**64 - 1))[0].tolist() == [1, 2]
    assert table.lookup([])[0].shape == (0, 2)
    got, found = paceline.open_table(path, "plain").lookup([1, 2, -1])
    assert (got.tolist(), found.tolist()) == ([[3, 4], [0, 0], [0, 0]], [True, False, False])
    with pytest.raises(TypeError, match="whole numbers"):
        table.lookup([1.5])
    with pytest.raises(KeyError, match=r"no table users\. Its matrices are: plain, t"):
        paceline.open_table(path, "users")
    with pytest.raises(ValueError, match="not a safetensors file"):
        paceline.open_table(__file__, "t")
