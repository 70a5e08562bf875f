"""What a loop over an iterable dataset yields, against a plain DataLoader."""

import itertools
import random
import threading

import pytest

torch = pytest.importorskip("torch")

from torch.utils.data import ChainDataset, DataLoader, IterableDataset  # noqa: E402

import paceline  # noqa: E402
from e2e.python.programs import streamed  # noqa: E402
from e2e.python.refusals import refused  # noqa: E402

pytestmark = pytest.mark.usefixtures("no_last_words")


def new_job():
    model = torch.nn.Linear(1, 1)
    return paceline.distribute(model, torch.optim.SGD(model.parameters(), lr=0.1))


def epochs_of(dataset, batch_size, job=None, **options):
    """By epoch, its batches."""
    epochs = {}
    for step in (job or new_job()).steps(dataset, batch_size, collate_fn=list, **options):
        epochs.setdefault(step.epoch, []).extend(step)
    return epochs


def plain(dataset, batch_size, **options):
    return list(DataLoader(dataset, batch_size, collate_fn=list, **options))


def flat(batches):
    return list(itertools.chain.from_iterable(batches))


def numbered(sizes):
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return paceline.Shards([range(*each) for each in ends], iter)


class SeedsItself(IterableDataset):
    def __iter__(self):
        torch.manual_seed(4)
        return (torch.rand(()).item() for _ in range(20))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("make", [lambda: streamed.Reshuffled(20), SeedsItself])
def test_any_iterable_gives_a_data_loaders_batches(make, drop_last):
    reference = make()
    expected = {epoch: plain(reference, 6, drop_last=drop_last) for epoch in range(3)}
    assert epochs_of(make(), 6, epochs=3, drop_last=drop_last) == expected


def test_so_does_one_that_its_workers_share():
    dataset = ChainDataset([numbered([5, 9, 3])])
    expected = plain(dataset, 4, num_workers=2)
    assert expected != plain(dataset, 4)
    assert epochs_of(dataset, 4, num_workers=2) == {0: expected}


@pytest.mark.parametrize("dataset", [numbered([4, 6]), ChainDataset([numbered([10])])])
def test_steps_go_on_where_the_last_loop_stopped(dataset):
    job, (first, second, third) = new_job(), plain(dataset, 4)
    assert epochs_of(dataset, 4, job, steps=2) == {0: [first, second]}
    assert epochs_of(dataset, 4, job, steps=2) == {0: [third], 1: [first]}
    assert epochs_of(dataset, 4, job) == {2: [first, second, third]}
    assert epochs_of([7, 8], 4, job, steps=1) == {3: [[7, 8]]}
    assert job.step == 8


@pytest.mark.parametrize("seed", range(20))
def test_shards_give_each_sample_once_an_epoch(seed):
    draw = random.Random(seed)
    sizes = [draw.choice([0, 1, 8, 32, 75]) for _ in range(draw.randrange(40))] + [64]
    dataset, batch_size = numbered(sizes), draw.choice([1, 4, 16, 100])
    options = {"shuffle_buffer": draw.choice([1, 32, 128, None])}
    expected = plain(dataset, batch_size)
    assert epochs_of(dataset, batch_size, **options) == {0: expected}

    first, second = epochs_of(dataset, batch_size, epochs=2, shuffle=True, **options).values()
    for batches in (first, second):
        assert list(map(len, batches)) == list(map(len, expected))
        assert sorted(flat(batches)) == flat(expected)
    assert expected != first != second


