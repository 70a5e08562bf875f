"""The built-in recommender equals plain PyTorch, however its files were saved."""

import csv
import ctypes
import gzip
import io
import itertools
import unicodedata

import numpy as np
import pytest
from safetensors.numpy import load_file

from e2e import reference
from e2e.harness.program import BAD_INPUT, ROOT, paceline
from e2e.harness.run import Run, failure, final_weights

HEADER = ["userId", "title", "genre", "year", "rating"]
GENRES = ["Drama", "Comédie", 'Film "noir"', "Kids, family", "a|b;c"]
WIDTHS = [6, 3]
SEED, STEPS, BATCH = 3, 50, 32


def ratings(count, users, seed):
    """Ids repeat within and across micro-batches, and each user has a taste."""
    random = np.random.default_rng(seed)
    rows = []
    for i in range(count):
        user, genre = int(random.integers(users)), int(random.integers(len(GENRES)))
        rating = round(1 + user % 4 + genre / 5 + random.normal(0, 0.1), 2)
        year = int(random.integers(1950, 2020))
        rows.append([(user - 9) * 10**17, f"Part {i},\nor so", GENRES[genre], year, rating])
    return rows


TRAIN = ratings(301, users=40, seed=0)
TEST = ratings(90, users=44, seed=1)  # Some of its users are new.


