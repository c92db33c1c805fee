"""A pickle holds the record that ``save`` writes, and whatever a release stored becomes one."""

import copy
import io
import pickle
import pickletools
import shutil
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastvrf.cli import main
from fastvrf.estimators import FewShotClassifier, FewShotRegressor, load
from fastvrf.methods.own_parts import allowing
from tests.estimators.fixtures import sentences
from tests.releases.second import FOLDER, fitted

HERE = Path(__file__).parent
X = fitted.ROWS
CLASSES, TARGETS = np.where(X[:, 0] > 0, "oak", "elm"), np.sin(X[:, 0]) + X[:, 1]
KINDS = {
    "exact classes": lambda: FewShotClassifier().fit(X[:8], CLASSES[:8]),
    "exact targets": lambda: FewShotRegressor().fit(X[:8], TARGETS[:8]),
    "averaged classes": lambda: FewShotClassifier(class_weight={"oak": 2}).fit(
        X[:16], CLASSES[:16].astype(object), unlabeled=X[16:40]
    ),
    "averaged targets": lambda: FewShotRegressor().fit(X[:18], X[:18, :2], np.arange(18) % 3),
    "averaged logarithms": lambda: FewShotRegressor().fit(X[:20], np.exp(2 * X[:20, 0])),
    "sparse classes": lambda: FewShotClassifier(bandwidth=1).fit(X, CLASSES),
    "sparse targets": lambda: FewShotRegressor(bandwidth=1).fit(X, TARGETS),
    "a run's head": lambda: FewShotRegressor(run=FOLDER / "runs/sine").fit(X[:6, :1], TARGETS[:6]),
}


class Preprocessed(FewShotRegressor):
    """Holds a module and a function of the user's, which no model file can."""

    def __init__(self, network=None, function=np.tanh):
        super().__init__()
        self.network, self.function = network, function

    def fit(self, X, y):
        self.rows_ = len(X)
        return super().fit(self.embedded(X), y)

    def predict(self, X):
        return super().predict(self.embedded(X))

    @torch.no_grad()
    def embedded(self, X):
        return self.function(self.network(torch.tensor(X).float()).numpy())


class AlwaysFitted(FewShotRegressor):
    def __sklearn_is_fitted__(self):
        return True


def answers(model, query):
    if hasattr(model, "classes_"):
        return model.predict_proba(query)
    return np.stack(model.predict(query, return_std=True))


def through_joblib(model):
    joblib.dump(model, content := io.BytesIO())
    return joblib.load(io.BytesIO(content.getvalue()))


def public_attributes(model):
    return {name: value for name, value in vars(model).items() if not name.startswith("_")}


def modules_named_by(content):
    strings = (value for _, value, _ in pickletools.genops(content) if isinstance(value, str))
    return {string for string in strings if string.startswith("fastvrf.")}


@pytest.mark.parametrize("kind", KINDS)
def test_every_copy_is_the_same_and_goes_its_own_way(kind, small_limits):
    model = KINDS[kind]()
    query = X[-8:, : model.n_features_in_] + 0.05
    expected, content = answers(model, query), pickle.dumps(model)
    assert modules_named_by(content) == {type(model).__module__}
    for other in (
        pickle.loads(content),
        through_joblib(model),
        copy.deepcopy(model),
        copy.copy(model),
    ):
        np.testing.assert_array_equal(answers(other, query), expected)
        np.testing.assert_equal(public_attributes(other), public_attributes(model))
        assert other.predict(query).dtype == model.predict(query).dtype
        other.partial_fit(query, model.predict(query)[::-1])
        assert not np.allclose(answers(other, query), expected)
    np.testing.assert_array_equal(answers(model, query), expected)


def test_an_unfitted_estimator_keeps_even_parameters_that_fit_would_refuse():
    model = FewShotClassifier(class_weight=[1, 2], run=Path("absent"), device="tpu", verbose=True)
    for original in (model, clone(model)):
        assert vars(pickle.loads(pickle.dumps(original))) == vars(model)


def test_a_subclass_keeps_its_own_module_and_function():
    torch.manual_seed(0)
    model = Preprocessed(torch.nn.Linear(3, 2), np.arctan).fit(X[:12], TARGETS[:12])
    other = pickle.loads(pickle.dumps(model))
    assert (type(other), other.function, other.rows_) == (Preprocessed, np.arctan, 12)
    np.testing.assert_array_equal(other.predict(X), model.predict(X))
    model.function = lambda x: x
    assert copy.deepcopy(model).function is model.function


def test_what_is_set_after_fitting_is_kept_and_changes_no_answer():
    model = FewShotClassifier().fit(X[:12], CLASSES[:12])
    expected = model.predict_proba(X)
    model.set_params(ridge=5, class_weight="balanced", backbone="absent")
    vars(model).update(ridge_="mine", column_kinds_={"x": "mine"}, _record="mine")
    other = pickle.loads(pickle.dumps(model))
    np.testing.assert_equal(public_attributes(other), public_attributes(model))
    np.testing.assert_array_equal(other.predict_proba(X), expected)
    assert other._record == "mine"


