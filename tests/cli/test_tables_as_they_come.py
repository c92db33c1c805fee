"""Small invented files, in ``cases``, each of which stands for a kind that users bring."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.cli.outcomes import column, refused, rows, write
from tests.estimators.fixtures import *  # noqa: F403

pd = pytest.importorskip("pandas")
estimators = pytest.importorskip("fastvrf.estimators", exc_type=ModuleNotFoundError)
TREES = ["oak", "elm", "ash"]


@pytest.fixture(autouse=True)
def cases(tmp_path):
    shutil.copytree(Path(__file__).parent / "cases", tmp_path, dirs_exist_ok=True)


def clean_with(**columns):
    pd.read_csv("clean.csv").assign(**columns).to_csv("t.csv", index=False)


@pytest.mark.parametrize(
    "file", ["clean.xlsx", "clean.parquet", "clean.csv.gz", "clean.jsonl", "serial_id.csv"]
)
def test_the_same_model_as_from_the_clean_file(fastvrf, file):
    for name in (file, "clean.csv"):
        assert fastvrf(f"fit {name} --out {name}.model --json").json()["features"] == [
            "length",
            "width",
        ]
    answers = fastvrf(f"predict {file}.model new.csv {file}")
    assert column(answers, "prediction")[:3] == TREES
    assert rows(answers)[:3] == rows(fastvrf("predict clean.csv.model new.csv"))


@pytest.mark.parametrize(
    ("command", "classes", "scored", "said"),
    [
        ("label_1_vs_1.0.csv", 3, 18, "Merged the labels '1.0' into '1'"),
        ("label_true_false.csv", 2, 12, "Merged the labels 'True' into 'TRUE'"),
        ("label_case.csv", 5, 17, "('ELM', 'elm'; 'Oak', 'oak'); --merge-case"),
        ("label_case.csv --merge-case", 3, 18, "'ELM' into 'elm'"),
        ("label_missing_NA.csv", 3, 15, "Left out 3 of the rows"),
        ("label_missing_qmark.csv", 3, 15, "Left out 3 of the rows"),
        ("label_region_NA.csv", 3, 18, "Wrote"),
        ("label_blank_unlabeled.csv", 3, 15, "Left out 3 of the rows, which have no label"),
        ("label_leak.csv", 3, 18, "warning: the column 'label_code' gives the label away"),
        ("label_codes_250.01.csv", 0, 18, "if they are codes, add --task classification"),
        ("category_column.csv", 3, 18, "'soil': 2 categories"),
        ("boolean_column.csv", 3, 18, "'wet': true or false"),
        ("missing_cell.csv", 3, 18, "'length': number; 1 missing"),
        ("serial_id.csv", 3, 18, "'SampleId': names the rows"),
        ("serial_id.csv --keep SampleId", 3, 18, "'SampleId', 'length', 'width': number"),
        ("cp1252.csv --encoding cp1252", 3, 18, "Wrote"),
        ("no_header.csv --no-header", 3, 18, "'column 1', 'column 2': number"),
        ("no_header.csv --no-header --label 3 --ignore 1", 3, 18, "'column 1': ignored"),
    ],
)
def test_what_fit_says(fastvrf, command, classes, scored, said):
    result = fastvrf(f"fit {command} --out model --json")
    assert (len(result.json()["classes"] or ()), result.json()["scored"]) == (classes, scored)
    assert said in result.err
    assert ("warning" in result.err) == any(word in said for word in ("warning", " --"))


@pytest.mark.parametrize(
    ("command", "cure"),
    [
        ("cp1252.csv", "--encoding"),
        ("no_header.csv", "--no-header"),
        ("no_header.csv --label oak", "--no-header"),
        ("clean.csv --ignore length --id width", "no columns of features"),
        ("clean.csv --text label", "holds the labels"),
        ("label_codes_250.01.csv --balanced", "are for classes"),
        ("clean.csv --unlabeled new.csv", "3 distinct inputs"),
        ("clean.csv --class-names", "takes texts"),
    ],
)
def test_a_refusal_names_the_way_on(fastvrf, command, cure):
    refused(fastvrf(f"fit {command} --out model"), cure)


@pytest.mark.parametrize("name", ["SampleId", "Probe"])
def test_serial_numbers_name_the_predictions(fastvrf, name):
    for file in ("serial_id.csv", "serial_id_new.csv"):
        write(file, Path(file).read_text().replace("SampleId", name))
    fastvrf("fit serial_id.csv --out model")
    result = fastvrf("predict model serial_id_new.csv")
    assert column(result, "input") == ["101", "102", "103"]
    assert column(result, "prediction") == TREES


def test_years_are_no_serial_numbers_and_any_column_may_name_the_rows(fastvrf):
    clean_with(year=range(2000, 2018), tag=["007", "008"] * 9)
    assert fastvrf("fit t.csv --out model --id tag --json").json()["features"][-1] == "year"
    assert column(fastvrf("predict model t.csv"), "input")[:2] == ["007", "008"]


def test_new_rows_with_gaps_and_unseen_categories(fastvrf):
    fastvrf("fit category_column.csv --out model")
    write("q.csv", "soil,length,width\npeat,3,9\nCLAY ,,7\n,7,5\n")
    result = fastvrf("predict model q.csv")
    assert column(result, "prediction") == TREES
    assert "row 3, column 'length'" in result.err
    assert "rows 2, 4, column 'soil' of q.csv hold 'peat', ''" in result.err


def test_a_file_without_a_header_takes_that_of_the_examples(fastvrf):
    fastvrf("fit clean.csv --out model")
    write("q.csv", "3,0;9\n5;7\n7;5,0\n")
    assert column(fastvrf("predict model q.csv --no-header"), "prediction") == TREES
    assert fastvrf("score model no_header.csv --no-header --json").json()["scored"] == 18


def test_all_that_is_ambiguous_is_told_in_one_run(fastvrf):
    clean_with(
        dose=["<5", "<2", ">90", *range(15)],
        day=[f"0{1 + n % 9}/10/2024" for n in range(18)],
        label=[(7 * n % 12) ** 2 for n in range(18)],
    )
    result = fastvrf("fit t.csv --out model")
    for told in ("row 2, column 'dose'", "--category", "--dates day-first", "--task regression"):
        refused(result, told)
    cures = "--category dose --dates day-first --task regression"
    assert "'day': date" in fastvrf(f"fit t.csv --out model {cures}").err


def test_a_word_far_down_a_column_of_numbers_is_found(fastvrf, monkeypatch):
    monkeypatch.setattr("fastvrf.tables.read.table.CELLS_PER_BLOCK", 20)
    clean_with(rooms=["01", "2"] * 7 + ["3+"] * 4)
    assert "'rooms': 3 categories" in fastvrf("fit t.csv --out model").err
    assert "warning" not in fastvrf("predict model t.csv").err


def test_a_quantity_in_other_units_gives_the_label_away(fastvrf):
    clean_with(inches=lambda table: (table.length / 2.54).round(3))
    assert "'inches' gives the label" in fastvrf("fit t.csv --out model --label length").err


def test_balancing_finds_the_rare_class(fastvrf):
    def recall(options):
        fastvrf(f"fit unequal.csv --out model --overwrite {options}")
        return fastvrf("score model unequal_new.csv --json").json()["per_class"][0]["recall"]

    assert recall("") < 20 < 58 <= recall("--balanced")


def test_repeated_rows(fastvrf):
    assert fastvrf("fit repeated_rows.csv --out model --json").json()["loo_accuracy"] == 90


def test_photos_that_are_split_already(fastvrf, tiny_backbone):
    result = fastvrf(f"fit split_photos --out model --backbone {tiny_backbone} --json")
    assert (result.json()["classes"], result.json()["scored"]) == (["blue", "red"], 4)
    assert "only split_photos/val is used" in fastvrf("score model split_photos").err


def test_texts(fastvrf, tiny_sentences):
    result = fastvrf(f"fit texts.csv --out model --backbone {tiny_sentences} --json")
    assert (result.json()["classes"], result.json()["features"]) == (["login", "refund"], ["text"])
    write("q.csv", 'text\n"return, money"\npassword locked\n')
    expected = column(fastvrf("predict model q.csv"), "confidence")
    assert column(fastvrf("predict model q.csv"), "prediction") == ["refund", "login"]
    write("q.txt", "return, money\n\npassword locked\n")
    assert column(fastvrf("predict model q.txt --no-header"), "confidence") == expected


def test_without_a_header_a_missing_last_cell_shifts_nothing(fastvrf):
    fastvrf("fit serial_id.csv --out model")
    write("q.csv", "7,3,\n")
    assert column(fastvrf("predict model q.csv --no-header"), "input") == ["7"]
    assert fastvrf("score model no_header.csv --no-header --json").json()["accuracy"] == 100


def test_serial_numbers_are_seen_past_an_empty_label_and_stay_as_written(fastvrf):
    clean_with(tag=[f"{n:03}" for n in range(18)], label=["ash", "", *np.repeat(TREES, 6)[2:]])
    result = fastvrf("fit t.csv --out model --json").json()
    assert (result["features"], result["suspects"][0]["input"]) == (["length", "width"], "000")


def test_the_models_habits_guard_a_small_file(fastvrf):
    write("t.tsv", "mass\tgrade\tlabel\n1.500\taverage\ta\n5,1\tgood\tb\n7\tgood\tb\n")
    fastvrf("fit t.tsv --out model")
    write("q.tsv", "mass\tgrade\n6\tgood\n1.500\taverage\n")
    refused(fastvrf("predict model q.tsv"), "decimals or thousands")
    assert column(fastvrf("predict model q.tsv --decimal comma"), "prediction") == ["b", "a"]


def test_a_workbooks_own_numbers_are_never_read_by_its_texts_mark(fastvrf):
    frame = pd.DataFrame({"v": [1.503, 2.504], "price": ["3,50 €", "- €"], "label": ["a", "b"]})
    frame.to_excel("t.xlsx", index=False)
    assert "holds '3,50 €': not a number" in fastvrf("fit t.xlsx --out other").err
    fastvrf("fit t.xlsx --out model --decimal comma")
    means = [column.mean for column in estimators.load("model").describe_inputs().schema.used]
    assert means == pytest.approx([2.0035, 1.75])


def test_columns_named_by_years_and_dates_that_another_column_settles(fastvrf):
    write(
        "t.csv", "2020,from,to,2021\n1.5,01/02/2024,27/02/2024,2.5\n3,03/04/2024,05/06/2024,4.5\n"
    )
    assert "'from', 'to': date" in fastvrf("fit t.csv --out model --label 2021").err


def test_photos_for_a_model_of_rows(fastvrf):
    fastvrf("fit clean.csv --out model")
    refused(fastvrf("add model split_photos --out other"), "is an image, but the model takes rows")


def test_the_models_mark_guards_a_long_file_and_reads_a_workbook(fastvrf, monkeypatch):
    prices = ["1.500 €", "1.600 €", "2 €", "3 €"]
    frame = pd.DataFrame({"v": [1.5, 2.5] * 2, "price": prices, "label": [*"aabb"]})
    frame.to_excel("t.xlsx", index=False)
    fastvrf("fit t.xlsx --out model --decimal comma")
    assert column(fastvrf("predict model t.xlsx"), "prediction") == [*"aabb"]
    monkeypatch.setattr("fastvrf.tables.read.table.CELLS_PER_BLOCK", 12)
    write("q.csv", "v,price\n" + "1,6\n" * 12 + "1,1.500\n")
    refused(fastvrf("predict model q.csv --out answers.csv"), "decimals or thousands")


def test_dots_do_not_overrule_a_model_of_month_first_dates(fastvrf):
    write("t.csv", "when,label\n01.02.2024,a\n01.03.2024,a\n02.01.2024,b\n03.01.2024,b\n")
    fastvrf("fit t.csv --out model --dates month-first")
    refused(fastvrf("predict model t.csv"), "the day or the month may be first")
    assert column(fastvrf("predict model t.csv --dates month-first"), "prediction") == [*"aabb"]


def test_keep_takes_the_names_of_images(fastvrf):
    clean_with(logo=["a.png", "b.png"] * 9)
    assert "logo" not in fastvrf("fit t.csv --out model --json").json()["features"]
    assert "logo" in fastvrf("fit t.csv --out kept --keep logo --json").json()["features"]


def test_a_feature_is_no_label(fastvrf):
    fastvrf("fit clean.csv --out model")
    refused(fastvrf("score model clean.csv --label width"), "'width' is a feature of the model")