def text_of(rows, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def recommender(folder, train=None, test=None, **fields):
    """Writes the files, by default the clean ones, and returns a job that reads them."""
    (folder / "train.csv").write_bytes(text_of(TRAIN).encode() if train is None else train)
    (folder / "test.csv").write_bytes(text_of(TEST).encode() if test is None else test)
    embeddings = [
        {"column": column, "width": width, "deviation": 0.5}
        for column, width in zip(("userId", "genre"), WIDTHS, strict=True)
    ]
    model = {"embeddings": embeddings, "numeric": ["year"], "hidden": [12], "target": "rating"}
    return {
        "seed": SEED,
        "steps": STEPS,
        "batchSize": BATCH,
        "microBatches": 3,
        "workers": {"replicas": 2},
        "parameterServers": {"replicas": 2},
        "model": {"recommender": model},
        "data": {"csv": {name: str(folder / f"{name}.csv") for name in ("train", "test")}},
        "optimizer": {"adagrad": {"lr": 0.05}},
    } | fields


def id_of(cell):
    if isinstance(cell, int):
        return cell
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype = ctypes.c_int64
    return xxh3(cell.encode(), ctypes.c_size_t(len(cell.encode())))


def first_row(table, id_, width):
    key = reference.draw(SEED, *table.encode(), id_ % 2**64)
    units = [(reference.scramble((key + i) % 2**64) >> 40) / 2**24 for i in range(width)]
    return [(unit - 0.5) * 0.5 * 12**0.5 for unit in units]


class Plain:
    """The module of docs/models.md, with a row for each id of either file."""

    def __init__(self, torch, initial):
        nn = torch.nn
        self.torch = torch
        self.ids = [sorted({id_of(row[place]) for row in TRAIN + TEST}) for place in (0, 2)]
        self.module = nn.Module()
        self.module.embeddings = nn.ModuleList()
        for i, (ids, width) in enumerate(zip(self.ids, WIDTHS, strict=True)):
            rows = torch.tensor([first_row(f"embeddings.{i}.weight", id_, width) for id_ in ids])
            table = nn.Embedding.from_pretrained(rows, freeze=False, sparse=True)
            self.module.embeddings.append(table)
        self.module.mlp = nn.Sequential(nn.Linear(sum(WIDTHS) + 1, 12), nn.ReLU(), nn.Linear(12, 1))
        for name, weights in self.module.mlp.named_parameters(prefix="mlp"):
            weights.data = torch.tensor(initial[name])
        years = torch.tensor([[float(row[3])] for row in TRAIN])
        self.module.register_buffer("mean", years.mean(0))
        self.module.register_buffer("std", years.std(0, correction=0))

    def loss(self, rows):
        torch, module = self.torch, self.module
        users, _, genres, years, targets = zip(*rows, strict=True)
        inputs = [
            table(torch.tensor([ids.index(id_of(cell)) for cell in column]))
            for table, ids, column in zip(module.embeddings, self.ids, (users, genres), strict=True)
        ]
        inputs.append((torch.tensor(years)[:, None] - module.mean) / module.std)
        predictions = module.mlp(torch.cat(inputs, 1)).squeeze(1)
        return torch.nn.functional.mse_loss(predictions, torch.tensor(targets))


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(
    ("strategy", "algorithm", "of_dense", "of_tables", "options"),
    [
        ("hybrid", "adagrad", "Adagrad", "Adagrad", {"lr": 0.05, "eps": 1e-4}),
        ("ps", "adam", "Adam", "SparseAdam", {"lr": 0.01, "eps": 1e-4}),
        ("allreduce", "sgd", "SGD", "SGD", {"lr": 0.05}),
    ],
)
def test_it_follows_a_plain_loop(
    torch, launch, tmp_path, strategy, algorithm, of_dense, of_tables, options
):
    optimizer = {algorithm: options | {"weightDecay": 0.01}}
    run = launch(recommender(tmp_path, strategy=strategy, optimizer=optimizer))
    run.finish()
    paceline("export", run.out.path, "--step", 0, "-o", tmp_path / "initial")

    plain = Plain(torch, load_file(tmp_path / "initial"))
    optimizers = [
        getattr(torch.optim, of_dense)(plain.module.mlp.parameters(), weight_decay=0.01, **options),
        getattr(torch.optim, of_tables)(plain.module.embeddings.parameters(), **options),
    ]
    orders = (reference.epoch_order(len(TRAIN), SEED, epoch) for epoch in itertools.count())
    batches = (order[i : i + BATCH] for order in orders for i in range(0, len(order), BATCH))
    losses = []
    for batch in itertools.islice(batches, STEPS):
        loss = plain.loss([TRAIN[i] for i in batch])
        plain.module.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        losses.append(loss.item())

    assert [line["loss"] for line in run.out.ledger()] == pytest.approx(losses, abs=1e-4)
    rmse = plain.loss(TEST).sqrt().item()
    assert run.out.result()["metrics"] == pytest.approx({"testRmse": rmse}, abs=1e-4)
    expected, trained = plain.module.state_dict(), load_file(run.out.model)
    for i, place in enumerate((0, 2)):
        name = f"embeddings.{i}.weight"
        ids = trained.pop(f"{name}.ids").tolist()
        assert sorted(ids) == sorted({id_of(row[place]) for row in TRAIN}), "scoring makes no rows"
        expected[name] = expected[name][[plain.ids[i].index(id_) for id_ in ids]]
    assert trained.keys() == expected.keys()
    for name, weights in trained.items():
        np.testing.assert_allclose(weights, expected[name], rtol=0, atol=1e-4, err_msg=name)


def test_the_example_learns_from_the_files_that_it_is_given(launch, tmp_path):
    files = []
    for name, rows in (("train", ratings(8000, 40, 2)), ("test", ratings(500, 40, 3))):
        (tmp_path / name).write_text(text_of(rows, ["userId", "", "movieId", "", "rating"]))
        files += ["--set", f"spec.data.csv.{name}={tmp_path / name}"]
    run = launch(ROOT / "examples/movielens.yaml", *files)
    run.finish()
    assert run.out.result()["metrics"]["testRmse"] < 0.2  # The mean rating scores 1.15.


def from_a_spreadsheet(rows):
    text = text_of(rows, delimiter=";", lineterminator="\r\n")
    return f'Ratings, "2016;;;;\r\n;;;;\r\n{text};;;;\r\n'.encode("utf-8-sig")


def reordered(rows):
    header = [f" {name.upper()} " for name in reversed(HEADER)]
    text = text_of([row[::-1] for row in rows], header, delimiter="|", quoting=csv.QUOTE_ALL)
    return gzip.compress(text.replace("\n", "\r").encode())


def as_unicode_text(rows):
    return text_of(rows, delimiter="\t", lineterminator="\r\n\r\n").encode("utf-16")


def decomposed(rows):
    return unicodedata.normalize("NFD", text_of(rows)).encode()


def as_a_tsv_with_stray_quotes(rows):
    titles = {10: '"Big', 80: '12"'}
    rows = [[row[0], titles.get(i, "Up"), *row[2:]] for i, row in enumerate(rows)]
    return "".join("\t".join(map(str, row)) + "\n" for row in [HEADER, *rows]).encode()


@pytest.fixture(scope="module")
def clean_result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    one = {"replicas": 1}
    with Run(recommender(folder, workers=one, parameterServers=one), folder / "out") as run:
        run.finish()
        return run.out.result()


@pytest.mark.parametrize(
    "save", [from_a_spreadsheet, reordered, as_unicode_text, decomposed, as_a_tsv_with_stray_quotes]
)
def test_other_spellings_on_other_processes_give_the_same_bytes(
    launch, tmp_path, clean_result, save
):
    run = launch(recommender(tmp_path, save(TRAIN), save(TEST)))
    assert run.finish() == clean_result["weightsDigest"]
    assert run.out.result()["metrics"] == clean_result["metrics"]


@pytest.mark.parametrize("delimiter", [",", " "])
def test_ids_that_numpy_saved_are_their_numbers(launch, tmp_path, delimiter):
    file = io.BytesIO()
    header = delimiter.join(["userId", "genre", "year", "rating"])
    np.savetxt(file, [[7, 1, 2000, 3], [100000, 2, 2001, 4]], delimiter=delimiter, header=header)
    run = launch(recommender(tmp_path, file.getvalue(), file.getvalue()))
    assert sorted(final_weights(run)["embeddings.0.weight.ids"]) == [7, 100000]


FEW = "userId,genre,year,rating\n1,a,2000,3\n"
BAD_FILES = {
    "a word": ("test", FEW + "\n2,b,2001,good\n", "line 4, column 4 (rating): expected a number"),
    "a short row": ("train", FEW + "2,b,2001\n", "line 3 has 3 cells, but the header has 4"),
    "a missing column": (
        "train",
        FEW.replace("year", "yr"),
        'has no column "year"; line 1 has "userId", "genre", "yr", "rating"',
    ),
    "half a download": ("train", gzip.compress(FEW.encode())[:-9], "truncated"),
    "no file": ("test", None, "No such file or directory"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_named_before_any_training(launch, tmp_path, case):
    name, content, cause = BAD_FILES[case]
    spec, path = recommender(tmp_path), tmp_path / f"{name}.csv"
    path.unlink()
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    run = launch(spec)
    assert f"{path}: {cause}" in failure(run, BAD_INPUT)
    assert run.out.step() == 0
