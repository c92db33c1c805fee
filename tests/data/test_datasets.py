import pytest
import torch
from PIL import Image

from fastvrf.data import load_dataset
from fastvrf.data.datasets import DATASETS, find_dataset, photos
from fastvrf.data.episodes import SPLITS, TaskShape
from fastvrf.errors import InputError
from tests.data import layouts

CPU = torch.device("cpu")


@pytest.mark.parametrize("write", layouts.LAYOUTS)
def test_every_layout_gives_tasks_of_its_shape_and_keeps_test_classes_apart(write, data):
    dataset = find_dataset(write(data))
    splits = {split: dataset.load(data, split, CPU) for split in SPLITS}
    shape = TaskShape(5 if dataset.has_classes else 1, 1, 2)
    for tasks in splits.values():
        tasks.check(shape)
        episode = tasks.sample(shape, 0, range(3), augment=True)
        assert episode.query_x.shape == (3, 2 * shape.way, *dataset.input_shape)
        assert episode.support_y.shape == (3, shape.way, shape.way)
        assert episode.query_x.dtype == episode.support_y.dtype == torch.float32
    assert set(splits["test"].names).isdisjoint(splits["train"].names + splits["val"].names)
    if dataset.has_classes:  # the nearest support point is of the query's class
        x, _, query, labels = splits["test"].sample(shape, 0, range(3))
        assert torch.equal(torch.cdist(query.flatten(2), x.flatten(2)).argmin(-1), labels)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("cifar-fs", "cifar_fs/cifar100.zip"),
        ("cub", "CUB_200_2011/images/"),
        ("mini-imagenet", "mini-imagenet/, holding train.csv"),
        ("mini-imagenet-cub", "CUB_200_2011/images/"),
        ("omniglot-emnist", "emnist/emnist.zip"),
        ("qmul", "Set1_Greyscale/"),
    ],
)
def test_an_absent_data_set_names_its_layout(name, layout, tmp_path):
    for data, problem in [(None, "no data is given"), (tmp_path, f"not in data={str(tmp_path)!r}")]:
        with pytest.raises(InputError) as caught:
            load_dataset(name, "test", data=data)
        assert problem in str(caught.value)
        assert layout in str(caught.value)


def test_photographs_take_any_size_and_each_size_has_its_own_cache(tmp_path):
    name = layouts.cub(tmp_path)
    for size, side in [(None, 84), (224, 224), (16, 16)]:
        dataset = find_dataset(name, size)
        assert dataset.load(tmp_path, "val", CPU).inputs.shape == (15, 3, side, side)
        assert dataset.input_shape == (3, side, side)
    assert find_dataset("omniglot", 28) is DATASETS["omniglot"]


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("imagenet", None, "'imagenet'; it must be one of cifar-fs, .* a folder"),
        ("", None, "it must be one of"),
        ("absent.npz", None, "cannot read absent.npz .* No such file"),
        ("omniglot", 84, r"only photographs .* \[1, 28, 28\]"),
        ("sine", 1, "only photographs"),
        ("cub", 0, "from 16 to 512"),
        ("cub", 513, "from 16 to 512"),
    ],
)
def test_unknown_names_and_impossible_sizes_are_refused(name, size, message):
    with pytest.raises(InputError, match=message):
        find_dataset(name, size)


def test_a_split_too_large_for_memory_is_refused_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "MAX_BYTES", 15 * 3 * 84 * 84 - 1)
    monkeypatch.setattr(Image, "open", lambda *_, **__: pytest.fail("decoded"))
    with pytest.raises(InputError, match=r"15 images at 84 pixels .* limit"):
        find_dataset(layouts.photos(tmp_path)).load(None, "train", CPU)
