"""Invented tables, each with one thing that is easy to misread, through the commands."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.model_selection import cross_val_score

from fastvrf.estimators import FewShotClassifier, FewShotRegressor
from tests.cli.outcomes import column, refused, write
from tests.cli.test_score_and_act import Page


@pytest.fixture
def fit(fastvrf, tmp_path):
    shutil.copytree(Path(__file__).parent / "cases", tmp_path, dirs_exist_ok=True)

    def fit(name, label, options=""):
        file = name if "." in name else f"{name}.csv"
        return fastvrf(f"fit {file} --label {label} --out model --overwrite {options}")

    return fit


def predictions(result):
    return [float(cell) for cell in column(result, "prediction")]


@pytest.mark.parametrize(
    ("name", "label", "most"),
    [
        ("01_whole_target", "mean_temp", 1.25),
        ("04_name_column", "price", 0.15),
        ("05_sentinel", "sales", 6),
        ("05_sentinel_label", "ozone", 1.1),
        ("08_zip", "rent", 11.5),
        ("10_compact_date", "y", 2.4),
        ("16_none_is_zero", "premium", 2.8),
        ("19_units", "dose", 0.5),
        ("20_season", "temp", 1.3),
        ("30_linear_tail", "applied", 0.9),
        ("31_positive_skewed", "cost", 850),
        ("32_many_categories", "price", 0.65),
    ],
)
def test_held_out_error(fastvrf, fit, name, label, most):
    fit(name, label)
    assert fastvrf(f"score model {name}_new.csv --json").json()["rmse"] < most


@pytest.mark.parametrize(
    ("name", "label", "least"),
    [
        ("04_index_column", "kind", 100),
        ("06_typo", "size", 90),
        ("17_missing_tells", "outcome", 100),
        ("21_zones", "shift", 100),
        ("23_float32", "y", 84),
    ],
)
def test_held_out_accuracy(fastvrf, fit, name, label, least):
    fit(name, label)
    assert fastvrf(f"score model {name}_new.csv --json").json()["accuracy"] >= least


@pytest.mark.parametrize(
    ("name", "label", "scored", "said"),
    [
        ("02_whole_price", "price", 30, "'sqm': number"),
        ("03_true_false_na", "passed", 25, "Left out 15"),
        ("05_sentinel", "sales", 60, "rows 5, 19, 42, column 'temp'"),
        ("05_sentinel_label", "ozone", 57, "rows 5, 19, 42, column 'ozone'"),
        ("06_typo", "size", 30, "row 5, column 'height'"),
        ("09_counter_gap", "group", 119, "'No': names the rows"),
        ("09_id_blank", "group", 120, "'RespondentID': names the rows"),
        ("09_unnamed", "group", 120, "'(no name)': names the rows"),
        ("12_dotted_time", "y", 12, "'time': time of day"),
        ("12_race_time", "time_10k", 8, "'time_5k': duration"),
        ("13_subtotals", "revenue", 30, "rows 12, 23, 34 of"),
        ("13_total_then_note", "revenue", 30, "row 32 of"),
        ("26_case", "height", 40, "'MALE', 'Male', 'male'); --merge-case"),
        ("27_second_header", "group", 10, "row 2 of"),
        ("28_dictionary_sheet.xlsx", "loan", 6, "'age', 'income': number"),
        ("33_rare_word", "price", 10, "row 11, column 'cylinders'"),
        ("34_label_period", "outcome", 10, "('left', 'left.'); --merge-case"),
    ],
)
def test_what_is_used_and_what_is_said(fit, name, label, scored, said):
    result = fit(name, label, "--json")
    assert result.json()["scored"] == scored
    assert said in result.err


def test_keep_takes_values_and_rows_as_they_are(fastvrf, fit):
    assert "warning" not in fit("05_sentinel", "sales", "--keep temp").err
    assert fit("05_sentinel_label", "ozone", "--keep ozone --json").json()["scored"] == 60
    assert fastvrf("score model 05_sentinel_label.csv --json").json()["scored"] == 60
    assert "'sex': 2 categories" in fit("26_case", "height", "--merge-case").err


def test_far_queries_are_named(fastvrf, fit):
    fit("05_sentinel_new", "sales")
    result = fastvrf("predict model 07_far_query.csv")
    assert len(predictions(result)) == 5
    assert "row 3, column 'temp'" in result.err
    assert "hold '290'" in result.err or "holds '290'" in result.err
    fit("18_percent", "sold")
    assert "rows 3, 5, column 'discount'" in fastvrf("predict model 18_percent_new.csv").err


def test_short_years_and_bare_times(fastvrf, fit):
    fit("11_two_digit_year", "age")
    ages = predictions(fastvrf("predict model 11_two_digit_year_new.csv"))
    assert ages == pytest.approx([74.5, 74.5, 48.5, 47.5], abs=0.2)
    fit("12_bare_time", "load")
    loads = predictions(fastvrf("predict model 12_bare_time_new.csv"))
    assert loads == pytest.approx([90, 90, 10, 10], abs=1)


def test_add_learns_new_categories_and_filled_columns(fastvrf, fit):
    fit("14_add", "sales")
    assert "'shop': 4 categories" in fastvrf("add model 14_add_more.csv --out added").err
    assert predictions(fastvrf("predict added 14_add_new.csv")) == pytest.approx([9.5, 89.9], abs=1)
    fit("14_empty", "sales")
    fastvrf("add model 14_empty_more.csv --out filled")
    assert fastvrf("score filled 14_empty_new.csv --json").json()["rmse"] < 2.2


def test_copies_are_noted_and_are_no_leak(fit):
    said = fit("15_duplicates", "coin").err
    assert "40 of the rows" in said
    assert "warning" not in said


def test_whole_weights_make_no_model_too_sure(fit):
    table = pd.read_csv("15_weights.csv")
    model = FewShotRegressor().fit(table[[*"acdef"]], table.b, table.weight)
    assert model.loo_rmse_ == pytest.approx(1.1, abs=0.2)
    new = np.random.default_rng(0).normal(size=(1000, 6)).clip(-3, 3)
    mean, std = model.predict(pd.DataFrame(new[:, 1:], columns=[*"acdef"]), return_std=True)
    assert np.mean(abs(mean - new[:, 0]) < 1.96 * std) > 0.9


def test_suggestions_differ(fastvrf, fit):
    fit("22_suggest", "y")
    names = column(fastvrf("suggest model 22_suggest_pool.csv --count 5"), "input")
    pool = pd.read_csv("22_suggest_pool.csv")
    assert len(pool.iloc[[int(name.split(":")[1]) - 2 for name in names]].drop_duplicates()) == 5


@pytest.mark.filterwarnings("ignore:row")
def test_one_odd_cell_fails_no_fold(fit):
    table = pd.read_csv("33_rare_word.csv")
    scoring = {"scoring": "neg_root_mean_squared_error", "error_score": "raise"}
    scores = cross_val_score(FewShotRegressor(), table.iloc[:, :2], table.price, cv=3, **scoring)
    assert scores.mean() > -5


def test_a_model_that_is_no_better_than_the_majority_says_so(fit):
    said = fit("24_rare_class", "bought").out
    assert "no better than the majority" in said
    assert "--balanced" in said
    assert "mislabeled" not in said
    assert "no better" not in fit("04_index_column", "kind").out


def test_the_row_that_is_not_in_the_encoding_is_named(fit):
    result = fit("36_encoding", "y", "--encoding cp1252")
    refused(result, "row 3 of")
    assert result.err.count("cp1252") == 1


def test_the_report_can_be_handed_over(fit):
    fit("37_report", "gross", "--report r.html")
    text = Page("r.html").text
    net = pd.read_csv("37_report.csv").net
    for part in "37_report.csv", "gross", "gives the label away", f"{net.min():g} to", "R²":
        assert part in text
    assert "e+0" not in text


def test_a_stray_quote_loses_no_row(fastvrf):
    notes = ["plain", "other"] * 20
    notes[5], notes[30] = '"plain', '"other'
    lines = ["size\tnote\tlabel", *(f"{n}.5\t{x}\t{'ab'[n > 19]}" for n, x in enumerate(notes))]
    write("t.tsv", "\n".join(lines))
    assert fastvrf("fit t.tsv --out model --json").json()["scored"] == 40
    assert len(column(fastvrf("predict model t.tsv"), "input")) == 40
    write("t.csv", "\n".join(lines).replace("\t", ","))
    refused(fastvrf("fit t.csv --out other"), "row 7 of t.csv opens a quote")


def test_a_photograph_is_seen_to_its_edges(tiny_backbone, tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(12)]
    for number, path in enumerate(paths):
        pixels = np.random.default_rng(number // 2).integers(120, 136, (20, 80, 3), np.uint8)
        pixels[:, :16] *= number % 2  # the pairs are alike in their central square
        Image.fromarray(pixels).save(path)
    model = FewShotClassifier(backbone=tiny_backbone).fit(paths[:6], [0, 1] * 3)
    assert model.predict(paths[6:]).tolist() == [0, 1] * 3


def test_train_reads_a_table_as_fit_does(fastvrf):
    x = np.random.default_rng(0).normal(size=400).round(3)
    table = pd.DataFrame({"No": range(400), "index": x, "group": np.arange(400) // 20, "label": -x})
    table.to_parquet("t.parquet")
    options = "--steps 1 --validations 0 --device cpu"
    result = fastvrf(f"train t.parquet --out run {options}")
    assert result.status == 0
    assert "name the rows: 'No'." in result.err
    table.loc[7, "index"] = -999
    table.to_csv("t.csv", index=False)
    refused(fastvrf(f"train t.csv --out other {options}"), "row 9, column 'index'")


def test_a_marker_in_one_added_row_wrecks_nothing(fastvrf, fit):
    fit("05_sentinel_label", "ozone")
    write("more.csv", "temp,wind,ozone\n10,2,-999\n")
    refused(fastvrf("add model more.csv --out added"), "no row of more.csv is left")


def test_remarks_and_wide_rows_above_the_header_are_accounted_for(fastvrf):
    write("t.csv", "a,1\nlabel,x\na,1.5\na,2\nb,8\nb,9\nSource: invented,\n")
    result = fastvrf("fit t.csv --out model --json")
    assert result.json()["classes"] == ["a", "b"]
    assert "row 1 of t.csv" in result.err
    assert "row 7 of t.csv" in result.err
