import csv
import io
import os
import shutil
import signal
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image, ImageOps

from tests.cli.outcomes import column, refused, rows, write
from tests.estimators.fixtures import *  # noqa: F403
from tests.estimators.fixtures import COLORS, paint

pytest.importorskip("pandas")
estimators = pytest.importorskip("fastvrf.estimators", exc_type=ModuleNotFoundError)
TABLE = "id,x,y,label\n1,0,0.1,-1\n2,0.2,0,-1\n3,5,5.1,@b\n4,5.2,5,@b\n"


@pytest.fixture
def fitted(fastvrf):
    write("t.csv", TABLE)
    assert fastvrf("fit t.csv --out model").status == 0


def test_photos_through_a_pretrained_backbone(fastvrf, photos, tiny_backbone):
    shutil.copytree(tiny_backbone, "backbone")
    for litter in (".DS_Store", "青/Thumbs.db", "青/._0.png", "__MACOSX/青/0.png"):
        (photos / litter).parent.mkdir(parents=True, exist_ok=True)
        (photos / litter).write_text("litter")
    result = fastvrf("fit photos --out model --backbone backbone")
    assert "9 examples of 3 classes" in result.out
    assert "leave-one-out accuracy 100.0%" in result.out
    shutil.rmtree("backbone")
    paint(Path("=1.JPG"), COLORS["=green"], 7)
    paint(Path("new/deep/a.png"), COLORS["青"], 8)
    paint(Path("new/b.png"), COLORS["rosé wine"], 9)
    result = fastvrf("predict model =1.JPG new")
    assert column(result, "input") == ["'=1.JPG", "new/b.png", "new/deep/a.png"]
    assert column(result, "prediction") == ["'=green", "rosé wine", "青"]
    assert all(0.5 < float(value) <= 1 for value in column(result, "confidence"))

    write("new/broken.png", "not a picture")
    refused(fastvrf("predict model new --out p.csv"), "new/broken.png is not a readable image")
    assert not list(Path().glob("*p.csv*"))
    result = fastvrf("predict model new --skip-unreadable")
    assert len(rows(result)) == 2
    assert "skipped: new/broken.png" in result.err
    write("t.csv", TABLE)
    refused(fastvrf("predict model t.csv"), "the model was fitted on images")
    refused(fastvrf(f"fit t.csv --out m --backbone {tiny_backbone}"), "images or text, not rows")


def test_a_model_keeps_its_backbones_size_and_dtype(fastvrf, photos, tiny_backbone):
    options = f"--backbone {tiny_backbone} --backbone-size 8 --backbone-dtype bfloat16"
    assert fastvrf(f"fit photos --out model {options}").status == 0
    model = estimators.load("model")
    encoder = model.to_record().values["encoder"]
    assert (model.backbone_size, model.backbone_dtype) == (8, "bfloat16")
    assert (encoder["input_size"], encoder["dtype"]) == ([8, 8], "bfloat16")
    Path("t.csv").write_text("x,label\n1,a\n2,a\n5,b\n6,b\n")
    refused(fastvrf("fit t.csv --out m --backbone-size 8"), "--backbone-size is for images")
    refused(fastvrf("fit photos --out m --backbone-dtype int8"), "--backbone-dtype is 'int8'")


