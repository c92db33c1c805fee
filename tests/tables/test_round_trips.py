"""Random tables of every kind of column, saved in every way, give the values that they hold."""

import re
import zipfile
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch

from fastvrf.estimators import FewShotClassifier, FewShotRegressor, load
from fastvrf.tables.columns import KINDS
from fastvrf.tables.labeled_rows import Roles
from fastvrf.tables.labeled_table import read_for_new_model
from fastvrf.tables.read.sheets import TableOptions
from fastvrf.tables.read.table import Table
from tests.estimators.fixtures import sentences

ROWS = 60
WORDS = ["oak", "Zürich", 'a "b"', "x,y;z", "青"]
DATE_FORMS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%Y%m%d"]


def numbers(random, decimal):
    values = random.normal(0, 2000, ROWS).round(2)
    form = random.choice(["{:.2f}", "{:,.2f}", "{:.2f} €", "{:.2f} kg", "{:.6e}"])
    marks = str.maketrans(".,", ".," if decimal == "." else ",.")
    return values, [form.format(value).translate(marks) for value in values]


def dates(random, decimal):
    days = random.integers(12_000, 20_000, ROWS)
    return days, pd.to_datetime(days, unit="D").strftime(str(random.choice(DATE_FORMS)))


def times(random, decimal):
    minutes = random.integers(0, 1440, ROWS)
    form = random.choice(["%H:%M", "%I:%M %p", "%H.%M.%S", "%H:%M:%S"])
    return minutes / 1440, pd.to_datetime(minutes, unit="m").strftime(str(form))


def durations(random, decimal):
    minutes = random.integers(0, 5000, ROWS)
    form = random.choice(["{}:{:02}", "{}h {}m", "{}:{:02}:00"])
    return minutes / 1440, [form.format(*divmod(span, 60)) for span in minutes]


def categories(random, decimal):
    words = random.choice(WORDS if random.random() < 0.5 else ["007", "042", "100"], ROWS)
    return words, words


def texts(random, decimal):
    written = [f"{number} of the\n{random.choice(WORDS)} came" for number in range(ROWS)]
    return [text.replace("\n", " ") for text in written], written


COLUMNS = {
    "number": numbers,
    "date": dates,
    "time": times,
    "duration": durations,
    "category": categories,
    "text": texts,
}


def test_every_kind_is_among_them():
    assert {*COLUMNS, "ignore"} == set(KINDS)


@pytest.mark.parametrize(
    "form",
    [
        "%c",
        "%a %b %d %H:%M:%S +0530 %Y",
        "%b %d %I:%M %p CET %Y",
        "%c +0000",
        "%a %d %b %H:%M:%S GMT %Y",
        "%a, %b %d %H:%M:%S.%f GMT+05:30 %Y",
    ],
)
def test_a_year_may_follow_the_time(form, tmp_path):
    minutes = np.random.default_rng(0).integers(12_000 * 1440, 20_000 * 1440, ROWS)
    written = pd.to_datetime(minutes, unit="m").strftime(form)
    pd.DataFrame({"at": written, "label": [*"ab"] * 30}).to_csv(tmp_path / "t.csv", index=False)
    examples = read_for_new_model(tmp_path / "t.csv", Roles(), TableOptions(), pytest.fail)
    np.testing.assert_allclose(examples.inputs.frame["at"], minutes / 1440, rtol=0, atol=1e-8)


