"""What a column's cells are taken for, and the values that they give."""

import datetime

import numpy as np
import pandas as pd
import pytest

from fastvrf.errors import InputError
from fastvrf.tables import ranges
from fastvrf.tables.cells import cells_of
from fastvrf.tables.detection import detect_columns
from fastvrf.tables.findings import Findings
from fastvrf.tables.other_rows import find_totals
from fastvrf.tables.schema import Schema
from fastvrf.tables.spelling import Spelling
from fastvrf.tables.task import guess_task

SPANS = pd.to_timedelta([30, 35.5, 41], "h")


def detected(cells, name="it"):
    table = cells_of(pd.DataFrame({name: cells, "other": 1.5}))
    return detect_columns(table, {})[0], table


def parsed(cells):
    """The values as they are shown, and the warnings."""
    column, table = detected(cells)
    said = []
    values = Schema([column]).parse(table, Spelling(Findings("X", said.append)))
    return [column.show(value) for value in values["it"]], said


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1.5", "", "n/a", "2"], "number"),
        ([True, None, False, True], "number"),
        (pd.array([1, None, 3, 1], "Int64"), "number"),
        (["<0.1", "<0.5", ">9", *"12345"], "number"),
        (["01", "02", "12", "02"], "number"),
        (["$56.7M", "$537K", "-"], "number"),
        (SPANS, "duration"),
        (pd.Series(SPANS).astype("duration[us][pyarrow]"), "duration"),
        (pd.Series(SPANS.to_pytimedelta(), dtype=object), "duration"),
        ([datetime.time(8), datetime.time(17, 30)], "time"),
        (pd.Categorical([1, 2, 1, 2]), "category"),
        (["0", "1", "3+"] * 3, "category"),
        (["02110", "10001", "02110"], "category"),
        (["2010-11", "2011-12", "2012-13"], "category"),
        (["Marathon 2019", "Marathon 2020"], "category"),
        (["1st", "2nd", "3rd", "4th", "5th", "6th"], "category"),
        (["1.2.3", "1.2.4", "2.0.1"], "category"),
        ([f"{2000 + n // 4}{['PASS', 'FAIL', 'FAIL'][n % 3]}" for n in range(40)], "category"),
        (["New York City", "Salt Lake City"] * 3, "category"),
        (["2024-01-31", None, "2024-02-01 12:30"], "date"),
        ([20240131, 20240201], "date"),
        (["10.03.04", "11.03.04"], "date"),
        (["it came late", "where is my order", ""], "text"),
        (["荷物がまだ届きません", "返金してください"], "text"),
        ([f"S-{n}" for n in range(8)], "ignore"),
        ([None, "", "NA"], "ignore"),
        (["a/1.png", "b/my new 2.png"], "ignore"),
    ],
)
def test_a_columns_kind(cells, kind):
    assert detected(cells)[0].kind == kind


@pytest.mark.parametrize(
    ("cells", "name", "kind"),
    [
        ([5, 900, 31], "id", "ignore"),
        ([5, 900, 31], "weight", "number"),
        ([1.5, 1.3, 1.4], "index", "number"),
        ([98178, 98125, 98178], "zipcode", "category"),
        (range(2000, 2020), "year", "number"),
        (["tea", "latte", "tea", "tea"], "name", "category"),
    ],
)
def test_a_name_breaks_a_tie(cells, name, kind):
    assert detected(cells, name)[0].kind == kind


