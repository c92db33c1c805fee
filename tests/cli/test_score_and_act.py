"""``score``, its report, ``--top``, ``--reject``, ``suggest`` and ``add``."""

import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from tests.cli.outcomes import column, refused, rows, write
from tests.estimators.fixtures import *  # noqa: F403

pd = pytest.importorskip("pandas")
estimators = pytest.importorskip("fastvrf.estimators", exc_type=ModuleNotFoundError)
metrics, stats = pytest.importorskip("sklearn.metrics"), pytest.importorskip("scipy.stats")


def blobs(file, sizes, seed=0, spread=0.5):
    labels = np.repeat([*sizes], [*sizes.values()])
    places = [[ord(str(label)[-1]) % 8, 0] for label in labels]
    points = places + spread * np.random.default_rng(seed).normal(size=(len(labels), 2))
    frame = pd.DataFrame(points.round(3), columns=["u", "v"]).assign(kind=labels)
    frame.to_csv(file, index=False)
    return frame


@pytest.fixture
def model(fastvrf):
    blobs("t.csv", {"a": 6, "b": 6, "c": 6})
    assert "pessimistic" in fastvrf("fit t.csv --label kind --out model").out
    return estimators.load("model")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_score_is_what_other_libraries_compute(fastvrf, model):
    new = blobs("new.csv", {"a": 50, "b": 30, "c": 15, "z": 5}, seed=1)
    result, predicted = fastvrf("score model new.csv --json"), model.predict(new)
    card, right = result.json(), int((predicted == new.kind).sum())
    assert 60 < right < 95
    assert (card["accuracy"], card["baseline"]) == (right, 50)
    wilson = stats.binomtest(right, 100).proportion_ci(method="wilson")
    assert card["interval"] == pytest.approx(100 * np.array(wilson))
    recalls = 100 * metrics.recall_score(new.kind, predicted, average=None)
    assert [entry["recall"] for entry in card["per_class"]] == pytest.approx(recalls)
    assert card["per_class"][3] == {"class": "z", "examples": 5, "recall": 0, "precision": None}
    assert "no class 'z'" in result.err
    assert "pessimistic" not in fastvrf("score model new.csv").out


def test_a_wrong_label_is_the_first_suspect(fastvrf):
    frame = blobs("t.csv", {"a": 12, "d": 12})
    frame.loc[15, "kind"] = "a"
    frame.to_csv("t.csv", index=False)
    first = fastvrf("fit t.csv --label kind --out model --json").json()["suspects"][0]
    assert (first["input"], first["label"], first["prediction"]) == ("t.csv:17", "a", "d")


def test_a_quantitys_score_and_suspects(fastvrf):
    x = np.linspace(0, 3, 60)
    frame = pd.DataFrame(
        {"u": x, "label": np.sin(x) + np.random.default_rng(0).normal(0, 0.05, 60)}
    )
    frame[::2].to_csv("t.csv", index=False)
    frame.loc[9, "label"] = 3
    frame[1::2].to_csv("new.csv", index=False)
    assert fastvrf("fit t.csv --out model --json").json()["loo_rmse"] < 0.08
    card, new = fastvrf("score model new.csv --json --report r.html").json(), frame[1::2]
    error = metrics.root_mean_squared_error(new.label, estimators.load("model").predict(new))
    assert [card["rmse"], card["baseline"]] == pytest.approx([error, new.label.std(ddof=0)])
    assert card["interval"][0] < error < card["interval"][1]
    assert card["suspects"][0]["input"] == "new.csv:6"
    assert "new.csv:6" in Page("r.html").text
    refused(fastvrf("predict model new.csv --top 2"), "are for classes")


def test_one_example_a_class_has_no_score(fastvrf):
    blobs("t.csv", {"a": 1, "b": 1})
    card = fastvrf("fit t.csv --label kind --out model --json --report r.html").json()
    assert (card["loo_accuracy"], card["interval"]) == (None, None)
    assert "No leave-one-out score" in Page("r.html").text
    refused(fastvrf("predict model t.csv --reject 0.1"), "takes two examples")


def test_users_text_stays_text_in_the_report(fastvrf):
    names = ["<script>alert(1)</script>a", '<video src="x">&amp;d']
    cell = "<i>{{ x }} {% it's %}"
    frame = blobs("t.csv", dict.fromkeys(names, 8)).assign(id="<u>row", **{"<b>": cell})
    frame.loc[0, "kind"] = names[1]
    frame.to_csv("t.csv", index=False)
    assert fastvrf("fit t.csv --label kind --out '<s>' --report r.html").status == 0
    page = Page("r.html")
    assert not page.tags & {"script", "video", "u", "b", "i", "s"}
    for text in (*names, "<u>row", f"<b>: {cell}", "<s>", "Confusion matrix", "Reliability"):
        assert text in page.text
    assert [source[:14] for source in page.sources] == ["data:image/png"]


