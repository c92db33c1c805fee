"""What was stored with 0.2.0 answers alike for ever. Never write these files again."""

import pickle
import shutil
from pathlib import Path

import pytest
import torch

from fastvrf.backends import BACKENDS
from fastvrf.backends.cpu import CpuBackend
from fastvrf.data import Episode
from fastvrf.methods import FeatureTransfer
from fastvrf.methods.data_spec import describe
from fastvrf.methods.recipes import recipe
from fastvrf.training import train
from tests.releases.second import FOLDER, objects, runs


def assert_as_before(part, name, answer):
    expected = torch.load(FOLDER / part / "answers.pt")[name]
    torch.testing.assert_close(answer, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", [*objects.MODULES, *objects.METHODS])
def test_a_state_dict(name):
    module = objects.untrained(name).eval()
    module.load_state_dict(torch.load(FOLDER / "objects/state.pt")[name])
    assert_as_before("objects", name, objects.answer(module))


@pytest.mark.parametrize("name", [*objects.MODULES, *objects.METHODS])
def test_a_module_that_was_saved_whole(name):
    module = torch.load(FOLDER / "objects/whole.pt", weights_only=False)[name]
    assert_as_before("objects", name, objects.answer(module))
    again = objects.untrained(name).eval()
    again.load_state_dict(module.state_dict())
    assert_as_before("objects", name, objects.answer(again))


@pytest.mark.parametrize("name", ["narrow draws", "draws of half a block", "wide draws"])
def test_saved_draws(name):
    draws = torch.load(FOLDER / "objects/draws.pt")[name]
    assert_as_before("objects", name, objects.answer(draws))


@pytest.mark.parametrize("name", ["posterior", "weighted posterior"])
def test_a_pickled_posterior(name):
    posterior = pickle.loads((FOLDER / "objects/posteriors.pickle").read_bytes())[name]
    assert_as_before("objects", name, objects.answer(posterior))


@pytest.mark.skipif(torch.__version__ < "2.14", reason="torch reads no later version's program")
@pytest.mark.parametrize("native", [True, False], ids=["as built", "with no CPU module"])
def test_an_exported_program(native, monkeypatch):
    if not native:
        monkeypatch.setitem(BACKENDS, "cpu", CpuBackend())
        monkeypatch.setattr("fastvrf.backends.native.load", lambda name: "it was not built")
    program = torch.export.load(FOLDER / "objects/program.pt2").module()
    assert_as_before("objects", "program", objects.answer(program))


@pytest.mark.parametrize("name", [*runs.FINISHED, *runs.STOPPED, *runs.PYTHON])
def test_a_run(name, monkeypatch):
    monkeypatch.chdir(FOLDER / "runs")
    assert_as_before("runs", name, runs.answer(runs.loaded(name)))


@pytest.mark.parametrize("name", [*runs.STOPPED, *runs.PYTHON])
def test_a_stopped_run_ends_as_its_release_ended_it(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER / "runs", tmp_path / "runs"))
    answer = runs.answer(runs.go_on(name))
    assert_as_before("runs", f"{name}, resumed", (answer, runs.last_losses(name)))
    torch.testing.assert_close(runs.answer(runs.loaded(name)), answer)


def test_a_stopped_run_is_refused_over_other_layers(tmp_path):
    run = shutil.copytree(FOLDER / "runs/python-dataset", tmp_path / "run")
    model, tasks = runs.python_parts("python-dataset")
    model.backbone.append(torch.nn.Tanh())
    with pytest.raises(ValueError, match="model is not as it was"):
        train(model, tasks, steps=runs.STEPS, out=run)


@pytest.mark.parametrize("form", [lambda state: state, dict], ids=["as saved", "a plain dict"])
def test_a_state_dict_never_takes_on_another_recipe(form):
    name = "FeatureTransfer for regression"
    state = form(torch.load(FOLDER / "objects/state.pt")[name])
    points = objects.numbers(1, 4, 4)
    episode = Episode(points, points[..., :3], points, points[..., :3])

    def prepared(**options):  # on the saved model's shapes, by a recipe with another rate
        model = FeatureTransfer(torch.nn.Linear(4, 4), **options).eval()
        model.build_from(describe(model.backbone, episode), recipe("periodic", "feature-transfer"))
        return model

    with pytest.raises(RuntimeError, match=r"inner_rate=0\.01 .* inner_rate=0\.001"):
        prepared().load_state_dict(state)
    model = prepared(inner_rate=0.01)
    model.load_state_dict(state)
    assert_as_before("objects", name, objects.answer(model))


@pytest.fixture
def fitted(monkeypatch):
    monkeypatch.chdir(FOLDER / "fitted")
    return pytest.importorskip("tests.releases.second.fitted", exc_type=ModuleNotFoundError)


def stored(suffix):
    return sorted(path.stem for path in (FOLDER / "fitted").glob(f"*.{suffix}"))


@pytest.mark.parametrize("name", stored("model"))
def test_a_fitted_model(name, fitted, tmp_path):
    if name in fitted.PRETRAINED:
        pytest.importorskip("transformers")
    estimator = fitted.load(f"{name}.model")
    assert_as_before("fitted", name, fitted.answer(name, estimator))
    estimator.save(tmp_path / "again")
    assert_as_before("fitted", name, fitted.answer(name, fitted.load(tmp_path / "again")))


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")  # of scikit-learn's own version
@pytest.mark.parametrize("name", stored("pickle"))
def test_a_pickled_estimator(name, fitted, tmp_path):
    if name in fitted.PRETRAINED and pytest.importorskip("transformers").__version__ != "5.27.1":
        pytest.skip("it holds the classes of another release of transformers")
    estimator = pickle.loads(Path(f"{name}.pickle").read_bytes())
    assert_as_before("fitted", name, fitted.answer(name, estimator))
    estimator.save(tmp_path / "again")
    assert_as_before("fitted", name, fitted.answer(name, fitted.load(tmp_path / "again")))
