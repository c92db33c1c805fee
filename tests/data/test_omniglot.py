import hashlib
import shutil
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from fastvrf.data import load_dataset
from fastvrf.data.datasets import omniglot
from fastvrf.data.datasets.omniglot import VINYALS
from fastvrf.errors import InputError
from tests.data.fixtures import ALPHABETS, official_zip, png

FIRST = "omniglot/images_background/Alpha/character01/00.png"


def load(data, split="train"):
    return load_dataset("omniglot", split, data=data)


def unpack(data, nested=False):
    for archive in list(data.glob("omniglot/*.zip")):
        shutil.unpack_archive(archive, archive.with_suffix("") if nested else archive.parent)
        archive.unlink()


def files(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def test_the_split_has_the_published_sizes_and_no_character_twice():
    characters = [
        {(name, n) for name, (first, last) in split.items() for n in range(first, last + 1)}
        for split in VINYALS.values()
    ]
    assert [4 * len(split) for split in characters] == [4112, 688, 1692]
    assert len(set.union(*characters)) == 1623


def test_drawings_are_inverted_and_each_quarter_turn_is_a_class(data):
    unpack(data)
    paper = np.ones((105, 105), bool)
    paper[:45, 60:] = False
    (data / FIRST).write_bytes(png(paper))
    tasks = load(data)
    assert tasks.names[1] == "Alpha/character01/rot090"
    assert tasks.inputs.shape == (16 * 20, 1, 28, 28)
    corners = tasks.inputs[:80:20, 0, [2, 2, 25, 25], [25, 2, 2, 25]]  # counterclockwise
    assert torch.equal(corners, 255 * torch.eye(4, dtype=torch.uint8))


@pytest.mark.parametrize("nested", [False, True])
def test_folders_and_zips_agree_and_litter_is_ignored(data, nested):
    clean = load(data).inputs
    with zipfile.ZipFile(data / "omniglot/images_background.zip", "a") as archive:
        archive.writestr("__MACOSX/images_background/Alpha/character01/00.png", "litter")
        for name in ["._00.png", ".DS_Store", "Thumbs.db"]:
            archive.writestr(f"images_background/Alpha/character01/{name}", "litter")
    assert torch.equal(load(data).inputs, clean)
    unpack(data, nested)
    assert torch.equal(load(data).inputs, clean)


def test_images_are_decoded_once_and_the_data_folder_is_not_written(data, monkeypatch):
    before, first = files(data), load(data).inputs
    monkeypatch.setattr(Image, "open", lambda *_, **__: pytest.fail("decoded again"))
    assert torch.equal(load(data).inputs, first)
    assert files(data) == before


def test_a_changed_source_is_never_served_stale(data):
    first = load(data).inputs
    (data / "omniglot/images_background.zip").write_bytes(official_zip("images_background", 1))
    second = load(data).inputs
    assert not torch.equal(second, first)
    unpack(data)
    assert torch.equal(load(data).inputs, second)
    (data / FIRST).write_bytes(png(np.zeros((105, 105), bool)))
    assert load(data).inputs[0].eq(255).all()


def test_a_damaged_or_unwritable_cache_costs_only_time(data, tmp_path):
    first = load(data).inputs
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert torch.equal(load(data).inputs, first)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert torch.equal(load(data).inputs, first)


def test_broken_data_is_named(data):
    with pytest.raises(InputError, match=r"nowhere' is not a folder; expected .* omniglot/"):
        load(data / "nowhere")
    archive = data / "omniglot/images_evaluation.zip"
    whole = archive.read_bytes()
    archive.write_bytes(whole[:1000])
    with pytest.raises(InputError, match=r"images_evaluation\.zip is not a whole zip"):
        load(data)
    archive.write_bytes(whole)
    unpack(data)
    (data / FIRST).write_bytes((data / FIRST).read_bytes()[:60])
    with pytest.raises(InputError, match=r"Alpha/character01/00\.png in .* not a readable image"):
        load(data)
    (data / FIRST).unlink()
    with pytest.raises(InputError, match=r"20 drawings as Alpha/character01/.* found 19"):
        load(data)


def test_litter_in_a_folder_does_not_cause_decoding_again(data, monkeypatch):
    unpack(data)
    load(data)
    monkeypatch.setattr(Image, "open", lambda *_, **__: pytest.fail("decoded again"))
    (data / FIRST).with_name(".DS_Store").touch()
    load(data)


@pytest.mark.parametrize(("offset", "value"), [(8, 1), (10, 9)], ids=["encrypted", "deflate64"])
def test_a_zip_member_that_cannot_be_extracted_is_named(data, offset, value):
    archive = data / "omniglot/images_background.zip"
    content = bytearray(archive.read_bytes())
    content[content.index(b"PK\x01\x02") + offset] = value  # in the directory's first entry
    archive.write_bytes(content)
    with pytest.raises(InputError, match=r"character01/00\.png in .* not a readable image"):
        load(data)


@pytest.fixture
def offered(data, server, monkeypatch):
    """The data folder emptied, and its zips on the server."""
    for name in ALPHABETS:
        body = (data / f"omniglot/{name}.zip").read_bytes()
        server.replies[f"{name}.zip"] = (200, len(body), body)
        monkeypatch.setitem(omniglot.CHECKSUMS, name, f"md5:{hashlib.md5(body).hexdigest()}")
    shutil.rmtree(data / "omniglot")
    return server.replies


def test_absent_data_is_downloaded_once(data, offered, tmp_path):
    first = load(data).inputs
    assert torch.equal(load(None).inputs, first)
    assert files(data) == files(tmp_path / "cache/omniglot") == sorted(offered)
    offered.clear()
    assert torch.equal(load(data).inputs, first)


@pytest.mark.parametrize("fault", ["cut short", "error page", "not found"])
def test_a_failed_download_leaves_nothing_and_can_be_repeated(data, offered, fault):
    good = _, length, body = offered["images_background.zip"]
    offered["images_background.zip"] = {
        "cut short": (200, length, body[:999]),
        "error page": (200, 15, b"<h1>Log in</h1>"),
        "not found": (404, 0, b""),
    }[fault]
    with pytest.raises(InputError, match=r"expected .*images_background\.zip .* not download"):
        load(data)
    assert files(data) == []
    offered["images_background.zip"] = good
    assert len(load(data).names) == 16


def test_real_drawings_are_thin_white_strokes(real_data):
    tasks = load(real_data, "val")
    assert tasks.inputs.shape == (688 * 20, 1, 28, 28)
    assert 0.05 < tasks.inputs.float().mean() / 255 < 0.12


@pytest.mark.parametrize("split", VINYALS)
def test_the_split_is_that_of_the_published_lists(real_data, split):
    path = real_data / f"omniglot/splits/vinyals/{split}.txt"
    if not path.is_file():
        pytest.skip(f"{path} is absent")
    assert set(path.read_text().split()) == {
        f"{name}/character{number:02}/rot{angle:03}"
        for name, (first, last) in VINYALS[split].items()
        for number in range(first, last + 1)
        for angle in (0, 90, 180, 270)
    }
