import io

import numpy as np
import pytest

from fastvrf.errors import InputError

tables = pytest.importorskip("fastvrf.tables.read.table", exc_type=ModuleNotFoundError)
pd = pytest.importorskip("pandas")
CLEAN = "x,y,label\n1.5,-2,NA\n1234.25,3e-2,é 1\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = tables.Table(path, ["label"], reading=tables.TableOptions(**options))
        *columns, label = table.find(["x", "y", "label"])
        blocks, numbers = [block.cells for block in table.blocks()], []
        for cells in blocks:
            numbers += table.spelling.numbers(cells.iloc[:, columns], whole=True).tolist()
            table.findings.refuse_faults()
        return numbers, [cell for cells in blocks for cell in cells.iloc[:, label]]

    return read


@pytest.mark.parametrize("cells", [1, tables.CELLS_PER_BLOCK], ids=["row by row", "at once"])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("-2", "−2").rstrip(),
        "Samples, by label,\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        'Label , Y,X\nNA,-2,"1,5"\né 1,"0,03","1234,25"\n',
        ",x,y,label\n0,1.5,-2,NA\n1,1234.25,3e-2,é 1\n",
        'x,y,label\n$1.50,(2),NA\n"$1,234.25",3%,é 1\n',
        "x;y;label\n1,50 €;2-;NA\n1.234,25 €;3 %;é 1\n",
        "x;y;label\n1,5;-2;NA\n1\u202f234,25;0,03;é 1\n",
        "x;y;label\n1.5;-2;NA\n1'234.25;0.03;é 1\n",
    ],
)
def test_as_spreadsheets_save_it(read, content, cells, monkeypatch):
    monkeypatch.setattr(tables, "CELLS_PER_BLOCK", cells)
    assert read(content) == ([[1.5, -2], [1234.25, 0.03]], ["NA", "é 1"])


@pytest.mark.parametrize("cells", [1, tables.CELLS_PER_BLOCK], ids=["row by row", "at once"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("label", "kind"), "no columns named 'label'.*has x, y, kind"),
        ("x,x,y,label\n1,2,3,a\n", "2 columns named 'x'"),
        ("Title\n" + CLEAN + "\n1,,a\n", "row 6, column 'y' .* is empty"),
        (CLEAN + "1\n", "row 4, column 'y' .* is empty"),
        (CLEAN + "1,nan,a\n", "row 4, column 'y' .* holds 'nan'"),
        (CLEAN + "1,5,2,a\n", "row 4 .* a cell with no name"),
        (CLEAN + "1,5,2,5,a\n", "a cell with no name"),
        ("x,,y,label\n1,2,3,a\n", "row 2 .* a cell with no name"),
        ("x,y,label,,\n1,2,a,,a note\n", "row 2 .* a cell with no name"),
        (CLEAN + "1235.75,-1.97,Total:\n\n", "row 4 .* seems to sum up the others"),
        ("town,x,y,label\nAyr,1,2,3\nEly,1,2,3\nMEAN,1,2,3\n", "row 4 .* says 'MEAN'"),
        (CLEAN + '1,2,"a\n', "row 4 .* opens a quote"),
        ("x,y,label\n1,2,a,,9\n3,4,b\n", "row 2 .* a cell with no name"),
        (CLEAN + '"12,34",2,a\n', "holds '12,34'"),
        ("x;y;label\n0,5;0,5;a\n0,5;1.25;a\n", "holds '1.25'"),
        (CLEAN + "1_0,inf,a\n", r"\(1\) row 4, column 'x'.*\(2\) row 4, column 'y'"),
        ("x;y;label\n1.234;2;a\n", "decimals or thousands"),
        ('x,y,label\n"1,234",2,a\n', "decimals or thousands"),
    ],
)
def test_the_cause_is_named(read, content, message, cells, monkeypatch):
    monkeypatch.setattr(tables, "CELLS_PER_BLOCK", cells)
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_class_may_be_called_average(read, monkeypatch):
    monkeypatch.setattr(tables, "CELLS_PER_BLOCK", 1)
    assert read("x,y,label\n1,2,average\n3,4,good\n5,6,average\n")[1][-1] == "average"
    assert read("x,y,label\n1,2,average\n")[1] == ["average"]


