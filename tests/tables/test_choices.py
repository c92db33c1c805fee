"""Lists of choices, such as 1,2 and 1,3,4, are told from decimals with a comma."""

import pandas as pd
import pytest

from fastvrf.estimators import FewShotClassifier
from fastvrf.tables.labeled_rows import Roles
from fastvrf.tables.labeled_table import read_for_new_model
from fastvrf.tables.read.sheets import TableOptions

PAIRS = ["1,2", "1,3", "2", "3,4", "1", "2,5", "4,6", "3", "1,6", "2,4", "5", "3,5", "4", "6"]


@pytest.fixture
def read(tmp_path):
    """Saves columns beside a label, and returns the table that is read and its warnings."""

    def read(columns, **kinds):
        frame = pd.DataFrame(columns)
        frame["label"] = ["a" if row < len(frame) / 2 else "b" for row in frame.index]
        frame.to_csv(tmp_path / "t.csv", index=False)
        said = []
        roles = Roles(kinds=kinds)
        examples = read_for_new_model(tmp_path / "t.csv", roles, TableOptions(), said.append)
        return examples.inputs, " ".join(line for line in said if line.startswith("warning"))

    return read


@pytest.mark.parametrize(
    "answers",
    [
        ["1,2", "1,3", "2", "1,2,3"],
        [*PAIRS * 3, "1,2,3"],
        [*PAIRS * 3, "2,4,5", "", "other", "99"],
    ],
)
def test_one_list_of_three_makes_categories(read, answers):
    table, warned = read({"it": answers})
    assert table.frame["it"].tolist() == answers
    assert not warned


def test_lists_do_not_set_the_decimal_mark_of_other_columns(read):
    answers = [*PAIRS * 2, "1,2,3", "2"]
    table, _ = read({"it": answers, "size": ["1.5", "2.125", "3"] * 10})
    assert table.frame["it"].tolist() == answers
    assert table.frame["size"].tolist() == [1.5, 2.125, 3] * 10


def test_pairs_alone_get_a_warning_until_a_kind_is_given(read):
    columns = {"it": PAIRS * 2}
    assert "may hold lists of choices ('1,2', '1,3'" in read(columns)[1]
    for kind, first in ("category", "1,2"), ("keep", 1.2):
        table, warned = read(columns, it=kind)
        assert (table.frame["it"].iloc[0], warned) == (first, "")


def test_a_data_frame_is_read_alike():
    labels = [0] * len(PAIRS) + [1] * len(PAIRS)
    with pytest.warns(UserWarning, match="lists of choices.*column_kinds"):
        FewShotClassifier().fit(pd.DataFrame({"it": PAIRS * 2}), labels)
    model = FewShotClassifier().fit(pd.DataFrame({"it": [*PAIRS * 2, "1,2,3"]}), [*labels, 1])
    assert model.column_kinds_ == {"it": "category"}


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "1,5", "2", "2,5", "3", "3,5", "4", "4,5", "5"],  # halves
        ["1", "1,3", "1,7", "2", "2,3", "2,7", "3"],  # German grades
        ["0,1", "0,2", "0,3", "0,4"],
        ["1,62", "1,75", "1,81", "1,9"],
        ["1,2", "1,3", "2,1", "2,3"],
        ["1,2", "1,3", "2,2", "2,3"],
    ],
)
def test_decimals_stay_numbers(read, cells):
    table, warned = read({"it": cells * 4})
    assert table.frame["it"].tolist() == [float(cell.replace(",", ".")) for cell in cells * 4]
    assert not warned


def test_a_typo_among_decimals_makes_no_categories(read):
    table, warned = read({"it": [*(f"1,{n}" for n in range(55, 95)), "1,7,8"]})
    assert table.schema.kinds == {"it": "number"}
    assert "holds '1,7,8'" in warned