def test_a_subclass_may_tell_scikit_learn_that_it_is_fitted():
    model = pickle.loads(pickle.dumps(AlwaysFitted())).partial_fit(X[:8], TARGETS[:8])
    plain = FewShotRegressor().fit(X[:8], TARGETS[:8])
    np.testing.assert_array_equal(model.predict(X), plain.predict(X))


def test_a_search_over_a_pipeline_keeps_its_routing():
    frame, weights = pd.DataFrame(X[:12], columns=[*"abc"]), 1 + np.arange(12) % 2
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        model = FewShotRegressor().set_fit_request(sample_weight=True)
        pipeline = make_pipeline(scaler, model)
        grid = {"fewshotregressor__ridge": [0.01, 1]}
        pipeline.set_output(transform="pandas")
        scorer = get_scorer("r2").set_score_request(sample_weight=True)
        search = GridSearchCV(pipeline, grid, scoring=scorer, cv=2, error_score="raise")
        other = through_joblib(search.fit(frame, TARGETS[:12], sample_weight=weights))
        np.testing.assert_array_equal(other.predict(frame), search.predict(frame))
        refitted = other.best_estimator_.fit(frame, TARGETS[:12], sample_weight=weights)
        np.testing.assert_array_equal(refitted.predict(frame), search.predict(frame))


@pytest.mark.parametrize("kind", ["photos", "texts", "run"])
def test_a_pickle_needs_no_folder_of_its_backbone(kind, request, tmp_path):
    if kind == "photos":
        source = request.getfixturevalue("tiny_backbone")
        inputs = sorted(request.getfixturevalue("photos").glob("*/*.png"))
    elif kind == "texts":
        source, inputs = request.getfixturevalue("tiny_sentences"), sentences(3)[0]
    else:
        source, inputs = FOLDER / "runs/sine", X[:9, :1]
    folder = shutil.copytree(source, tmp_path / "backbone")
    model = FewShotRegressor(backbone=folder).fit(inputs, TARGETS[:9])
    shutil.rmtree(folder)
    other = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(answers(other, inputs), answers(model, inputs))


def test_the_columns_of_another_librarys_table_are_found_by_name(tmp_path):
    arrow = pytest.importorskip("pyarrow")
    table = arrow.table({"c": X[:12, 2], "a": X[:12, 0], "b": X[:12, 1]})
    rows = table.to_pandas().to_numpy()
    expected = FewShotRegressor().fit(rows, TARGETS[:12]).predict(rows)
    model = FewShotRegressor().fit(table, TARGETS[:12])
    model.save(tmp_path / "model")
    for other in (model, pickle.loads(pickle.dumps(model)), load(tmp_path / "model")):
        np.testing.assert_allclose(other.predict(table.select(["b", "a", "c"])), expected)
        with pytest.raises(ValueError, match="'a'"):
            other.predict(table.rename_columns(["c", "other", "b"]))


def test_labels_that_no_file_can_hold(tmp_path):
    days = np.array(["2024-01-01", "2024-06-01"], "datetime64[D]")[np.arange(8) % 2]
    model = FewShotClassifier().fit(X[:8], days)
    with pytest.raises(ValueError, match="cannot hold"):
        model.save(tmp_path / "model")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_a_pickle_may_import_its_runs_own_backbone_and_a_file_may_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "my_nets", raising=False)
    Path("my_nets.py").write_text(
        "import torch\ndef make(input_shape): return torch.nn.Linear(1, 4)\n"
    )
    options = "--backbone my_nets:make --method r2d2 --steps 1 --validations 0 --device cpu"
    assert main(["train", "sine", "--out", "run", *options.split()]) == 0
    with allowing(["my_nets"]):
        model = FewShotRegressor(run="run").fit(X[:6, :1], TARGETS[:6])
    other = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(other.predict(X[:, :1]), model.predict(X[:, :1]))
    other.save("model")
    with pytest.raises(ValueError, match="never makes code load"):
        load("model")


def test_the_pickle_of_a_later_format_asks_for_an_upgrade(monkeypatch):
    monkeypatch.setattr("fastvrf.estimators.storable.FORMAT", 6)
    with pytest.raises(ValueError, match=r"has format 6.*upgrade"):
        pickle.loads(pickle.dumps(FewShotRegressor()))


@pytest.mark.parametrize("name", ["estimator.pickle", "record.pickle"])
def test_a_stored_pickle_with_a_table_and_a_pool_predicts_as_it_did(name):
    """The first holds its objects, as those of 0.2.0 do, and the second a record."""
    model, query, before = pickle.loads((HERE / "format-4" / name).read_bytes())
    np.testing.assert_allclose(model.predict_proba(pd.DataFrame(query)), before, atol=1e-6)