def test_the_report_shows_suspect_photos(fastvrf, photos, tiny_backbone):
    assert fastvrf(f"fit photos --out model --backbone {tiny_backbone}").status == 0
    shutil.move("photos/青/0.png", "photos/=green/blue.png")
    assert fastvrf("score model photos --report r.html").status == 0
    page = Page("r.html")
    assert "photos/=green/blue.png" in page.text
    assert sum(source.startswith("data:image/jpeg") for source in page.sources) == 1


def test_a_report_replaces_only_a_report(fastvrf, model):
    write("notes", "mine")
    refused(fastvrf("score model t.csv --report notes"), "holds something else")
    refused(fastvrf("score model t.csv --report t.csv --overwrite"), "one of the files")
    refused(fastvrf("fit t.csv --label kind --out new --report new"), "one of the files")
    assert [fastvrf("score model t.csv --report r.html").status for _ in range(2)] == [0, 0]


def test_the_likeliest_classes(fastvrf, model):
    chances = model.predict_proba(pd.read_csv("t.csv"))
    for _ in range(2):
        assert fastvrf("predict model t.csv --top 9 --out p.csv").status == 0
    written = pd.read_csv("p.csv")
    assert (written.filter(like="prediction") == model.classes_[np.argsort(-chances)]).all(
        axis=None
    )
    np.testing.assert_allclose(written.filter(like="confidence"), -np.sort(-chances), rtol=1e-5)


def test_none_of_these(fastvrf, model):
    write("q.csv", "u,v\n1,0\n1,9\n")
    near, far = rows(fastvrf("predict model q.csv --reject 0.01 --top 2"))
    assert (near["prediction"], far["prediction"], far["confidence"]) == ("a", "none of these", "")
    assert far["prediction_2"] == column(fastvrf("predict model q.csv"), "prediction")[1]
    refused(fastvrf("predict model q.csv --reject 5"), "a share such as 0.05")


def test_suggestions_are_close_calls_over_all_blocks(fastvrf, model, monkeypatch):
    monkeypatch.setattr("fastvrf.tables.read.table.CELLS_PER_BLOCK", 40)
    new = blobs("new.csv", {"a": 20, "b": 20, "c": 20}, seed=1)
    chances = np.sort(model.predict_proba(new))
    closest = np.argsort(chances[:, -1] - chances[:, -2])[:12]
    suggested = model.suggest(new, 4)
    assert suggested[0] == closest[0]
    assert len({*suggested} & {*closest}) == 4
    names = column(fastvrf("suggest model new.csv --count 4"), "input")
    assert names == [f"new.csv:{row + 2}" for row in suggested]


@pytest.mark.parametrize("more", [{2: 3}, {10: 3, 1: 2}, {"e": 3}], ids=str)
def test_adding_examples_equals_fitting_them_all(fastvrf, more):
    first = blobs("t.csv", {1: 4, 2: 4})
    pd.concat([first, first[:2]]).to_csv("t.csv", index=False)
    pd.concat([first, first[:2], blobs("more.csv", more, seed=1)]).to_csv("all.csv", index=False)
    fastvrf("fit t.csv --label kind --out model --balanced")
    whole = fastvrf("fit all.csv --label kind --out whole --balanced --json").json()
    refused(fastvrf("add model more.csv --out model"), "already exists")
    added = fastvrf("add model more.csv --out model --overwrite --json").json()
    assert (added["classes"], added["per_class"]) == (whole["classes"], whole["per_class"])
    assert rows(fastvrf("predict model all.csv --top 3")) == rows(
        fastvrf("predict whole all.csv --top 3")
    )


def test_unlabeled_rows_reach_the_estimator(fastvrf):
    frame, pool = blobs("t.csv", {"a": 2, "c": 2}), blobs("pool.csv", {"a": 30, "c": 30}, seed=1)
    assert fastvrf("fit t.csv --label kind --out model --unlabeled pool.csv").status == 0
    expected = estimators.FewShotClassifier().fit(frame[["u", "v"]], frame.kind, unlabeled=pool)
    written = map(float, column(fastvrf("predict model pool.csv"), "confidence"))
    assert [*written] == pytest.approx(expected.predict_proba(pool).max(1), rel=1e-5)


def test_a_model_from_python_on_the_command_line(fastvrf, tiny_sentences):
    from tests.estimators.fixtures import sentences

    estimators.FewShotClassifier(backbone=tiny_sentences).fit(*sentences(3)).save("model")
    pd.DataFrame(dict(zip(["said", "label"], sentences(4, 1), strict=True))).to_csv("q.csv")
    assert re.search(r"held-out accuracy 100\.0%", fastvrf("score model q.csv").out)
    assert len(rows(fastvrf("predict model q.csv"))) == 12
