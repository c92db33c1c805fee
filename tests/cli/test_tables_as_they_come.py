"""Small invented files, in ``cases``, each of which stands for a kind that users bring."""

import shutil
from pathlib import Path

import pytest

from tests.cli.outcomes import column, refused, rows, write
from tests.estimators.fixtures import *  # noqa: F403

pd = pytest.importorskip("pandas")
pytest.importorskip("fastvrf.estimators", exc_type=ModuleNotFoundError)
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
        ("label_missing_NA.csv", 4, 18, "warning: 'NA' may stand for a missing label"),
        ("label_missing_qmark.csv", 4, 18, "warning: '?' may stand for a missing label"),
        ("label_region_NA.csv", 3, 18, "Wrote"),
        ("label_blank_unlabelled.csv", 3, 15, "Left out 3 of the rows, which have no label"),
        ("label_leak.csv", 3, 18, "warning: the column 'label_code' gives the label away"),
        ("label_codes_250.01.csv", 0, 18, "if they are codes, add --task classification"),
        ("category_column.csv", 3, 18, "'soil': 2 categories"),
        ("boolean_column.csv", 3, 18, "'wet': true or false"),
        ("missing_cell.csv", 3, 18, "'length': number; 1 missing, filled with the mean"),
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
    assert "'length' has missing cells" in result.err
    assert "'soil' has 'peat', ''" in result.err


def test_a_file_without_a_header_takes_that_of_the_examples(fastvrf):
    fastvrf("fit clean.csv --out model")
    write("q.csv", "3,0;9\n5;7\n7;5,0\n")
    assert column(fastvrf("predict model q.csv --no-header"), "prediction") == TREES
    assert fastvrf("score model no_header.csv --no-header --json").json()["scored"] == 18


def test_all_that_is_ambiguous_is_told_in_one_run(fastvrf):
    clean_with(
        dose=["<5", *range(17)],
        day=[f"0{1 + n % 9}/10/2024" for n in range(18)],
        label=[n**2 for n in range(18)],
    )
    result = fastvrf("fit t.csv --out model")
    for told in ("row 2, column 'dose'", "--category", "--dates day-first", "--task regression"):
        refused(result, told)
    cures = "--category dose --dates day-first --task regression"
    assert "'day': date" in fastvrf(f"fit t.csv --out model {cures}").err


def test_a_word_far_down_a_column_of_numbers_is_found(fastvrf, monkeypatch):
    monkeypatch.setattr("fastvrf.data.io.tables.CELLS", 20)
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
    assert column(fastvrf("predict model q.csv"), "prediction") == ["refund", "login"]
