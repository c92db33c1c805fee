"""Data as it is downloaded: each layout gives the same tasks, or an error that names the cause."""

import pickle
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fastvrf.data import ClassTasks, load_dataset
from fastvrf.data.datasets import find_dataset, omniglot_emnist
from fastvrf.data.episodes import SPLITS
from fastvrf.errors import InputError
from tests.data import layouts


def load(name, data, split="test"):
    tasks = load_dataset(name, split, data=data)
    counts = tasks.counts.tolist() if isinstance(tasks, ClassTasks) else None
    return tasks.names, counts, tasks.inputs.numpy().tobytes()


def refused(name, data, message):
    with pytest.raises(InputError, match=message) as caught:
        load(name, data)
    assert "\n" not in str(caught.value)


def class_folders(top, name, counts=(64, 16, 20)):
    stem, file, side = ("n", "jpg", 40) if name == "mini-imagenet" else ("kind", "png", 32)
    splits = [split for split, count in zip(SPLITS, counts, strict=True) for _ in range(count)]
    for number, split in enumerate(splits):
        paths = [top / f"{split}/{stem}{number:08}/{number}_{i}.{file}" for i in range(2)]
        layouts.write_class(paths, number, (side, side))


def with_lists(top, data):
    """The same files in both layouts that have lists."""
    cifar, mini = data / "cifar_fs/cifar100", data / "mini-imagenet"
    (cifar / "splits/bertinetto").mkdir(parents=True)
    for split in SPLITS:
        shutil.copytree(top / split, cifar / "data", dirs_exist_ok=True)
        shutil.copytree(top / split, mini / "images", dirs_exist_ok=True)
        names = [path.name for path in (top / split).iterdir()]
        (cifar / f"splits/bertinetto/{split}.txt").write_text("\n".join(names))
        rows = [f"{path.name},{path.parent.name}" for path in (top / split).glob("*/*")]
        (mini / f"{split}.csv").write_text("\n".join(["filename,label", *rows]))


@pytest.mark.parametrize(
    ("name", "archive"), [("cifar-fs", "CIFAR-FS"), ("mini-imagenet", "miniImageNet")]
)
def test_class_folders_give_what_the_lists_give(name, archive, tmp_path):
    top = tmp_path / "sets/unzipped/any name"
    class_folders(top, name)
    with_lists(top, tmp_path / "listed")
    for split, data in zip(SPLITS, [top, *top.parents], strict=False):
        assert load(name, data, split) == load(name, tmp_path / "listed", split)
    layouts.pack(top.rename(top.with_name(archive)))
    for data in (top.parent, top.with_name(f"{archive}.zip")):
        assert load(name, data) == load(name, tmp_path / "listed")


def test_one_set_is_never_taken_for_another(tmp_path):
    class_folders(tmp_path / "a", "cifar-fs")
    class_folders(tmp_path / "b", "mini-imagenet")
    class_folders(tmp_path / "fc100", "cifar-fs", (60, 20, 20))
    class_folders(tmp_path / "tiered", "mini-imagenet", (65, 17, 21))
    assert load("cifar-fs", tmp_path) == load("cifar-fs", tmp_path / "a")
    assert load("mini-imagenet", tmp_path) == load("mini-imagenet", tmp_path / "b")
    for name, others in [("cifar-fs", ["b", "fc100"]), ("mini-imagenet", ["a", "tiered"])]:
        for other in others:
            refused(name, tmp_path / other, "it is not in data=")
    for name in ("cub", "qmul", "omniglot-emnist"):
        refused(name, tmp_path, "it is not in data=")
    (tmp_path / "a").rename(tmp_path / "mini-imagenet")
    refused("mini-imagenet", tmp_path, "holds CIFAR-FS, not miniImageNet")


def test_a_layout_that_other_sets_share_is_not_enough(tmp_path):
    layouts.write_class([tmp_path / "images/001.ak47/0.jpg"], 0)
    for split in SPLITS:
        (tmp_path / f"{split}.csv").write_text("filename,label\n0.jpg,001.ak47\n")
    for number in range(64):
        layouts.write_class([tmp_path / f"numbered/{number}/0.png"], number)
    for name in ("cub", "mini-imagenet", "omniglot-emnist"):
        refused(name, tmp_path, "it is not in data=")


def test_two_copies_or_an_incomplete_one_are_refused(tmp_path):
    class_folders(tmp_path / "a", "cifar-fs")
    (tmp_path / "link").symlink_to(tmp_path / "a")
    load("cifar-fs", tmp_path)
    (tmp_path / "link").unlink()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    refused("cifar-fs", tmp_path, "both .*a and .*b ")
    for copy in "ab":
        shutil.copytree(tmp_path / copy, tmp_path / "c/cifar100" / copy)
    refused("cifar-fs", tmp_path / "c", "both .*a and .*b hold class folders")
    (tmp_path / "a/val/kind00000070").rename(tmp_path / "a/val/kind00000000")
    refused("cifar-fs", tmp_path / "a", "is in both the train and val splits")
    shutil.rmtree(tmp_path / "a/val/kind00000000")
    refused("cifar-fs", tmp_path / "a", "15 classes in val/, but CIFAR-FS has 16")
    shutil.rmtree(tmp_path / "b/test")
    refused("cifar-fs", tmp_path / "b", "0 classes in test/")


@pytest.mark.parametrize(
    ("write", "folder"),
    [
        (layouts.cifar_fs, "cifar_fs"),
        (layouts.cifar_fs, "cifar_fs/cifar100"),
        (layouts.mini_imagenet, "mini-imagenet"),
        (layouts.cub, "CUB_200_2011"),
        (layouts.emnist, "emnist"),
        (layouts.emnist, "emnist/emnist"),
        (lambda data: "omniglot", "omniglot"),
    ],
)
def test_data_may_be_the_sets_own_folder_under_any_name(write, folder, data, monkeypatch):
    name = write(data)
    expected = load(name, data)
    assert load(name, data / folder) == expected
    monkeypatch.chdir((data / folder).rename(data.parent / "renamed"))
    assert load(name, Path()) == expected


