"""Ranks the few-shot estimators among other libraries' default models, on untidy public tables.

    pip install lightgbm catboost xrfm

real_tables.csv lists the tables. The other libraries' scores are kept in real_tables/rivals.csv
among the runs; delete that file to measure them again.
"""

import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.data_files import data_path
from experiments.harness.lab import Lab
from experiments.harness.tables import Table
from experiments.real_tables_models import Draw, ours, rival
from fastvrf.estimators.from_files import read_to_fit
from fastvrf.tables.labeled_rows import Roles
from fastvrf.tables.read.sheets import TableOptions

DRAWS = {30: 10, 200: 5, 1000: 3}  # for each number of training rows
SMOKE_DRAWS = {30: 1}
SMOKE_TABLES = ["auto", "heart"]  # one regression target, and one of classes
LEAST_SCORED = 100
MOST_SCORED = 2000
RANKED = ["fastvrf", "random forest", "linear", "xRFM", "LightGBM"]
MODELS = ["fastvrf", "CatBoost", *RANKED[1:]]
FAR_BEHIND = 1.2  # times the best rival's error
ENCODINGS = {"biopics": "latin-1"}

LabeledTable = tuple[pd.DataFrame, np.ndarray]


def ranks(lab: Lab) -> Table:
    """Rank five models by RMSE or wrong answers and, in parentheses, by RMSE or AUC."""
    results = _results(lab)
    by_auc = _mean_ranks(results["error"][RANKED])
    rows = []
    for size, own in _mean_ranks(_rmse_or_wrong_answers(results)[RANKED]).iterrows():
        row = [f"{size:,}", str(len(results.loc[size]))]
        for model, rank in own.items():
            bold = "**" if rank == own.min() else ""
            row.append(f"{bold}{rank:.2f}{bold} ({by_auc.loc[size, model]:.2f})")
        rows.append(row)
    return Table(["rows", "tables", *RANKED], rows)


def catboost(lab: Lab) -> Table:
    """Rank fastvrf and CatBoost among all six models, by RMSE or wrong answers."""
    mean_ranks = _mean_ranks(_rmse_or_wrong_answers(_results(lab))[MODELS])
    return _by_size(mean_ranks[["fastvrf", "CatBoost"]], digits=2)


def losses(lab: Lab) -> Table:
    """List the places where fastvrf is far behind the best of the four ranked rivals."""
    results = _results(lab)
    has_classes = results["wrong"]["fastvrf"].notna()
    measures = {
        "RMSE": results["error"][~has_classes],
        "1 − AUC": results["error"][has_classes],
        "wrong answers": results["wrong"][has_classes],
    }
    rows = []
    for name, errors in measures.items():
        ratios = errors["fastvrf"] / errors[RANKED[1:]].min(axis=1)
        for (size, table), ratio in ratios[ratios > FAR_BEHIND].items():
            rows.append([f"`{table}`", f"{size:,}", name, f"{ratio - 1:.0%}"])
    head = ["table", "rows", "error", "fastvrf's is higher by"]
    return Table(head, rows or [["none", "", "", ""]])


def log_loss(lab: Lab) -> Table:
    """Take the geometric mean of the log-loss over the tables of classes."""
    logarithms = np.log(_results(lab)["log-loss"][MODELS])
    return _by_size(np.exp(logarithms.groupby("rows").mean()), digits=3)


def bands(lab: Lab) -> Table:
    """Measure the coverage of fastvrf's 95% band, and the time of its fits."""
    rows = []
    for size, own in _results(lab).xs("fastvrf", axis=1, level="model").groupby("rows"):
        covered = own["covered"]
        seconds = own["seconds"].mean()
        rows.append(
            [f"{size:,}", f"{covered.mean():.1%}", f"{covered.min():.1%}", f"{seconds:.1f}"]
        )
    head = ["rows", "targets within 1.96 `std`, on average", "on the worst table"]
    return Table([*head, "seconds for a fit, on average"], rows)


def _rmse_or_wrong_answers(results: pd.DataFrame) -> pd.DataFrame:
    return results["wrong"].fillna(results["error"])


def _mean_ranks(errors: pd.DataFrame) -> pd.DataFrame:
    return errors.rank(axis=1).groupby("rows").mean()


def _by_size(values: pd.DataFrame, digits: int) -> Table:
    """Word a value for each number of training rows and each model."""
    rows = [
        [f"{size:,}", *(f"{value:.{digits}f}" for value in own)] for size, own in values.iterrows()
    ]
    return Table(["rows", *values.columns], rows)


@cache
def _results(lab: Lab) -> pd.DataFrame:
    """Measure all models once. Rows are (rows, table), and columns are (score, model)."""
    entries = pd.read_csv(Path(__file__).with_suffix(".csv"))
    if lab.smoke:
        entries = entries[entries["name"].isin(SMOKE_TABLES)]
    kept = lab.runs / "real_tables" / "rivals.csv"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tables = {entry.name: _read_table(lab, entry) for entry in entries.itertuples()}
        if not kept.exists():
            kept.parent.mkdir(parents=True, exist_ok=True)
            _measure(lab, tables, MODELS[1:]).to_csv(kept, index=False)
        own = _measure(lab, tables, ["fastvrf"])
    rivals = pd.read_csv(kept, float_precision="round_trip")  # ties must stay ties
    return pd.concat([own, rivals]).pivot(index=["rows", "table"], columns="model")


def _measure(lab: Lab, tables: dict[str, LabeledTable], models: list[str]) -> pd.DataFrame:
    """Return these models' mean scores on each table, at each number of rows."""
    results = [
        {"rows": rows, "table": table, "model": model}
        | (ours(draw) if model == "fastvrf" else rival(model, draw))
        for table, (x, y) in tables.items()
        for rows, count in (SMOKE_DRAWS if lab.smoke else DRAWS).items()
        for draw in _draws(x, y, rows, count)
        for model in models
    ]
    return pd.DataFrame(results).groupby(["rows", "table", "model"], as_index=False).mean()


def _read_table(lab: Lab, entry: Any) -> LabeledTable:
    """Read the numbers and categories that ``fastvrf fit`` finds in a table, and its labels."""
    path = data_path(lab, "real_tables", entry.name + Path(entry.path).suffix)
    options = TableOptions(encoding=ENCODINGS.get(entry.name))
    examples = read_to_fit(path, Roles(entry.label, entry.task), options, lambda note: None)
    kinds = examples.inputs.schema.kinds
    frame = examples.inputs.frame[[name for name in kinds if kinds[name] != "text"]]
    frame = frame.astype({name: float for name in frame if kinds[name] != "category"})
    frame.columns = [f"column {place}" for place in range(frame.shape[1])]
    is_real = entry.task == "regression"
    return frame, examples.labels if is_real else pd.factorize(examples.labels, sort=True)[0]


def _draws(x: pd.DataFrame, y: np.ndarray, rows: int, count: int) -> Iterator[Draw]:
    """Draw random splits, in whose training rows every class occurs at least twice."""
    random = np.random.default_rng(rows)
    left = count if len(y) >= rows + min(2 * rows, LEAST_SCORED) else 0
    while left:
        train, test = np.split(random.permutation(len(y))[: rows + MOST_SCORED], [rows])
        if y.dtype.kind == "f" or np.bincount(y[train], minlength=y.max() + 1).min() >= 2:
            left -= 1
            yield Draw(x.iloc[train], y[train], x.iloc[test], y[test])


TABLES = [ranks, catboost, losses, log_loss, bands]
