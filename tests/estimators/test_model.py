"""The fitted model's file. Those in ``format-*`` must predict the same for ever."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

from fastvrf.cli import main
from fastvrf.errors import InputError
from fastvrf.estimators import load
from fastvrf.estimators.model import KEY

STORED = Path(__file__).parent / "format-1"


@pytest.mark.parametrize(
    ("number", "name", "query"),
    [
        (1, "classes", "query.csv"),
        (1, "quantity", "query.csv"),
        (1, "run", "query.csv"),
        (1, "pretrained", "query.png"),
        (2, "classes", "query.csv"),
        (2, "pretrained", "query.tif"),  # dark among examples of 12 bits
        (3, "sparse-classes", "query.csv"),
        (3, "sparse-quantity", "query.csv"),
        (3, "quantity", "query.csv"),  # with a lengthscale for each column
        (4, "table", "query.csv"),  # of every kind of column, balanced
        (4, "texts", "query.csv"),  # at one shot, with class names and unlabeled texts
        (4, "outputs", "query.csv"),  # saved from Python
    ],
)
def test_stored_models_predict_as_they_did(number, name, query, capsys, monkeypatch):
    if name in ("pretrained", "texts"):
        pytest.importorskip("transformers")
    monkeypatch.chdir(STORED.with_name(f"format-{number}"))
    assert main(["predict", f"{name}.model", query, "--device", "cpu"]) == 0
    rows = csv.reader(capsys.readouterr().out.splitlines())
    expected = csv.reader(Path(f"{name}.csv").read_text(encoding="utf-8").splitlines())
    for row, old in zip(rows, expected, strict=True):
        for cell, old_cell in zip(row, old, strict=True):
            assert cell == old_cell or float(cell) == pytest.approx(float(old_cell), abs=1e-3)


def rewritten(path, **changes):
    with safetensors.safe_open(STORED / "classes.model", "pt") as file:
        record = json.loads(file.metadata()[KEY]) | changes
    tensors = safetensors.torch.load_file(STORED / "classes.model")
    safetensors.torch.save_file(tensors, path, {KEY: json.dumps(record)})
    return path


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(InputError, match=r"has format 5.*upgrade"):
        load(rewritten(tmp_path / "model", format=5))


@pytest.mark.parametrize(
    "changes",
    [{"classes": ["a"]}, {"classes": [1, 2]}, {"columns": 7}, {"settings": None}, {"encoder": {}}],
)
def test_a_spoiled_record(tmp_path, changes):
    with pytest.raises(InputError, match="is damaged"):
        load(rewritten(tmp_path / "model", **changes))


def test_any_changed_byte_is_noticed(tmp_path):
    load(STORED / "classes.model").save(path := tmp_path / "model")
    content = path.read_bytes()
    load(path)
    edits = [content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :] for at in (-1, -40, -99)]
    for edited in [*edits, content.replace(b'ridge\\": 0', b'ridge\\": 1')]:
        assert edited != content
        path.write_bytes(edited)
        with pytest.raises(InputError, match="is damaged"):
            load(path)


@pytest.mark.parametrize("name", ["classes", "quantity"])
def test_zeros_at_the_end_of_a_model_with_no_checksum(tmp_path, name):
    (tmp_path / "model").write_bytes((STORED / f"{name}.model").read_bytes()[:-100] + bytes(100))
    with pytest.raises(InputError, match="is damaged"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        pickle.dumps(np.ones(3)),
        safetensors.torch.save({"weight": torch.ones(3)}),
        (STORED / "classes.model").read_bytes()[:-9],
    ],
    ids=["empty", "pickle", "other weights", "cut short"],
)
def test_other_files(tmp_path, content):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(InputError, match="is not a model that fastvrf fit wrote"):
        load(tmp_path / "model")


@pytest.mark.parametrize(("number", "name"), [(1, "classes"), (1, "run"), (3, "sparse-classes")])
def test_an_old_model_is_saved_anew_without_loss(number, name, tmp_path):
    folder = STORED.with_name(f"format-{number}")
    old, query = load(folder / f"{name}.model"), pd.read_csv(folder / "query.csv")
    old.save(tmp_path / "model")
    if not hasattr(old, "feature_names_in_"):
        query = query.select_dtypes("number").to_numpy()
    ask = "predict_proba" if hasattr(old, "classes_") else "predict"
    np.testing.assert_allclose(
        getattr(load(tmp_path / "model"), ask)(query), getattr(old, ask)(query)
    )


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")  # of scikit-learn's own version
def test_a_pickle_with_a_table_and_a_pool_predicts_as_it_did():
    model, query, before = pickle.loads(
        (STORED.with_name("format-4") / "estimator.pickle").read_bytes()
    )
    np.testing.assert_allclose(model.predict_proba(pd.DataFrame(query)), before, atol=1e-6)