def test_drawings_through_a_run_in_either_ink(fastvrf, data):
    options = "--steps 1 --way 2 --tasks 1 --validations 0"
    assert fastvrf(f"train omniglot --data {data} --out run {options}").status == 0
    for index in range(4):
        paper = np.full((28, 28), 255, np.uint8)
        paper[4:24, 12 : 14 + index] = 0
        Path(f"drawings/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(paper.T if index % 2 else paper).save(f"drawings/{index % 2}/{index}.png")
    ImageOps.invert(Image.open("drawings/1/3.png")).save("chalk.png")
    assert fastvrf("fit drawings --out model --backbone run").status == 0
    shutil.rmtree("run")
    ink, chalk = rows(fastvrf("predict model drawings/1/3.png chalk.png"))
    assert ink["prediction"] == chalk["prediction"] == "1"
    assert float(ink["confidence"]) == pytest.approx(float(chalk["confidence"]), abs=1e-4)


def test_a_tables_columns_are_found_by_name(fastvrf, fitted):
    write("q.csv", "New samples\n\nnote;Y;x\nfirst;5,0;4,9\n\nsecond;0;0,1\n")
    result = fastvrf("predict model q.csv t.csv")
    assert column(result, "input") == ["q.csv:4", "q.csv:6", "1", "2", "3", "4"]
    assert column(result, "prediction") == ["'@b", "-1", "-1", "-1", "'@b", "'@b"]
    write("q.csv", "x\n1\n")
    refused(fastvrf("predict model q.csv"), "no columns named 'y'")
    write("q.csv", "sample,x,y\na,1,2\nb,3,4\nTotal,4,6\n")
    refused(fastvrf("predict model q.csv"), "row 4 of q.csv seems to sum up the others")
    write("q.csv", "x,y\n")
    refused(fastvrf("predict model q.csv"), "nothing to predict")
    paint(Path("a.png"), COLORS["青"])
    refused(fastvrf("predict model a.png"), "the model takes rows of numbers")
    refused(fastvrf("fit a.png --out other"), "a.png has no labels to read")


def test_a_model_of_arrays_says_that_it_takes_columns_in_order(fastvrf):
    np.savez("s.npz", features=[[0, 5], [5, 0]], labels=["a", "b"])
    fastvrf("fit s.npz --out model")
    write("q.csv", "labels,e2,e1\n?,0,5\n")
    result = fastvrf("predict model q.csv")
    assert column(result, "prediction") == ["a"]
    assert "takes those of q.csv in order" in result.err
    for first in ("−1,5", "nan,5"):
        write("q.csv", f"{first}\n0,5\n")
        refused(fastvrf("predict model q.csv"), "has no header")


def test_the_most_confused_classes_are_named(fastvrf):
    places = {"a": [0, 1, 2, 3, 10.5], "b": [9, 10, 11, 12], "c": [30, 31], "lone": [60]}
    write("t.csv", "x,kind\n" + "".join(f"{x},{c}\n" for c in places for x in places[c]))
    out = fastvrf("fit t.csv --out model --label kind").out
    assert "'a' taken for 'b': 1 of 5" in out
    assert "one example each: 'lone'" in out
    assert "'c' taken" not in out


def test_repeated_rows_are_each_counted(fastvrf):
    write("t.csv", "x,label\n" + "0,no\n" * 9 + "0,yes\n" + "1,yes\n" * 8 + "1,no\n" * 2)
    out = fastvrf("fit t.csv --out model").out
    assert "leave-one-out accuracy 85.0%" in out
    assert "'no' taken for 'yes': 2 of 11" in out


@pytest.mark.parametrize("query", ["c.npz", "fortran.npy", "q.safetensors", "q.csv"])
def test_arrays_give_what_the_estimator_gives(fastvrf, query, monkeypatch):
    monkeypatch.setattr("fastvrf.estimators.queries.CELLS_PER_BLOCK", 12)
    x = np.random.default_rng(0).normal(size=(20, 3))
    y = x[:, 0] - 5
    np.savez("s.npz", features=x[:10], labels=y[:10])
    np.savez_compressed("c.npz", features=x[10:])
    np.save("fortran.npy", np.asfortranarray(x[10:]))
    safetensors.numpy.save_file({"features": x[10:]}, "q.safetensors")
    np.savetxt("q.csv", x[10:], delimiter=",", header="0,1,2", comments="")
    assert "leave-one-out error" in fastvrf("fit s.npz --out model").out
    result = fastvrf(f"predict model {query}")
    expected = estimators.FewShotRegressor().fit(x[:10], y[:10]).predict(x[10:], return_std=True)
    written = [list(map(float, column(result, name))) for name in ("prediction", "std")]
    np.testing.assert_allclose(written, expected, rtol=1e-5)
    np.savetxt("bare.csv", x[10:], delimiter=",")
    refused(fastvrf("predict model bare.csv"), "has no header")


@pytest.mark.parametrize(
    ("labels", "options", "outcome"),
    [
        ("0 1 2 3", "", "4 classes"),
        ("7.0 7.0 20.0 20.0", "", "2 classes"),
        ("0.5 1 2 3", "", "a regression target"),
        ("0.5 0.5 2 2", "--task classification", "2 classes"),
        ("3 50 21 8", "--task regression", "a regression target"),
        ("3 50 21 8", "", "add --task classification or --task regression"),
        ("0.5 1.5 2.5 n/a", "", "3 examples of a regression target"),
        ("0.5 1.5 2.5 tbd", "", "3 examples of a regression target"),
        ("$3 $50 $21 $8", "", "a regression target"),
        ("$3 $50 €21 $8", "", "3 examples of a regression target"),
        ("a a b Total", "", "row 5 of t.csv seems to sum up the others"),
        ("é e\u0301 b b", "", "2 classes"),
        ("a a a a", "", "only one class"),
        ('a b "" b', "", "3 examples of 2 classes"),
        ('"" ""', "", "no row of t.csv has a label"),
    ],
)
def test_classes_or_quantities(fastvrf, labels, options, outcome):
    write("t.csv", "x,label\n" + "".join(f"{x},{y}\n" for x, y in enumerate(labels.split())))
    result = fastvrf(f"fit t.csv --out model {options}")
    assert outcome in (result.err if result.status else result.out)
    assert Path("model").exists() == (result.status == 0)


def test_a_text_column_is_never_dropped_unasked(fastvrf):
    write("t.csv", "x,town,label\n0,Ayr,a\n1,Ely,b\n")
    assert "'town': 2 categories" in fastvrf("fit t.csv --out other").err
    assert "with 1 feature" in fastvrf("fit t.csv --out model --ignore town").out


def test_nothing_is_overwritten_unasked(fastvrf, fitted):
    write("notes", "mine")
    refused(fastvrf("fit t.csv --out notes"), "already exists")
    refused(fastvrf("fit t.csv --out t.csv --overwrite"), "one of the files to read")
    refused(fastvrf("predict model t.csv --out notes"), "holds something else")
    refused(fastvrf("predict model t.csv --out model --overwrite"), "one of the files to read")
    assert (Path("notes").read_text(), Path("t.csv").read_text()) == ("mine", TABLE)
    for _ in range(2):
        assert fastvrf("predict model t.csv --out new/p.csv").status == 0
    refused(fastvrf("predict model t.csv notes --out new/p.csv"), "no columns named")
    assert Path("new/p.csv").read_text() == fastvrf("predict model t.csv").out
    assert fastvrf("fit t.csv --out notes --overwrite").status == 0
    assert len(rows(fastvrf("predict notes t.csv"))) == 4


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones((2, 2))}, "holds x; expected features"),
        ({"features": np.ones((2, 2)), "labels": [0, 1, 1]}, "must be [n, d] and [n]"),
        ({"features": [[0], [np.nan]], "labels": [0, 1]}, "row 1 of s.npz, from 0, holds NaN"),
        ({"features": np.ones((2, 2)), "labels": np.array(["a", "b"], object)}, "Python objects"),
        ({"features": np.ones((10**6 + 1, 1)), "labels": np.ones(10**6 + 1)}, "than 1,000,000"),
        ({"features": np.ones((2, 16_385)), "labels": [0, 1]}, "the limit is 16,384"),
    ],
)
def test_bad_arrays(fastvrf, arrays, message):
    np.savez("s.npz", **arrays)
    refused(fastvrf("fit s.npz --out model"), message)