def test_numbers_without_gaps_are_parsed_once(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("x,y\n1.5,2\n2.5,3\n")
    table = Table(tmp_path / "t.csv")
    parse = Mock(wraps=pd.read_csv)
    monkeypatch.setattr(pd, "read_csv", parse)
    assert table.read([0, 1], (), lambda rows: None).to_numpy().tolist() == [[1.5, 2], [2.5, 3]]
    assert sum(float in call.kwargs["dtype"].values() for call in parse.call_args_list) == 1


def test_a_class_in_full_width_letters_gets_a_warning(tmp_path):
    (tmp_path / "t.csv").write_text("x,label\n1.5,oak\n2.5,elm\n3.5,\uff45lm\n", "utf-8")
    said = []
    read_for_new_model(tmp_path / "t.csv", Roles(), TableOptions(), said.append)
    assert any("--merge-case" in line for line in said)


@pytest.mark.parametrize(("usual", "wide"), [("elm", "\uff45lm"), ("12", "\uff11\uff12")])
def test_a_category_in_full_width_gets_a_warning_and_can_be_merged(tmp_path, usual, wide):
    rows = [f"{cell},{n % 2}" for n, cell in enumerate(["oak", usual, usual, wide] * 3)]
    path = tmp_path / "t.csv"
    path.write_text("\n".join(["tree,label", *rows]), "utf-8")
    said = []
    read_for_new_model(path, Roles(), TableOptions(), said.append)
    assert any(f"{usual!r}, {wide!r}" in line for line in said)
    merged = read_for_new_model(path, Roles(merge_case=True), TableOptions(), said.append)
    assert set(merged.inputs.frame["tree"]) == {"oak", usual}


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_workbook_with_no_default_style_is_read_quietly(tmp_path):
    pd.DataFrame({"x": [1.5, 2.5]}).to_excel(tmp_path / "styled.xlsx", index=False)
    path = tmp_path / "plain.xlsx"
    with zipfile.ZipFile(tmp_path / "styled.xlsx") as styled, zipfile.ZipFile(path, "w") as plain:
        for name in styled.namelist():
            plain.writestr(name, re.sub(rb"<cellStyles.*</cellStyles>", b"", styled.read(name)))
    assert Table(path).read([0], (), lambda rows: None)[0].tolist() == [1.5, 2.5]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_table_comes_back(seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    separator = str(random.choice([*",;\t|"]))
    decimal = str(random.choice([*".,"]))
    values, cells = {}, {}
    for kind in random.permutation([*COLUMNS]).tolist():
        is_gap = random.random(ROWS) < random.choice([0, 0.1])
        truth, written = (np.array(part, object) for part in COLUMNS[kind](random, decimal))
        values[kind] = np.where(is_gap, KINDS[kind].blank, truth)
        cells[kind] = np.where(is_gap, "", written)
    frame = pd.DataFrame(cells).assign(label=random.choice([*"ab"], ROWS))
    path = tmp_path / f"t.{random.choice(['csv', 'csv', 'csv.gz', 'xlsx', 'parquet', 'jsonl'])}"
    if path.suffix in (".csv", ".gz"):
        style = {"lineterminator": str(random.choice(["\n", "\r\n"])), "quoting": seed % 2}
        frame.to_csv(path, sep=separator, index=seed % 3 == 0, **style)
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        (frame.to_excel if path.suffix == ".xlsx" else frame.to_parquet)(path)
    if seed % 4 == 0:
        monkeypatch.setattr("fastvrf.tables.read.table.CELLS_PER_BLOCK", 10)

    said = []
    examples = read_for_new_model(path, Roles(), TableOptions(), said.append)
    assert said == []
    assert examples.inputs.schema.kinds == {kind: kind for kind in cells}
    assert examples.labels.tolist() == frame.label.tolist()
    for kind, read in examples.inputs.frame.items():
        assert read.tolist() == pytest.approx(values[kind].tolist(), nan_ok=True)


def shop(n, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": np.where(random.random(n) < 0.1, np.nan, random.uniform(1, 3, n)),
            "town": random.choice(["Ayr", "Ely", "Rye"], n),
            "day": pd.Timestamp("2024-01-01", tz="Asia/Tokyo")
            + pd.to_timedelta(random.integers(0, 999, n), "h"),
            "wait": pd.to_timedelta(random.integers(0, 99, n), "min"),
            "rating": random.uniform(0, 1, n),
        }
    )
    return frame, 3 * (frame.town == "Ely") - 3 * (frame.town == "Rye") + 4 * frame.rating


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_other_libraries_tables_are_read_as_pandas_are(library):
    module = pytest.importorskip(library)
    convert = module.from_pandas if library == "polars" else module.table
    frame, y = shop(18)
    expected = FewShotRegressor().fit(frame, y)
    model = FewShotRegressor().fit(convert(frame), y)
    assert model.column_kinds_ == expected.column_kinds_
    for fitted in model, expected:
        np.testing.assert_allclose(
            fitted.predict(convert(frame.iloc[:, ::-1])), expected.predict(frame)
        )


@pytest.mark.parametrize("rows", [40, 300], ids=["exact", "sparse"])
def test_partial_fit_learns_new_categories_gaps_and_columns(rows, small_limits, tmp_path):
    frame, y = shop(3 * rows)
    is_first = (frame.town == "Ayr") & frame.price.notna()
    model = FewShotRegressor(ridge=0.01, bandwidth=4)
    model.fit(frame[is_first].assign(rating=None), y[is_first]).save(tmp_path / "model")
    model = load(tmp_path / "model").partial_fit(frame[~is_first], y[~is_first])
    model.save(tmp_path / "model")
    new, truth = shop(200, seed=1)
    new_towns = new.town != "Ayr"
    assert load(tmp_path / "model").score(new[new_towns], truth[new_towns]) > 0.95


def test_unlabeled_rows_stay_when_a_category_comes():
    frame, _ = shop(90)
    is_first = frame.town != "Rye"
    model = FewShotClassifier().fit(
        frame[is_first], frame.town[is_first], unlabeled=frame[is_first]
    )
    assert model.partial_fit(frame[~is_first], frame.town[~is_first]).score(frame, frame.town) > 0.9


def test_hundreds_of_categories_are_all_kept_apart():
    frame = pd.DataFrame({"product": [f"P{number // 2}" for number in range(800)], "shelf": 1.0})
    y = np.random.default_rng(0).normal(size=400).repeat(2)
    frame["product"] = frame["product"].astype("category")
    assert FewShotRegressor(bandwidth=1, ridge=0.01).fit(frame, y).score(frame, y) > 0.99


def test_a_category_of_fractions_is_found_in_float32():
    frame = pd.DataFrame({"dose": [0.1, 0.2, 0.3] * 3})
    model = FewShotClassifier(column_kinds={"dose": "category"}).fit(frame, frame.dose == 0.2)
    assert model.score(frame.astype("float32"), frame.dose == 0.2) == 1


def test_an_array_after_a_frame_is_warned_of():
    frame = pd.DataFrame({"a": [0.5, 1.5], "b": [1.5, 0.5]})
    model = FewShotRegressor().fit(frame, [1, 2])
    with pytest.warns(UserWarning, match="valid feature names"):
        model.predict(frame.to_numpy())


def test_what_other_programs_leave_in_a_file(tmp_path):
    def cells(name):
        return next(Table(tmp_path / name).blocks()).cells

    long_id = 1344800117571260417
    (tmp_path / "a.jsonl").write_text(f'{{"id": {long_id}, "x": 1}}\n{{"id": null, "x": 2}}\n')
    frame = pd.DataFrame({"id": pd.array([long_id, None], "Int64"), "x": [1, 2]})
    frame.set_index("x", drop=False).to_parquet(tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "a.csv.zip", "w") as archive:
        archive.writestr("a.csv", f"id;x;;,,\n{long_id};1;;,\n")
        archive.writestr("__MACOSX/._a.csv", "\0")
    for name in "a.jsonl", "a.parquet", "a.csv.zip":
        assert list(cells(name)) == ["id", "x"]
        assert str(cells(name)["id"].iloc[0]) == str(long_id)


@pytest.mark.filterwarnings("error:row")
def test_earlier_rows_keep_their_features_as_columns_fill(tiny_sentences):
    said, topics = sentences(4)
    frame = pd.DataFrame({"said": said, "x": np.linspace(0, 1, 12), "late": None, "word": None})
    model = FewShotClassifier(backbone=tiny_sentences, column_kinds={"said": "text"})
    model.fit(frame, topics).partial_fit(frame.assign(late=frame.x, word="new"), topics)
    model.partial_fit(frame[:1], topics[:1])
    distances = torch.cdist(model.encode(frame).features, model.to_record().tensors["points"])
    assert distances.amin(1).max() < 1e-5
