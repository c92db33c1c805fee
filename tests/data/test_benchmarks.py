"""The published sets of photographs and characters, on generated copies and on real ones."""

import shutil

import pytest
import torch
from PIL import Image, ImageOps

from fastvrf.data import load_dataset
from fastvrf.data.datasets import cifar_fs, omniglot
from fastvrf.data.episodes import SPLITS
from fastvrf.errors import InputError
from tests.data import layouts
from tests.data.fixtures import SMALL_SPLIT


def load(name, data, split="val"):
    return load_dataset(name, split, data=data)


@pytest.mark.parametrize(
    ("write", "folder"),
    [
        (layouts.cifar_fs, "cifar_fs/cifar100"),
        (layouts.mini_imagenet, "mini-imagenet"),
        (layouts.mini_imagenet, "mini-imagenet/images"),
        (layouts.cub, "CUB_200_2011"),
        (layouts.emnist, "emnist/emnist"),
        (layouts.qmul, layouts.QMUL),
    ],
)
def test_a_zip_gives_what_its_folder_gives(write, folder, tmp_path):
    name = write(tmp_path)
    unpacked = load(name, tmp_path, "test")
    layouts.pack(tmp_path / folder)
    packed = load(name, tmp_path, "test")
    assert packed.names == unpacked.names
    assert torch.equal(packed.inputs, unpacked.inputs)


@pytest.mark.parametrize(
    ("write", "lost", "message"),
    [
        (layouts.cifar_fs, "cifar_fs/cifar100/data/val_3", "no images of class val_3"),
        (layouts.cifar_fs, "cifar_fs/cifar100/splits", "neither lists nor class folders"),
        (layouts.mini_imagenet, "mini-imagenet/images", r"val.csv lists n0000000500000000\.jpg"),
        (layouts.cub, "CUB_200_2011/images/007.Bird_7", "no images of class 007"),
        (layouts.cub, "CUB_200_2011/images", "no images of class 001"),
        (layouts.emnist, "emnist/emnist/60", "no images of class 60"),
    ],
)
def test_an_incomplete_copy_is_refused(write, lost, message, tmp_path):
    name = write(tmp_path)
    shutil.rmtree(tmp_path / lost)
    with pytest.raises(InputError, match=message):
        load(name, tmp_path)


def test_lists_saved_by_a_spreadsheet_give_the_same_or_name_the_cause(tmp_path):
    name, path = layouts.mini_imagenet(tmp_path), tmp_path / "mini-imagenet/val.csv"
    clean, (header, *rows) = load(name, tmp_path), path.read_text().split()
    path.write_text("\r\n".join([header, *reversed(rows), ",", ""]), "utf-8-sig")
    assert torch.equal(load(name, tmp_path).inputs, clean.inputs)
    for content, message in [
        (b"filename;label", "filename,label"),
        (header.encode("utf-16"), "not UTF-8"),
        (header.encode(), "val split has no classes"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            load(name, tmp_path)


def test_cub_is_split_by_index_and_its_masks_are_not_photographs(tmp_path):
    layouts.cub(tmp_path)
    layouts.write_class([tmp_path / "CUB_200_2011/segmentations/002.Bird_2/mask.png"], 0)
    splits = [load("cub", tmp_path, split) for split in SPLITS]
    indices = [[int(name[:3]) - 1 for name in tasks.names] for tasks in splits]
    assert indices == [list(range(0, 20, 2)), [1, 5, 9, 13, 17], [3, 7, 11, 15, 19]]
    assert splits[1].counts.tolist() == [3] * 5


def test_across_domains_all_of_mini_imagenet_trains_and_cub_tests(tmp_path):
    name = layouts.mini_imagenet_cub(tmp_path)
    assert load(name, tmp_path, "train").names == [f"n{number:08}" for number in range(15)]
    assert load(name, tmp_path, "test").names == load("cub", tmp_path, "test").names


def test_upright_omniglot_without_latin_trains_and_odd_emnist_tests(data, monkeypatch):
    name = layouts.emnist(data)
    monkeypatch.setitem(SMALL_SPLIT["train"], "Latin", (1, 26))
    tasks = load(name, data, "train")
    assert len(tasks.names) == 8
    assert torch.equal(tasks.inputs[-20:], load("omniglot", data, "test").inputs[80:100])
    assert load(name, data, "test").names == [str(number) for number in range(1, 62, 2)]


def test_omniglot_has_1597_characters_that_are_not_latin():
    names = [name for split in SPLITS for name in omniglot.list_characters(split)]
    assert sum(not name.startswith("Latin/") for name in names) == 1597


def test_emnist_in_either_color_gets_white_ink(tmp_path):
    name = layouts.emnist(tmp_path)
    white_ink = load(name, tmp_path).inputs
    for path in tmp_path.glob("emnist/**/*.png"):
        with Image.open(path) as image:
            ImageOps.invert(image).save(path)
    assert torch.equal(load(name, tmp_path).inputs, white_ink)
    assert white_ink.median() == 0


def test_real_cifar_fs(real_data):
    if not (real_data / "cifar_fs").is_dir():
        pytest.skip("FASTVRF_DATA holds no cifar_fs/")
    splits = [cifar_fs.list_classes(real_data, split) for split in SPLITS]
    assert [len(split) for split in splits] == [64, 16, 20]
    assert len({name for split in splits for name in split}) == 100
    tasks = load("cifar-fs", real_data)
    first = int(tasks.counts[: tasks.names.index("sea")].sum())
    red, _, blue = tasks.inputs[first : first + 200].float().mean((0, 2, 3))
    assert blue > red + 10


def test_real_emnist_is_white_on_black(real_data):
    if not (real_data / "emnist").is_dir():
        pytest.skip("FASTVRF_DATA holds no emnist/")
    tasks = load("omniglot-emnist", real_data)
    assert tasks.inputs.shape == (31 * 200, 1, 28, 28)
    assert 0.1 < tasks.inputs.float().mean() / 255 < 0.25