def test_a_given_decimal_mark_settles_the_doubt(read):
    assert read("x;y;label\n1,234;2;a\n", decimal=",")[0] == [[1.234, 2]]


def test_other_cells_settle_what_sets_off_thousands(read):
    assert read("x;y;label\n0,5;1.234;a\n")[0] == [[0.5, 1234]]
    assert read('x,y,label\n0.5,"1,234",a\n')[0] == [[0.5, 1234]]


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.zip", "csv.xz", "xlsx", "parquet", "jsonl.gz"])
def test_other_kinds_of_file(read, tmp_path, suffix):
    frame, path = pd.read_csv(io.StringIO(CLEAN), na_filter=False), tmp_path / f"t.{suffix}"
    if suffix == "jsonl.gz":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, {"xlsx": "to_excel", "parquet": "to_parquet"}.get(suffix, "to_csv"))(path)
    assert read(None, path.name) == read(CLEAN)
    with pytest.raises(InputError, match=f"cannot read .*t.{suffix} as a table"):
        read(path.read_bytes()[:-20], path.name)


def test_a_workbook_with_several_sheets(read, tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN), na_filter=False)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["Measured in May"]}).to_excel(book, sheet_name="notes")
        frame.to_excel(book, sheet_name="May", startrow=2, index=False)
    assert read(None, "t.xlsx") == read(CLEAN)
    with pd.ExcelWriter(tmp_path / "t.xlsx", mode="a") as book:
        frame[:1].to_excel(book, sheet_name="June", index=False)
    with pytest.raises(InputError, match="'notes', 'May', 'June'; choose one with --sheet"):
        read(None, "t.xlsx")
    assert read(None, "t.xlsx", sheet="June")[1] == ["NA"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_given_encoding(read, encoding):
    assert read(CLEAN.encode(encoding), encoding=encoding.removesuffix("-sig")) == read(CLEAN)
    with pytest.raises(InputError, match="latin-99 is unknown"):
        read(CLEAN, encoding="latin-99")


@pytest.mark.parametrize(
    "odd", ["", "NA;NA;", "NA;0,5;a", "1.234,5;5%;a", "7;none;a", "3", "7;x;a"]
)
def test_what_pandas_parses_is_what_the_strings_would_give(tmp_path, monkeypatch, odd):
    rows = [f"0,{n:021};{n}e-3;0{n}" for n in range(30)]
    (tmp_path / "t.csv").write_text("\n".join(["x;y;label", *rows[:21], odd, *rows[21:]]))
    whole = tables.Table(tmp_path / "t.csv").read([0, 1, 2], [2], id)
    monkeypatch.setattr(tables, "CELLS_PER_BLOCK", 16)
    table = tables.Table(tmp_path / "t.csv")
    in_blocks = table.read([0, 1, 2], [2], id)
    assert in_blocks[2].to_dict() == whole[2].to_dict()
    np.testing.assert_array_equal(*(table.spelling.parse(x[[0, 1]]) for x in (in_blocks, whole)))
    assert next(table.blocks([0, 1])).cells.x.dtype == float


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize("late", [["2.5", '"1,5"', "2.125"], ["1.000", "3", '"0,5"']])
def test_a_late_fraction_settles_the_mark_as_among_strings(tmp_path, monkeypatch, separator, late):
    cells = ["x", *["1"] * 12, *np.repeat(late, 5)]
    (tmp_path / "t.csv").write_text("\n".join(f"{cell}{separator}a" for cell in cells))
    monkeypatch.setattr(tables, "CELLS_PER_BLOCK", 12)

    def parsed(numeric):
        table = tables.Table(tmp_path / "t.csv")
        return [
            (b.cells.x.dtype, table.spelling.parse(b.cells[["x"]])) for b in table.blocks(numeric)
        ]

    (dtypes, values), (_, expected) = (zip(*parsed(numeric), strict=True) for numeric in ([0], []))
    np.testing.assert_array_equal(np.vstack(values), np.vstack(expected))
    assert dtypes[:4] == (float, float, float, object)
