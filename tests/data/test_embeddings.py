import numpy as np
import pytest
import safetensors.torch
import torch

from fastvrf.data import load_dataset
from fastvrf.data.datasets import find_dataset
from fastvrf.data.io.arrays import read_arrays
from fastvrf.errors import InputError
from tests.data.layouts import labeled_features

X, Y = labeled_features()


def load(path, split="train"):
    return load_dataset(path, split)


def own(**labels):
    return {f"{split}_features": X[: len(y)] for split, y in labels.items()} | {
        f"{split}_labels": y for split, y in labels.items()
    }


@pytest.fixture
def saved(tmp_path):
    def save(**arrays):
        np.savez_compressed(tmp_path / "e.npz", **arrays)
        return tmp_path / "e.npz"

    return save


def test_rows_keep_their_labels(saved):
    tasks = load(saved(features=X, labels=Y))
    expected = np.concatenate([X[np.equal(Y, int(name))] for name in tasks.names])
    assert np.array_equal(tasks.inputs, expected)
    assert tasks.counts.tolist() == [3] * 5


@pytest.mark.parametrize(
    ("features", "labels"),
    [(X.astype(">f8"), Y.astype(str)), (np.asfortranarray(X), Y.astype("S")), (X, Y[:, None] / 1)],
    ids=["strings", "bytes", "column of floats"],
)
def test_the_way_of_saving_makes_no_difference(features, labels, saved):
    clean = load(saved(features=X, labels=Y))
    other = load(saved(features=features, labels=labels, paths=Y.astype(str)))
    assert other.names == clean.names
    torch.testing.assert_close(other.inputs, clean.inputs, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8])
def test_safetensors_of_any_precision_give_the_same_numbers(dtype, saved, tmp_path):
    x = torch.from_numpy(X).abs().to(dtype)
    safetensors.torch.save_file(
        {"features": x, "labels": torch.tensor(Y)}, tmp_path / "e.safetensors"
    )
    expected = load(saved(features=x.float().numpy(), labels=Y)).inputs
    torch.testing.assert_close(load(tmp_path / "e.safetensors").inputs, expected, rtol=0, atol=0)


def test_finding_the_data_set_reads_no_arrays(saved, monkeypatch):
    monkeypatch.setattr(np, "load", lambda *_, **__: pytest.fail("read"))
    assert find_dataset(str(saved(features=X, labels=Y))).input_shape == (16,)


def test_a_users_own_split_is_followed_and_its_numbers_may_start_again(saved):
    path = saved(**own(train=[2, 0, 1, 0], test=[1, 0]))
    assert np.array_equal(load(path).inputs, X[[1, 3, 2, 0]])
    assert load(path, "test").names == ["0", "1"]
    with pytest.raises(InputError, match="no val_features"):
        load(path, "val")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "y": Y}, r"holds x, y; expected features \[N, d\]"),
        ({"features": X, "labels": Y[1:]}, r"features \[45, 16\] and labels \[44\]"),
        ({"features": X[..., None], "labels": Y}, r"must be \[N, d\]"),
        ({"features": X[:0], "labels": Y[:0]}, "not empty"),
        ({"features": X.astype(str), "labels": Y}, "must be real numbers"),
        ({"features": np.where(Y[:, None] == 7, np.nan, X), "labels": Y}, "row 7 of features"),
        ({"features": X.astype(float) * 1e60, "labels": Y}, "not finite in float32"),
        ({"features": X, "labels": Y + 0.5}, "whole numbers or strings"),
        (
            {"features": X, "labels": Y.astype(object)},
            r"labels in .* Python objects.*astype\(str\)",
        ),
        ({"features": X, "labels": Y % 5}, "has 5 classes"),
        (own(train=Y) | {"features": X}, "both features and train_features"),
        (own(train=Y, test=Y) | {"test_features": X[:, :3]}, r"widths \[3, 16\]"),
        (own(train=["cat", "dog"], test=["cat"]), "'cat' is in both the train and test"),
        (own(train=Y, test=Y), "'0' is in both the train and test"),
    ],
)
def test_unusable_arrays_are_refused_with_the_cause(arrays, message, saved):
    with pytest.raises(InputError, match=message):
        load(saved(**arrays))


def test_a_pickle_is_never_run(saved, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    with pytest.raises(InputError, match="could run code"):
        read_arrays(saved(features=np.array([Trap()])))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["cut.npz", "cut.safetensors"])
def test_a_damaged_file_is_named(name, saved, tmp_path):
    (tmp_path / name).write_bytes(saved(features=X, labels=Y).read_bytes()[:500])
    for read in (read_arrays, load):
        with pytest.raises(InputError, match=f"cannot read .*{name}"):
            read(tmp_path / name)