def test_too_many_examples_are_refused_before_any_is_encoded(fastvrf, photos, monkeypatch):
    monkeypatch.setattr("fastvrf.tables.limits.MAX_EXAMPLES", 3)
    write("t.csv", TABLE)
    for support in ("photos", "t.csv"):
        refused(fastvrf(f"fit {support} --out model --backbone ."), "more than 3 examples")


def test_a_table_that_is_too_wide_is_refused_from_its_header(fastvrf, monkeypatch):
    monkeypatch.delattr("fastvrf.tables.read.table.Table.blocks")
    write("t.csv", "".join(f"x{n}," for n in range(200_000)) + "label\n")
    with open("t.csv", "ab") as file:  # it is never read as far as the byte that is no text
        file.write(b"0," * 100_000 + b"\xff\n")
    refused(fastvrf("fit t.csv --out model"), "has 200,000 features, and the limit is 16,384")


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("x,label\n0,a\n{},b\n", "holds 'zzz"),
        ("x,label\n0,a\n1,a\n2,{}\n", "one example each: 'zzz"),
        ("x,{}\n0,a\n1,b\n", "has x, zzz"),
        ("x,{0}{0}\n0,a\n1,b\n", "too long to be a column's name"),
    ],
    ids=["number", "class", "header", "longer header"],
)
def test_a_huge_cell_is_not_echoed_whole(fastvrf, table, said):
    write("t.csv", table.format("z" * 100_000))
    _, out, err = fastvrf("fit t.csv --out model")
    assert said in out + err
    assert len(out + err) < 1000


@pytest.mark.parametrize("name", ["a\r=1+1", "a\r\nb", "łoś"])
def test_a_class_name_comes_back_whole_whatever_the_encoding_of_standard_output(
    fastvrf, name, monkeypatch
):
    np.savez("s.npz", features=[[0], [5]], labels=[name, "z"])
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="")
    monkeypatch.setattr(sys, "stdout", stream)
    assert fastvrf("fit s.npz --out model").status == 0
    start = stream.tell()
    assert fastvrf("predict model s.npz").status == 0
    stream.flush()
    written = io.StringIO(stream.buffer.getvalue()[start:].decode(), newline="")
    assert [row[1] for row in csv.reader(written)] == ["prediction", name, "z"]


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
def test_sigterm_leaves_no_temporary_file(fastvrf, fitted, monkeypatch, request):
    before = signal.signal(signal.SIGTERM, lambda *_: pytest.fail("it would have been killed"))
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, before))
    np.savez("q.npz", features=np.ones((3, 2)))
    monkeypatch.setattr("tempfile.tempdir", os.getcwd())
    monkeypatch.setattr(
        "fastvrf.estimators.FewShotClassifier.most_probable",
        lambda *_: signal.raise_signal(signal.SIGTERM),
    )
    with pytest.raises(SystemExit, match="143"):
        fastvrf("predict model q.npz --out p.csv")
    assert sorted(os.listdir()) == ["model", "q.npz", "t.csv"]


def test_a_missing_extra_is_named(fastvrf, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    refused(fastvrf("fit t.csv --out model"), 'pip install ".[estimators]"')


def test_predicts_memory_does_not_grow_with_a_table(fastvrf, fitted, monkeypatch):
    monkeypatch.setattr("fastvrf.tables.read.table.CELLS_PER_BLOCK", 1000)
    peaks = []
    for count in (3_000, 9_000):  # both beyond the parser's buffer
        write("q.csv", "x,y,note\n" + "".join(f"0.{n},{n},{n:0100}\n" for n in range(count)))
        tracemalloc.start()
        assert fastvrf("predict model q.csv --out p.csv").status == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