def test_an_unfitted_pickle_of_the_first_release_gets_the_later_parameters():
    model = FewShotClassifier.__new__(FewShotClassifier)
    model.__setstate__({"bandwidth": None, "ridge": 0.1, "scaling": None, "run": None, "note": 7})
    assert vars(model) == vars(FewShotClassifier(ridge=0.1)) | {"note": 7}


def test_a_pickle_of_the_first_release_keeps_the_names_of_its_columns(monkeypatch):
    content = (FOLDER.with_name("0.1.0") / "estimators.pickle").read_bytes()
    plain, restore = pickle.loads(content)["classifier"], FewShotClassifier.__setstate__
    names = np.array([f"x{place}" for place in range(plain.n_features_in_)], object)

    def as_if_fitted_on_a_frame(self, state):
        restore(self, state | {"feature_names_in_": names})

    monkeypatch.setattr(FewShotClassifier, "__setstate__", as_if_fitted_on_a_frame)
    named = pickle.loads(content)["classifier"]
    query = np.random.default_rng(0).normal(size=(5, len(names)))
    reversed_columns = pd.DataFrame(query, columns=names).iloc[:, ::-1]
    assert named.feature_names_in_.tolist() == names.tolist()
    np.testing.assert_allclose(named.predict_proba(reversed_columns), plain.predict_proba(query))


def test_a_released_pickle_keeps_the_classes_and_names_of_a_subclass(monkeypatch):
    content = (FOLDER.with_name("0.1.0") / "estimators.pickle").read_bytes()
    plain, restore = pickle.loads(content)["regressor"], FewShotRegressor.__setstate__
    own = {"classes_": ["low", "high"], "feature_names_in_": [*"abcdefghij"], "_record": 7}
    monkeypatch.setattr(
        FewShotRegressor, "__setstate__", lambda self, state: restore(self, state | own)
    )
    model = pickle.loads(content)["regressor"]
    assert {name: vars(model).pop(name) for name in own} == own
    query = X[:5, :1].repeat(model.n_features_in_, 1)
    np.testing.assert_array_equal(model.predict(query), plain.predict(query))


def assert_goes_on_whole(model, query, path):
    """It learns wrong labels, in the same way whether or not it is stored before and after."""

    def copies(original):
        original.save(path)
        return [load(path), pickle.loads(pickle.dumps(original))]

    before, predicted = answers(model, query), model.predict(query)
    if hasattr(model, "classes_"):
        labels = np.roll(model.classes_, 1)[model.classes_.searchsorted(predicted)]
    else:
        labels = predicted + 1
    others = copies(model)
    for other in others:
        np.testing.assert_array_equal(answers(other, query), before)
    after = answers(model.partial_fit(query, labels), query)
    assert not np.allclose(after, before)
    for other in [others[0].partial_fit(query, labels), *copies(model)]:
        np.testing.assert_allclose(answers(other, query), after, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", ["classes", "quantity", "run", "pretrained"])
def test_a_model_of_the_first_release_goes_on_whole(name, tmp_path):
    query = pd.read_csv(HERE / "format-1/query.csv")
    if name == "pretrained":
        pytest.importorskip("transformers")
        query = [HERE / "format-1/query.png"]
    assert_goes_on_whole(load(HERE / f"format-1/{name}.model"), query, tmp_path / "model")


@pytest.mark.parametrize("name", ["classifier", "regressor", "regressor on a run"])
def test_a_pickle_of_the_first_release_goes_on_whole(name, tmp_path):
    model = pickle.loads((FOLDER.with_name("0.1.0") / "estimators.pickle").read_bytes())[name]
    assert_goes_on_whole(model, X[:5, :1].repeat(model.n_features_in_, 1), tmp_path / "model")


@pytest.mark.parametrize("path", sorted(FOLDER.glob("fitted/*.pickle")), ids=lambda path: path.stem)
def test_the_second_releases_pickle_and_model_are_one_and_go_on_whole(path, tmp_path, monkeypatch):
    name = path.stem
    if name in fitted.PRETRAINED and pytest.importorskip("transformers").__version__ != "5.27.1":
        pytest.skip("it holds the classes of another release of transformers")
    monkeypatch.chdir(path.parent)
    unpickled, loaded = pickle.loads(path.read_bytes()), load(f"{name}.model")
    torch.testing.assert_close(
        unpickled.to_record().tensors, loaded.to_record().tensors, rtol=0, atol=0
    )
    assert vars(unpickled).keys() == vars(loaded).keys()
    np.testing.assert_equal(public_attributes(unpickled), public_attributes(loaded))
    assert_goes_on_whole(unpickled, fitted.query(name), tmp_path / "model")