def test_a_batch_is_drawn_from_many_shards():
    batches = epochs_of(numbered([1000] * 32), 64, shuffle=True, steps=50)[0]
    assert min(len({sample // 1000 for sample in batch}) for batch in batches) >= 12


def test_large_samples_make_a_small_buffer():
    read = []

    def images(file):
        for _ in range(100):
            read.append(file)
            yield torch.zeros(3, 512, 512)

    epochs_of(paceline.Shards(range(32), images), 2, shuffle=True, steps=1)
    assert len(read) == 32


def test_a_readers_draws_depend_on_neither_its_process_nor_the_script():
    own = random.Random()

    def noisy(file):
        return ((file, random.random(), own.random(), torch.rand(()).item()) for _ in range(30))

    dataset, options = paceline.Shards(range(20), noisy), {"shuffle": True, "shuffle_buffer": 64}
    first, second = epochs_of(dataset, 8, epochs=2, **options).values()
    assert len({number for sample in flat(first + second) for number in sample[1:]}) == 3 * 1200
    assert epochs_of(dataset, 8, num_workers=2, **options) == {0: first}


def test_samples_need_not_be_plain_data():
    locks = [threading.Lock() for _ in range(5)]
    job, batches = new_job(), []
    for step in job.steps(paceline.Shards([locks], iter), 3, collate_fn=len):
        batches += step
    assert batches == [3, 2]


def test_one_loop_and_evaluation_take_streams():
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    job, dataset, batches = paceline.distribute(model, optimizer), numbered([3, 2]), []
    for batch in job.batches(dataset, 2):
        batches.append(batch.tolist())
        optimizer.step()
    assert batches == job.evaluate(dataset, torch.Tensor.tolist, 2) == [[0, 1], [2, 3], [4]]


def test_a_loop_has_a_length_if_it_can_be_known():
    job = new_job()
    assert len(job.steps(SeedsItself(), 3, steps=11)) == 11
    with pytest.raises(TypeError, match="no len"):
        len(job.steps(SeedsItself(), 3))


class UsedUp(IterableDataset):
    def __init__(self):
        self.samples = iter(range(3))

    def __iter__(self):
        return self.samples


@pytest.mark.parametrize(
    ("dataset", "options", "words"),
    [
        (UsedUp(), {"epochs": 2}, "no batch 0 in epoch 1.*begin afresh"),
        (numbered([1]), {"drop_last": True}, "with drop_last, give a whole batch"),
        (SeedsItself(), {"shuffle": True}, "only a stream with shards can be shuffled"),
        (SeedsItself(), {"sampler": [1]}, "takes no sampler="),
        (numbered([1]), {"shuffle_buffer": 0}, "shuffle_buffer must be"),
        ([1, 2], {"shuffle_buffer": 10}, "is for streams"),
    ],
)
def test_bad_arguments(dataset, options, words):
    with refused(words):
        epochs_of(dataset, 2, **options)


@pytest.mark.parametrize(("files", "words"), [("data/*", "a list of files"), ([], "no files")])
def test_bad_lists_of_files(files, words):
    with refused(words):
        paceline.Shards(files, open)


@pytest.fixture
def stream(tmp_path):
    """Hugging Face's, of 6 files."""
    datasets = pytest.importorskip("datasets")
    streamed.write_shards(tmp_path, [30, 7, 50, 1, 22, 40])
    files = list(map(str, streamed.files(tmp_path)))
    return datasets.load_dataset("json", data_files=files, split="train", streaming=True)


@pytest.mark.integration
@pytest.mark.parametrize(
    "change",
    [
        lambda stream: stream,
        lambda stream: stream.filter(lambda row: row["id"] % 3).map(lambda row: {"x": -row["id"]}),
        lambda stream: stream.map(lambda row, index: {"index": index}, with_indices=True),
        lambda stream: stream.skip(9).take(100),
        lambda stream: stream.shuffle(seed=1).take(100),
    ],
    ids=["as loaded", "mapped", "indexed", "cut", "shuffled and cut"],
)
def test_hugging_faces_streams_give_a_data_loaders_batches(stream, change):
    expected = plain(change(stream), 8)
    assert epochs_of(change(stream), 8) == {0: expected}
    shuffled = flat(epochs_of(change(stream), 8, shuffle=True)[0])
    assert shuffled != flat(expected)
    assert sorted(map(str, shuffled)) == sorted(map(str, flat(expected)))


@pytest.mark.integration
def test_their_damaged_shard_is_named(stream, tmp_path):
    (tmp_path / "data/part-004.jsonl").write_text('{"id": 1}\n{"id": ')
    with pytest.raises(OSError, match=r"shard \S*part-004.jsonl cannot be read"):
        epochs_of(stream, 8)
