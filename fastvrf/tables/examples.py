"""Which rows of a table are examples. The commands and the estimators both ask here."""

import numpy as np
import pandas as pd

from fastvrf.errors import SPEAKS_IN_FLAGS
from fastvrf.tables.columns import Number
from fastvrf.tables.findings import Findings
from fastvrf.tables.messages import plain_number
from fastvrf.tables.other_rows import find_totals
from fastvrf.tables.ranges import are_far, are_typos, find_markers, new_markers
from fastvrf.tables.schema import Schema


def are_examples(
    schema: Schema,
    frame: pd.DataFrame,
    targets: pd.Series | None,
    findings: Findings,
    with_typos: bool = False,
) -> np.ndarray:
    """Warn of totals, and of rows whose target is a marker or a typo. Return a mask of the rest.

    Args:
        schema: the table's columns.
        frame: their values.
        targets: the rows' regression targets; None for classes.
        findings: is told of each row that is left out.
        with_typos: keep a target that is merely far from the others, as a score must.
    """
    numbers = [frame[c.name].to_numpy() for c in schema.used if isinstance(c, Number)]
    if targets is not None:
        numbers.insert(0, targets.to_numpy())
    cure = "--keep with the label's column" if SPEAKS_IN_FLAGS.get() else "any sample_weight"
    outcome = f"and so left out; {cure} keeps every row"
    totals = find_totals(numbers)
    findings.warn_of_rows(frame.index[totals], f"the sum of other rows, {outcome}")
    is_example = np.ones(len(frame), bool)
    is_example[totals] = False
    if targets is None:
        return is_example
    values = np.where(is_example, targets, np.nan)
    limits = schema.target_limits
    markers = find_markers(values) + (new_markers(values, *limits) if limits else [])
    is_stray = np.isin(values, markers)
    is_far = are_far(values, *limits) if limits else np.ones(len(values), bool)
    if not with_typos:  # a batch may be narrower than the earlier examples were
        is_stray |= is_far & are_typos(np.where(is_stray, np.nan, values))
    if limits:
        problem = "far outside the range of the model's labels"
        findings.warn_of_cells(targets, is_far & ~is_stray, problem, _show)
    problem = f"far from all other labels, as a typo or a marker for a gap is, {outcome}"
    findings.warn_of_cells(targets, is_stray, problem, _show)
    return is_example & ~is_stray


def _show(target: float) -> str:
    return plain_number(target, 7)