@pytest.mark.parametrize(
    ("cells", "shown"),
    [
        (["74kg", "80.5 kg", "66"], ["74", "80.5", "66"]),
        (["$56.7M", "$537K"], ["56,700,000", "537,000"]),
        (["2", "none", "1", ""], ["2", "0", "1", ""]),
        (["14,649", "1,234,567"], ["14,649", "1,234,567"]),
        (["$1,052", "$950"], ["1052", "950"]),
        (["1 month", "2 months", "5 months"], ["1", "2", "5"]),
        (["Jan-15", "Feb-16"], ["2015-01-01", "2016-02-01"]),
        (["01Jan2021", "2021-01-02 07:00 EST"], ["2021-01-01", "2021-01-02 07:00:00"]),
        (["2", "none", "0"], ["2", "", "0"]),
        (["7:05 PM", "12:10 am"], ["19:05:00", "0:10:00"]),
        (["45:10", "1:02:30"], ["0:45:10", "1:02:30"]),
        (
            ["1h 30m", "45 mins", "1 day, 6:00:00", "PT5M"],
            ["1:30:00", "0:45:00", "30:00:00", "0:05:00"],
        ),
        (
            ["2024-03-13T20:30+09:00", "20240314T0600Z"],
            ["2024-03-13 20:30:00", "2024-03-14 06:00:00"],
        ),
        (["13/02/2024", "2024/01/02 3:00 PM"], ["2024-02-13", "2024-01-02 15:00:00"]),
        (
            ["06/15/50", "06/15/99", "06/15/03", "06/15/77"],
            [f"{y}-06-15" for y in (1950, 1999, 2003, 1977)],
        ),
        (["06/15/22", "06/15/41"], ["2022-06-15", "2041-06-15"]),
    ],
)
def test_a_columns_values(cells, shown):
    assert parsed(cells) == (shown, [])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "the day or the month may be first"),
        (["13/02/2024", "14/02/2024", "02/15/2024"], "row 2.* have the day first"),
        (["70kg", "71kg", "72kg", "73kg", "150lb", "151lb", "152lb"], "row 4.* must be a number"),
        (["21-01-01", "21-01-30"], "the year may be first"),
        ([[1, 2], [3, 4]], "holds lists"),
    ],
)
def test_what_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        parsed(cells)


@pytest.mark.parametrize("cells", [["2024-02-01", "2024-02-30"], [1.0, np.inf], ["1", "tbd"]])
def test_an_odd_cell_is_missing_and_named(cells):
    shown, [warning] = parsed(cells)
    assert shown[1] == ""
    assert "row 1, column 'it'" in warning


@pytest.mark.parametrize("seed", range(20))
def test_a_counter_survives_gaps_and_a_split_and_a_quantity_is_none(seed):
    random = np.random.default_rng(seed)
    counter = random.permutation(np.arange(1000.0, 1300))[:150]
    counter[:5] = np.nan
    assert detected(counter)[0].kind == "ignore"
    for quantity in random.integers(0, 10**6, 3000), random.normal(50, 15, 30).round():
        assert detected(quantity)[0].kind == "number"


@pytest.mark.parametrize("law", ["normal", "uniform", "exponential", "lognormal", "poisson"])
def test_honest_columns_have_next_to_no_strays_or_totals(law):
    random = np.random.default_rng(0)
    columns = [getattr(random, law)(size=n).round(2) * 1.0 for n in [12, 30, 100, 1000] * 100]
    assert sum(bool(ranges.are_typos(x).any() or ranges.find_markers(x)) for x in columns) <= 4
    assert sum(bool(find_totals([x])) for x in columns) <= 1


@pytest.mark.parametrize("marker", [-999, -99, 9999, -200, 9.96921e36])
def test_a_marker_is_found_however_common(marker):
    values = np.random.default_rng(0).uniform(0, 500, 200).round(1)
    values[:150] = marker
    assert ranges.find_markers(values) == [marker]


@pytest.mark.parametrize("seed", range(5))
def test_whole_labels_are_classes_or_a_quantity(seed):
    def task(values, name):
        return guess_task([str(int(value)) for value in values], name, "t.csv", lambda note: None)

    random = np.random.default_rng(seed)
    assert task(random.normal(55, 10, 1000), "label") == "regression"
    assert task(random.poisson(8, 2000), "y") == "regression"
    assert task(random.integers(10**5, 10**6, 30), "y") == "regression"
    assert task(random.integers(0, 77, 2000), "label") == "classification"
    assert task(np.repeat(random.permutation(10**4)[:50], 5), "y") == "classification"
    assert task(random.permutation(60) + 1, "rank") == "regression"
    assert task(np.repeat(range(10, 210, 10), 3), "dose") == "regression"
    assert task(random.integers(3, 9, 100), "y") == "classification"


def test_labels_with_units_are_no_classes():
    with pytest.raises(InputError, match="look like a quantity"):
        guess_task([f"{n}.5 kg" for n in range(60)], "weight", "t.csv", print)


def test_evenly_spaced_rows_are_no_total():
    time = np.arange(20) / 4
    assert find_totals([time, 4.5 * time]) == []


def test_a_word_among_truth_values_spoils_only_itself():
    column, _ = detected([True, False])
    table = cells_of(pd.DataFrame({"it": [True, False, "maybe"]}))
    values = Schema([column]).parse(table, Spelling(Findings("X", lambda note: None)))
    np.testing.assert_array_equal(values["it"], [1, 0, np.nan])
