"""Loading a fitted model or a run leaves no tie to its file, and no trace in the process."""

import shutil

import pytest
import torch

from fastvrf.estimators import load
from fastvrf.training import load_model
from tests.estimators.fixtures import overwrite_with_zeros
from tests.releases.second import FOLDER, fitted, runs


@pytest.mark.parametrize("name", ["frame", "rows", "sparse-quantity", "run", "texts", "photos"])
def test_a_fitted_model(name, tmp_path, monkeypatch):
    if name in fitted.PRETRAINED:
        pytest.importorskip("transformers")
    monkeypatch.chdir(FOLDER / "fitted")
    path, generator = tmp_path / "model", torch.get_rng_state()
    shutil.copyfile(f"{name}.model", path)
    model = load(path)
    assert torch.equal(torch.get_rng_state(), generator)
    expected = fitted.answer(name, model)
    overwrite_with_zeros(path)
    model.save(tmp_path / "again")
    for each in (model, load(tmp_path / "again")):
        torch.testing.assert_close(fitted.answer(name, each), expected)


def test_a_run(tmp_path):
    run = shutil.copytree(FOLDER / "runs/sine", tmp_path / "run")
    model = load_model(run)
    expected = runs.answer(model)
    overwrite_with_zeros(run / "weights.safetensors")
    assert torch.equal(runs.answer(model), expected)
