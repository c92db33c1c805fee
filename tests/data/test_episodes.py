import math

import pytest
import torch
from scipy import stats
from torch.utils.data import DataLoader

from fastvrf.data import augment, choice, classes
from fastvrf.data.classes import ClassTasks
from fastvrf.data.datasets import periodic, sine
from fastvrf.data.datasets.qmul import PoseTasks
from fastvrf.data.episodes import TaskShape
from fastvrf.data.generators import indexed_uniforms
from fastvrf.errors import InputError

CPU = torch.device("cpu")
COUNTS = torch.tensor([6, 9, 5, 7, 8, 6])


def numbered(counts=COUNTS):
    """Unequal classes, whose inputs are (class, row)."""
    owners = torch.arange(len(counts)).repeat_interleave(counts)
    inputs = torch.stack([owners, torch.arange(len(owners))], 1).float()
    return ClassTasks._in_order("train", [chr(97 + i) for i in range(len(counts))], counts, inputs)


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def pictures(augmentation, channels=1, counts=COUNTS):
    inputs = noise(int(counts.sum()), channels, 8, 8)
    return ClassTasks._in_order("train", list("abcdef"), counts, inputs, augmentation)


SOURCES = pytest.mark.parametrize(
    ("tasks", "shape"),
    [
        (pictures(augment.HANDWRITING), TaskShape(3, 2, 3)),
        (pictures(augment.ANY_PEN), TaskShape(3, 2, 3)),
        (pictures(augment.PHOTOGRAPHS, 3, 10 * COUNTS), TaskShape(3, 2, 3)),
        (sine.load(None, "train", CPU), TaskShape(1, 5, 2)),
        (periodic.load(None, "train", CPU), TaskShape(1, 5, 2)),
        (PoseTasks("train", ["a", "b"], noise(2 * 7 * 19, 1, 4, 4)), TaskShape(1, 5, 2)),
    ],
    ids=["handwriting", "any pen", "photographs", "sine", "periodic", "poses"],
)
SIZES = pytest.mark.parametrize("counts", [COUNTS, COUNTS + 30], ids=["by keys", "by ranks"])


@SOURCES
def test_an_episode_depends_on_the_seed_and_its_index_alone(tasks, shape):
    batch = tasks.sample(shape, 7, range(2, 9), augment=True)
    torch.manual_seed(123)
    alone = tasks.sample(shape, 7, range(5, 6), augment=True)
    torch.testing.assert_close([part[3] for part in batch], [part[0] for part in alone])
    assert not torch.equal(batch.query_x[3], batch.query_x[4])
    assert not torch.equal(alone.query_x, tasks.sample(shape, 8, range(5, 6), True).query_x)


