"""DataFrames, sparse matrices, texts and image files, and the files that ``save`` writes."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import cross_val_score

from fastvrf.estimators import FewShotClassifier, FewShotRegressor, load
from tests.estimators.fixtures import sentences


def shop(n, seed=0):
    """Sales that depend on every column."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": random.uniform(1000, 3000, n),
            "town": random.choice(["Ayr", "Ely", "Rye"], n),
            "open": random.random(n) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 70, n), "D"),
        }
    )
    sales = frame.price / 500 + 3 * (frame.town == "Ely") + 2 * frame.open
    return frame, sales + 3 * (frame.day.dt.day_of_week > 4)


def test_every_kind_of_column_is_learned_from():
    (frame, y), (new, truth) = shop(150), shop(200, seed=1)
    model = FewShotRegressor().fit(frame, y)
    assert [*model.column_kinds_.values()] == ["number", "category", "number", "date"]
    assert model.score(new, truth) > 0.95
    as_read = new.astype(str).assign(extra=1).iloc[:, ::-1]
    np.testing.assert_allclose(model.predict(as_read), model.predict(new))
    with pytest.raises(ValueError, match="fails 'town'"):
        model.predict(new.drop(columns="town"))


def test_new_gaps_get_the_mean_and_unseen_categories_are_all_alike():
    frame, y = shop(30)
    frame.loc[::5, ["town", "day"]] = None
    model = FewShotRegressor().fit(frame, y)
    with pytest.warns(UserWarning, match="column 'price'"):
        with_gaps = model.predict(frame.assign(price=None))
    np.testing.assert_allclose(with_gaps, model.predict(frame.assign(price=frame.price.mean())))
    bath, york, ely = (model.predict(frame.assign(town=town)) for town in ("Bath", "York", "Ely"))
    assert bath.tolist() == york.tolist() != ely.tolist()
    assert np.isfinite(cross_val_score(model, frame, y, cv=2)).all()


@pytest.mark.parametrize("form", [pd.DataFrame, sparse.csr_matrix, sparse.coo_array])
def test_plain_numbers_in_any_form(form):
    x = np.random.default_rng(0).normal(size=(12, 3)).clip(0)
    expected = FewShotRegressor().fit(x, x[:, 0]).predict(x)
    model = FewShotRegressor().fit(form(x), x[:, 0])
    np.testing.assert_allclose([model.predict(form(x)), model.predict(x)], [expected] * 2)


def test_a_sparse_matrix_that_would_be_huge_is_refused():
    with pytest.raises(ValueError, match="more than 268,435,456 numbers"):
        FewShotClassifier().fit(sparse.eye(1000, 10**6), np.arange(1000) % 2)


def test_serial_numbers_are_set_aside_unless_asked_for():
    frame, y = shop(10)
    frame["PassengerId"] = range(10)
    with pytest.warns(UserWarning, match="name the rows: 'PassengerId'"):
        assert FewShotRegressor().fit(frame, y).column_kinds_["PassengerId"] == "ignore"
    given = {"PassengerId": "number", "town": "ignore"}
    assert FewShotRegressor(column_kinds=given).fit(frame, y).column_kinds_.items() >= given.items()
    with pytest.raises(ValueError, match="column_kinds has 'twon'"):
        FewShotRegressor(column_kinds={"twon": "text"}).fit(frame, y)


def test_class_names_are_examples_only_if_they_have_meaning(tiny_sentences):
    (x, y), model = sentences(3), FewShotClassifier(backbone=tiny_sentences)
    assert model.fit(x, y).class_names_
    assert model.last_validation().copies.sum() == 9  # the names are not scored
    assert not model.fit(x, y[3:] + y[:3]).class_names_
    assert not model.set_params(class_names=False).fit(x, y).class_names_


def test_texts_in_parts_equal_one_fit(tiny_sentences, tmp_path):
    (x, y), model = sentences(4), FewShotClassifier(backbone=tiny_sentences)
    expected = model.fit(x, y).predict_proba(x)
    model.fit(x[:8], y[:8]).save(tmp_path / "model")
    added = load(tmp_path / "model").partial_fit(x[8:], y[8:])
    np.testing.assert_allclose(added.predict_proba(pd.Series(x)), expected, atol=1e-5)


def test_text_beside_other_columns(tiny_sentences):
    def table(seed):
        x, topics = sentences(12, seed)
        frame = pd.DataFrame({"said": x, "amount": np.tile([10, 5000], 18)})
        return frame, frame.amount.astype(str) + topics

    assert FewShotClassifier(backbone=tiny_sentences).fit(*table(0)).score(*table(1)) == 1


