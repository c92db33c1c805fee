"""The fitted model's file. Those in ``format-*`` must predict the same for ever."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from fastvrf.cli import main
from fastvrf.data.io.files import write_tensors
from fastvrf.errors import InputError
from fastvrf.estimators import load
from fastvrf.estimators.record import HEADER_KEY, read_model, write_model

STORED = Path(__file__).parent / "format-1"


@pytest.mark.parametrize(
    ("number", "name", "query"),
    [
        (1, "classes", "query.csv"),
        (1, "quantity", "query.csv"),
        (1, "run", "query.csv"),
        (1, "pretrained", "query.png"),
        (4, "table", "query.csv"),  # of every kind of column, balanced
        (4, "texts", "query.csv"),  # at one shot, with class names and unlabeled texts
        (4, "outputs", "query.csv"),  # saved from Python
        (5, "table", "query.csv"),  # of every kind but text, with gaps, markers and units
        (5, "texts", "texts-query.csv"),  # with a Dense module and a prompt
        (5, "photos", "query.png"),
        (5, "averaged-classes", "numbers.csv"),  # three, with every kind of member
        (5, "averaged-target", "numbers.csv"),  # with logarithms and tails
        (5, "iterative", "numbers.csv"),
    ],
)
def test_stored_models_predict_as_they_did(number, name, query, capsys, monkeypatch):
    if name in ("pretrained", "texts", "photos"):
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
        record = json.loads(file.metadata()[HEADER_KEY]) | changes
    tensors = safetensors.torch.load_file(STORED / "classes.model")
    write_tensors(path, tensors, {HEADER_KEY: json.dumps(record)})
    return path


@pytest.mark.parametrize(("number", "cure"), [(6, "upgrade"), (2, "fit the"), (3, "fit the")])
def test_a_format_that_no_release_wrote_is_named(tmp_path, number, cure):
    with pytest.raises(InputError, match=f"has format {number}.*{cure}"):
        load(rewritten(tmp_path / "model", format=number))


@pytest.mark.parametrize(
    "changes",
    [{"classes": ["a"]}, {"classes": [1, 2]}, {"columns": 7}, {"settings": None}, {"encoder": {}}],
)
def test_a_spoiled_record(tmp_path, changes):
    with pytest.raises(InputError, match="is damaged"):
        load(rewritten(tmp_path / "model", **changes))


@pytest.mark.parametrize(
    ("name", "tensor", "spoil"),
    [
        ("averaged-target", "averaged.shares", lambda shares: 3 * shares),
        ("averaged-target", "averaged.variance_factors", lambda factors: -factors),
        ("averaged-target", "averaged.0.slopes", lambda slopes: slopes * np.nan),
        ("iterative", "iterative.alphas", lambda alphas: alphas[:, 1:].contiguous()),
    ],
)
def test_a_spoiled_tensor(tmp_path, name, tensor, spoil):
    record = read_model(STORED.with_name("format-5") / f"{name}.model")
    record.tensors[tensor] = spoil(record.tensors[tensor])
    write_model(tmp_path / "model", record)
    with pytest.raises(InputError, match="is damaged"):
        load(tmp_path / "model")


def test_any_changed_byte_is_noticed(tmp_path):
    load(STORED / "classes.model").save(path := tmp_path / "model")
    content = path.read_bytes()
    load(path)
    edits = [content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :] for at in (-1, -40, -99)]
    edits.append(content.replace(b'ridge\\": 0', b'ridge\\": 1'))
    edits.append(content.replace(b"crc32", b"crc33"))
    for edited in edits:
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
