"""Reading a CSV file of two million cells, against pandas."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bench.harness.case import Case, Part, Prepare, Target, timing_only
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import by_case, milliseconds, ratio, table, times_as_fast, verdict

CONTENDERS = PANDAS, CELLS, EXAMPLES = "pandas", "cells", "examples"
SHAPES = {"tall": (100_000, 20), "wide": (2_600, 769)}
TARGET = 2  # our time for the cells over pandas', at most


def cases(options: Options) -> Iterator[Case]:
    for name, (rows, columns) in ({"tall": (50, 4)} if options.smoke else SHAPES).items():
        yield Case(f"read-table {name}", CONTENDERS, partial(_set_up, rows, columns))


def _set_up(rows: int, columns: int) -> Prepare:
    import pandas as pd

    from fastvrf.tables.labeled_rows import Roles
    from fastvrf.tables.labeled_table import read_for_new_model
    from fastvrf.tables.read.sheets import TableOptions
    from fastvrf.tables.read.table import Table

    random = np.random.default_rng(0)
    numbers = random.normal(size=(rows, columns - 1)).round(4)
    frame = pd.DataFrame(numbers).add_prefix("x").assign(label=random.choice([*"abc"], rows))
    folder = tempfile.TemporaryDirectory()  # it lasts as long as the runs that name it

    def path() -> Path:
        return Path(folder.name, "table.csv")

    def read_cells() -> pd.DataFrame:
        return Table(path(), ["label"]).read(range(columns), {columns - 1}, lambda rows: None)

    frame.to_csv(path(), index=False)
    np.testing.assert_array_equal(read_cells().iloc[:, :-1], numbers)
    return timing_only(
        {
            PANDAS: lambda: pd.read_csv(path()),
            CELLS: read_cells,
            EXAMPLES: lambda: read_for_new_model(path(), Roles(), TableOptions(), print),
        }
    )


def tables(results: Results) -> list[str]:
    rows = [
        [
            "{:,} rows of {:,} cells".format(*SHAPES[case]),
            *(milliseconds(found.get(name)) for name in CONTENDERS),
            times_as_fast(ratio(found, CELLS, PANDAS)),
        ]
        for case, found in by_case(results, "read-table").items()
    ]
    return [table("Milliseconds", ["table", *CONTENDERS, "cells over pandas"], rows)]


def targets(results: Results) -> Iterator[Target]:
    for case, found in by_case(results, "read-table").items():
        if slowdown := ratio(found, CELLS, PANDAS):
            judged = f"{slowdown:.2f} {verdict(TARGET, slowdown <= TARGET)}"
            yield f"reading a {case} table's cells, over pandas' time", judged


PART = Part(cases, tables, targets, cpu_only=True)