def test_a_text_model_needs_nothing_but_its_file(tiny_sentences, tmp_path):
    shutil.copytree(tiny_sentences, tmp_path / "encoder")
    model = FewShotClassifier(backbone=tmp_path / "encoder").fit(*sentences(2))
    model.save(tmp_path / "model")
    shutil.rmtree(tmp_path / "encoder")
    query = [*sentences(2, seed=1)[0], "", None, "late " * 100]
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict_proba(query), model.predict_proba(query))
    with pytest.raises(ValueError, match="give a list"):
        model.predict("late parcel")


def test_image_paths(photos, tiny_backbone, tmp_path):
    paths = sorted(photos.glob("*/*.png"))
    labels = [path.parent.name for path in paths]
    FewShotClassifier(backbone=tiny_backbone).fit(paths[::2], labels[::2]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.predict([*map(str, paths)]).tolist() == labels
    (photos / "Thumbs.db").write_text("litter")
    with pytest.raises(ValueError, match=r"Thumbs\.db is not a readable image"):
        model.fit([*map(str, [*paths, photos / "Thumbs.db"])], [*labels, "青"])
    assert model.predict(paths).tolist() == labels  # a failed fit leaves the last one
    with pytest.raises(ValueError, match="fitted on images"):
        model.predict([[1.0]])


@pytest.mark.parametrize(
    "labels", [[3, 10, 7], [True, False, False], ["b", "a", "é"], [1.0, 2.0, 5.0]]
)
def test_a_saved_classifier_is_the_same(labels, tmp_path):
    (frame, _), y = shop(12), np.tile(labels, 4)
    model = FewShotClassifier(ridge=0.1, class_weight={labels[0]: 3})
    model.fit(frame, y, sample_weight=np.tile([2, 1, 0], 4), unlabeled=shop(30, seed=1)[0])
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.get_params(), loaded.loo_accuracy_) == (model.get_params(), model.loo_accuracy_)
    assert (loaded.classes_.dtype, loaded.classes_.tolist()) == (y.dtype, model.classes_.tolist())
    np.testing.assert_allclose(loaded.predict_proba(frame), model.predict_proba(frame))
    for both in (model, loaded):
        both.partial_fit(frame[:3], y[:3])
    np.testing.assert_allclose(loaded.predict_proba(frame), model.predict_proba(frame))


def test_a_saved_regressor_is_the_same_and_replaces_only_a_model(tmp_path):
    x = np.random.default_rng(0).normal(size=(9, 2))
    model, path = FewShotRegressor().fit(x, x**2), tmp_path / "model"
    path.write_text("mine")
    with pytest.raises(ValueError, match="overwrite=True"):
        model.save(path)
    model.save(path, overwrite=True)
    model.save(str(path))
    np.testing.assert_allclose(load(path).predict(x + 1, True), model.predict(x + 1, True))


def test_the_examples_spelling_is_remembered():
    frame = pd.DataFrame({"self": ["01/02/2024", "25/03/2024"], "sum": ["1,5", "2.400"]})
    model = FewShotRegressor().fit(frame, [1, 2])
    assert model.predict(frame[:1]) == pytest.approx(model.predict(frame)[0])
    with pytest.raises(ValueError, match="decimals or thousands"):
        model.predict(frame[1:])


def test_in_a_table_too_a_weight_counts_rows():
    (frame, y), weights = shop(15), np.arange(15) % 3
    frame.loc[0, "price"] = -1e9
    rows = np.arange(15).repeat(weights)
    repeated = FewShotRegressor().fit(frame.iloc[rows], y.iloc[rows])
    weighted = FewShotRegressor().fit(frame, y, weights)
    np.testing.assert_allclose(weighted.predict(frame), repeated.predict(frame))


def test_a_row_of_weight_0_decides_no_columns_kind():
    frame = pd.DataFrame({"a": [1.0, 2, 3, 4, 5], "b": [None] * 4 + [1.0]})
    weighted = FewShotRegressor().fit(frame, frame.a, [1, 1, 1, 1, 0])
    without = FewShotRegressor().fit(frame[:4], frame.a[:4])
    np.testing.assert_allclose(weighted.predict(frame), without.predict(frame))


def test_a_column_that_begins_to_vary_is_learned():
    frame, y = shop(120)
    model = FewShotRegressor().fit(frame[frame.open], y[frame.open])
    assert model.partial_fit(frame[~frame.open], y[~frame.open]).score(*shop(100, seed=1)) > 0.95


def test_a_saved_one_shot_model_keeps_its_confidence(tmp_path):
    x = np.random.default_rng(0).normal(size=(10, 20))
    model = FewShotClassifier().fit(x, range(10))
    model.save(tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict_proba(x), model.predict_proba(x))