class Indexed(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return numbered().sample(TaskShape(3, 1, 1), 0, range(index, index + 1)).query_x.tolist()


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_loader_workers_draw_the_same_episodes():
    assert list(DataLoader(Indexed(), None, num_workers=2)) == [Indexed()[i] for i in range(4)]


def test_the_random_stream_is_the_same_in_every_release():
    assert (indexed_uniforms(3, 1, range(5, 7), 2) * 1e6).long().tolist() == [
        [998197, 262678],
        [576054, 377881],
    ]


def test_episodes_are_the_same_in_every_release():
    rows = [
        numbered(counts).sample(TaskShape(2, 1, 2), 3, range(5, 6)).query_x[0, :, 1].tolist()
        for counts in (COUNTS, COUNTS + 30)
    ]
    assert rows == [[31, 8, 29, 6], [12, 177, 13, 147]]


@SIZES
def test_labels_match_inputs_and_nothing_is_drawn_twice(counts):
    episode = numbered(counts).sample(TaskShape(4, 2, 3), 0, range(200))
    assert episode.support_y.sum(1).eq(2).all()
    labels = torch.cat([episode.support_y.argmax(-1), episode.query_y], 1)
    owners, rows = torch.cat([episode.support_x, episode.query_x], 1).unbind(-1)
    assert torch.equal(labels[:, :, None] == labels[:, None], owners[:, :, None] == owners[:, None])
    assert rows.sort().values.diff().gt(0).all()


@SIZES
def test_classes_and_their_examples_are_equally_likely(counts):
    episode = numbered(counts).sample(TaskShape(2, 1, 3), 0, range(20_000))
    expected = (20_000 / 6 / counts.double()).repeat_interleave(counts)
    for rows in (episode.support_x[:, 0, 1], episode.query_x[:, -1, 1]):
        assert stats.chisquare(rows.long().bincount(), expected).pvalue > 1e-3


def test_the_work_of_sampling_does_not_grow_with_the_classes_sizes():
    huge = torch.full([1000], 10**9)
    tasks = ClassTasks._in_order("train", [""] * 1000, huge, torch.zeros(1, 1).expand(10**12, 1))
    assert tasks._choose(TaskShape(1000, 5, 15), 0, range(2)).unique().shape == (40_000,)


def pairs_of(groups):
    return ClassTasks(torch.arange(2.0 * groups), torch.arange(2 * groups) // 2)


def test_the_work_of_sampling_does_not_grow_with_the_number_of_classes(monkeypatch):
    tasks, counts = pairs_of(20_000), []

    def counted(seed, stream, indices, count):
        counts.append(len(indices) * count)
        return indexed_uniforms(seed, stream, indices, count)

    monkeypatch.setattr(classes, "indexed_uniforms", counted)
    batch = tasks.sample(TaskShape(5, 1, 1), 0, range(10))
    assert sum(counts) == 10 * 5 * 3
    assert torch.equal(batch.support_x // 2, batch.query_x // 2)
    assert torch.equal(
        tasks.sample(TaskShape(5, 1, 1), 0, range(7, 8)).query_x[0], batch.query_x[7]
    )


def test_episodes_of_many_classes_are_the_same_in_every_release():
    """Omniglot's 4,112 draw as they did for the published scores, in whichever batch."""
    rows = [
        pairs_of(groups).sample(TaskShape(2, 1, 1), 3, range(40)).query_x[-1, :, 0].tolist()
        for groups in (4112, 5000)
    ]
    assert rows == [[2275, 2776], [493, 8936]]


def test_every_ordered_choice_by_swaps_is_equally_likely():
    chosen = choice.by_swaps(indexed_uniforms(0, 0, range(12_000), 3), 5)
    assert chosen.sort().values.diff().gt(0).all()
    _, counts = chosen.unique(dim=0, return_counts=True)
    assert len(counts) == 5 * 4 * 3
    assert stats.chisquare(counts).pvalue > 1e-3


def test_labeled_examples_are_uniform_and_carry_their_classes():
    x, labels = numbered().labeled(100, 0, range(50), augment=False)
    assert torch.equal(labels, x[..., 0].long())
    assert stats.chisquare(x[..., 1].long().flatten().bincount(minlength=41)).pvalue > 1e-3


def test_a_labeled_batch_depends_on_the_seed_and_its_index_alone():
    tasks = pictures(augment.PHOTOGRAPHS, 3)
    batch, alone = tasks.labeled(9, 7, range(4), True), tasks.labeled(9, 7, range(3, 4), True)
    torch.testing.assert_close([part[3] for part in batch], [part[0] for part in alone])
    x, labels = tasks.labeled(9, 7, range(4), False)
    assert torch.equal(labels, batch[1])
    assert not torch.equal(x, batch[0])


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (TaskShape(7, 1, 1), "way is 7, but the train split has 6 classes"),
        (TaskShape(1, 1, 1), "from 2 to 6"),
        (TaskShape(2, 2, 4), "class c has 5 examples, but shot=2 and queries=4 need 6"),
    ],
)
def test_impossible_tasks_are_refused_with_the_numbers(shape, message):
    numbered().check(TaskShape(6, 2, 3))
    with pytest.raises(InputError, match=message):
        numbered().check(shape)


@SOURCES
def test_embedded_tasks_are_the_same_tasks(tasks, shape):
    raw = tasks.sample(shape, 0, range(4))
    embedded = tasks.embedded(lambda x: 2 * x.flatten(1)).sample(shape, 0, range(4))
    expected = raw._replace(
        support_x=2 * raw.support_x.flatten(2), query_x=2 * raw.query_x.flatten(2)
    )
    torch.testing.assert_close(embedded, expected)


def test_sines_have_the_papers_distribution():
    episode = sine.load(None, "test", CPU).sample(TaskShape(1, 1, 1), 0, range(20_000))
    torch.manual_seed(0)
    a, w, b, x = torch.rand(4, 20_000)
    x = 10 * x - 5
    y = (0.1 + 4.9 * a) * torch.sin((0.8 + 0.4 * w) * x + math.pi * b)
    ours_x, ours_y = episode.query_x.flatten(), episode.query_y.flatten()
    for ours, theirs in [(ours_x, x), (ours_y, y), (ours_y * ours_x.cos(), y * x.cos())]:
        assert stats.ks_2samp(ours, theirs).pvalue > 1e-3


def test_sine_splits_hold_different_tasks():
    splits = [sine.load(None, split, CPU) for split in ("train", "val", "test")]
    targets = torch.cat([s.sample(TaskShape(1, 1, 1), 0, range(9)).query_y for s in splits])
    assert len(targets.unique()) == 27


def test_large_images_are_embedded_a_few_at_a_time():
    tasks = ClassTasks._in_order("train", ["a", "b"], torch.tensor([4, 4]), noise(8, 3, 224, 224))
    batches = tasks.embedded(lambda x: torch.full([len(x), 1], len(x))).inputs
    assert batches.flatten().tolist() == [3] * 6 + [2] * 2