def test_qmul_as_downloaded_or_as_bare_subjects_follows_the_same_lists(tmp_path):
    expected, lists = load(layouts.qmul(tmp_path), tmp_path), tmp_path / "qmul"
    archive = Path(shutil.make_archive(tmp_path / "QMULFaceDataset", "zip", tmp_path, layouts.QMUL))
    bare = (tmp_path / layouts.QMUL / "Set1_Greyscale").rename(tmp_path / "faces")
    (tmp_path / layouts.QMUL).rmdir()
    assert load("qmul", tmp_path) == expected
    archive = archive.rename(lists / archive.name)
    assert load("qmul", tmp_path) == load("qmul", lists) == load("qmul", archive) == expected
    archive.unlink()
    assert load("qmul", tmp_path) == expected
    shutil.copytree(lists, bare, dirs_exist_ok=True)
    assert load("qmul", bare) == expected


@pytest.mark.parametrize("inside", ["CUB_200_2011", "."])
def test_the_cub_tgz_is_copied_once_and_a_broken_one_is_named(inside, tmp_path):
    source, archive = tmp_path / "source", tmp_path / "sets/CUB_200_2011.tgz"
    expected = load(layouts.cub(source), source)
    Path(shutil.make_archive(archive, "gztar", source, inside)).rename(archive)
    assert load("cub", archive.parent) == expected
    (copy,) = tmp_path.glob("cache/archive-*")
    written = copy.stat().st_mtime_ns
    assert load("cub", archive) == expected
    assert copy.stat().st_mtime_ns == written
    whole = archive.read_bytes()
    for content in (whole[: len(whole) // 2], whole[:-4], b"<h1>Log in</h1>"):
        archive.write_bytes(content)
        refused("cub", archive.parent, r"CUB_200_2011\.tgz is not a whole \.tgz")
    assert list(tmp_path.glob("cache/*archive-*")) == [copy]
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    refused("cub", archive.parent, "cannot copy .* to the cache .* unpack it")


def test_torchvisions_omniglot_is_read_and_completed_where_it_is(data):
    expected = load("omniglot", data)
    folder = (data / "omniglot").rename(data / "omniglot-py")
    shutil.unpack_archive(folder / "images_background.zip", folder)
    assert load("omniglot", data) == expected
    (folder / "images_evaluation.zip").unlink()
    refused("omniglot", data, r"omniglot-py.images_evaluation\.zip .* could not download")


def test_torchvisions_emnist_gives_the_first_of_each_class_upright(tmp_path, monkeypatch):
    name, raw = layouts.emnist(tmp_path / "subset"), tmp_path / "sets/EMNIST/raw"
    monkeypatch.setattr(omniglot_emnist, "EXAMPLES_PER_CLASS", layouts.EXAMPLES)
    rows = [(label, i) for i in (0, 1, 2, 0) for label in reversed(range(62))]
    paths = [tmp_path / f"subset/emnist/emnist/{label}/{i}.png" for label, i in rows]
    pixels = b"".join(np.array(Image.open(path)).T.tobytes() for path in paths)
    raw.mkdir(parents=True)
    images = raw / "emnist-byclass-test-images-idx3-ubyte"
    labels = raw / "emnist-byclass-test-labels-idx1-ubyte"
    images.write_bytes(struct.pack(">4I", 2051, len(rows), 28, 28) + pixels)
    labels.write_bytes(struct.pack(">2I", 2049, len(rows)) + bytes(label for label, _ in rows))
    for data in (raw, *raw.parents[:2]):
        assert load(name, data) == load(name, tmp_path / "subset")
    images.write_bytes(images.read_bytes()[:-784])
    refused(name, raw, "images-idx3-ubyte in .* is not a whole IDX file")
    labels.unlink()
    refused(name, raw, "no emnist-byclass-test-labels-idx1-ubyte")


@pytest.fixture(params=["class_dict", "labels"])
def converted(request, tmp_path):
    """The manual's snippet, run on pickles of a common kind; and the test split's images."""
    page, names = (Path(__file__).parents[2] / "docs/data.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(import pickle.*?)```", page, re.DOTALL)[1], names)
    for first, split in zip((10, 20, 30), SPLITS, strict=True):
        images = np.random.default_rng(first).integers(0, 256, (15, 32, 32, 3), np.uint8)
        rows = {f"n{first + i}": [3 * i, 3 * i + 1, 3 * i + 2] for i in range(5)}
        stored = {
            "class_dict": {"image_data": images, "class_dict": rows},
            "labels": {"data": images, "labels": [first + i // 3 for i in range(15)]},
        }[request.param]
        (tmp_path / split).write_bytes(pickle.dumps(stored, 2))
    names["pickles_to_npz"](tmp_path / "set.npz", **{split: tmp_path / split for split in SPLITS})
    return tmp_path / "set.npz", torch.from_numpy(images).permute(0, 3, 1, 2)


def test_the_manual_turns_pickles_into_arrays(converted):
    path, images = converted
    with np.load(path) as arrays:
        assert np.array_equal(arrays["test_features"], images)
        assert np.unique(arrays["test_labels"], return_counts=True)[1].tolist() == [3] * 5


def test_converted_pickles_load_as_images(converted):
    path, images = converted
    assert find_dataset(str(path)).input_shape == (3, 32, 32)
    inputs = load_dataset(path, "test").inputs
    assert inputs.dtype == torch.uint8
    assert torch.equal(inputs, images)
