"""A user's folder of photographs, and the rule that splits a user's classes."""

import unicodedata
from pathlib import Path

import pytest

from fastvrf.data import load_dataset
from fastvrf.data.episodes import SPLITS
from fastvrf.data.splits import split_classes
from fastvrf.errors import InputError
from tests.data import layouts


def split(names):
    return [split_classes(names, part, Path("photos")) for part in SPLITS]


def load(folder, part):
    return load_dataset(folder, part, image_size=16)


def write(folder, *classes):
    for number, name in enumerate(classes):
        layouts.write_class([folder / name / "a.png"], number)


@pytest.mark.parametrize("sizes", [[2, 2, 2], [4, 3, 3], [5, 5, 5], [15, 5, 5], [64, 16, 20]])
def test_every_class_is_in_one_split(sizes):
    names = [str(number) for number in range(sum(sizes))]
    parts = split(names)
    assert [len(part) for part in parts] == sizes
    assert sorted(name for part in parts for name in part) == sorted(names)


def test_the_split_is_the_same_in_every_release_whatever_the_order():
    # The SHA-256 digests begin d 18, f 25, c 2e, b 3e, e 3f, a ca.
    assert split("abcdef") == split("fedcba") == [["e", "a"], ["c", "b"], ["d", "f"]]


def test_the_split_does_not_depend_on_how_accents_are_stored():
    names = [f"café {number}" for number in range(20)]
    apart = split([unicodedata.normalize("NFD", name) for name in names])
    assert [[unicodedata.normalize("NFC", name) for name in p] for p in apart] == split(names)


def test_too_few_classes_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"5 classes.* at least 6"):
        load(layouts.photos(tmp_path, 5), "train")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "photos"


def test_a_users_own_split_is_followed(folder):
    write(folder, "Train/a", "Train/b", "test/c", "test/d")
    assert [load(folder, part).names for part in ("train", "test")] == [["a", "b"], ["c", "d"]]
    with pytest.raises(InputError, match="has train/ and test/, but no val/"):
        load(folder, "val")
    write(folder, "validation/e")
    assert load(folder, "val").names == ["e"]
    write(folder, "test/a")
    with pytest.raises(InputError, match="'a' is in both the train and test splits"):
        load(folder, "train")


def test_a_class_may_be_called_train(folder):
    names = ["bus", "car", "ship", "test", "train", "van"]
    write(folder, *names)
    assert sorted(name for part in SPLITS for name in load(folder, part).names) == names


def test_a_corrupt_photo_or_a_dead_link_is_named(folder):
    write(folder, *"abcdef")
    (folder / "a/b.jpg").write_text("<html>")
    (folder / "d/b.jpg").symlink_to(folder / "gone.jpg")
    for part, name in [("train", "a"), ("test", "d")]:
        with pytest.raises(InputError, match=rf"{name}/b\.jpg in {folder}"):
            load(folder, part)
