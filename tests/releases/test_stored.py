"""What was stored with a release answers alike for ever. Never write these files again."""

import pickle
from pathlib import Path

import pytest
import torch

from fastvrf.backends import BACKENDS
from fastvrf.backends.cpu import CpuBackend
from fastvrf.data import load_dataset
from fastvrf.training import train
from tests.releases import models
from tests.releases.objects import MODULES, answer
from tests.training.configs import build_model, recipe

FOLDER = Path(__file__).parent / "0.1.0"  # commit 8663d9e, with its CPU module and torch 2.13


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])


def assert_as_before(name, stored):
    expected = torch.load(FOLDER / "answers.pt")[name]
    torch.testing.assert_close(answer(stored), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", MODULES)
def test_a_state_dict(name):
    module = MODULES[name]().eval()
    module.load_state_dict(torch.load(FOLDER / "state.pt")[name])
    assert_as_before(name, module)


@pytest.mark.parametrize("name", [*MODULES, "covariance"])
def test_what_was_saved_whole(name):
    assert_as_before(name, torch.load(FOLDER / "whole.pt", weights_only=False)[name])


@pytest.mark.parametrize("name", models.RUNS)
def test_a_model_that_was_saved_whole(name):
    model, expected = torch.load(FOLDER / "models.pt", weights_only=False)[name]
    torch.testing.assert_close(models.answer(name, model), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("method", ["metavrf", "dkt"])
def test_weights_for_regression_keep_their_ridge_floor_units_and_variance(method):
    name = f"sine {method} --backbone linear --skip --latent 3"
    stored, expected = torch.load(FOLDER / "models.pt", weights_only=False)[name]
    shape = {"backbone": "linear", "skip": True, "latent": 3, "bases": 8, "spectra": 1}
    model = build_model(recipe("sine", method=method, **shape)).prepare(load_dataset("sine"))
    model.load_state_dict(stored.state_dict())
    torch.testing.assert_close(models.answer(name, model.eval()), expected, rtol=1e-4, atol=1e-4)
    for each in (model, stored):
        train(each, load_dataset("sine"), steps=1)
    assert model.state_dict().keys() == stored.state_dict().keys()
    assert not [key for key in model.state_dict() if "floor" in key or "standardizer" in key]


@pytest.mark.parametrize(
    "path",
    [
        "data.errors.InputError",
        "estimators.encoders.PretrainedEncoder",
        "methods.spec.ModelSpec",
        "nn.backbones.backbone.Backbone",
        "nn.backbones.res6._Residual",
        "nn.backbones.resnet._BasicBlock",
        "nn.pretrained.Pretrained",
        "nn.support_norm.SupportNorm",
        "training.config.Config",
        "training.pretrained.PretrainedBackbone",
    ],
)
def test_a_class_that_only_larger_pickles_name(path):
    module, _, name = path.rpartition(".")
    assert isinstance(pickle.loads(f"cfastvrf.{module}\n{name}\n.".encode()), type)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")  # of scikit-learn's own version
@pytest.mark.parametrize("name", ["classifier", "regressor", "regressor on a run"])
def test_a_pickled_estimator(name, tmp_path):
    estimators = pytest.importorskip("fastvrf.estimators", exc_type=ModuleNotFoundError)
    stored = pickle.loads((FOLDER / "estimators.pickle").read_bytes())[name]
    assert_as_before(name, stored)
    stored.save(tmp_path / "model")
    assert_as_before(name, estimators.load(tmp_path / "model"))


@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch reads no later version's program")
@pytest.mark.parametrize("native", [True, False], ids=["as built", "with no CPU module"])
def test_an_exported_program(native, monkeypatch):
    if not native:
        monkeypatch.setitem(BACKENDS, "cpu", CpuBackend())
        monkeypatch.setattr("fastvrf.backends.native.load", lambda name: "it was not built")
    assert_as_before("program", torch.export.load(FOLDER / "program.pt2").module())
