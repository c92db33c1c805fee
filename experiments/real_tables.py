"""Ranks the few-shot estimators among other libraries' default models, on untidy public tables.

    pip install lightgbm catboost xrfm
    python experiments/real_tables.py LIST FOLDER [--cache FILE]

LIST is a CSV file such as real_tables.csv, beside this script. FOLDER holds each table under its
name, with the suffix of its path. The cache keeps the other libraries' scores between runs.
"""

import argparse
import contextlib
import io
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fastvrf.estimators import FewShotClassifier, FewShotRegressor
from fastvrf.estimators.from_files import read_to_fit
from fastvrf.tables.labeled_rows import Roles
from fastvrf.tables.read.sheets import TableOptions

DRAWS = {30: 10, 200: 5, 1000: 3}  # for each number of training rows
LEAST_SCORED = 100
MOST_SCORED = 2000
RANKED = ["fastvrf", "LightGBM", "random forest", "xRFM", "linear"]
MODELS = [*RANKED, "CatBoost"]
ENCODINGS = {"biopics": "latin-1"}


class Draw(NamedTuple):
    """Rows to fit, and rows to score. Labels are real targets or class numbers."""

    x: pd.DataFrame
    y: np.ndarray
    query: pd.DataFrame
    truth: np.ndarray

    @property
    def has_classes(self) -> bool:
        return self.y.dtype.kind == "i"


def read_table(entry: Any, folder: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """The numbers and categories that ``fastvrf fit`` finds in a table, and its labels."""
    path = folder / (entry.name + Path(entry.path).suffix)
    options = TableOptions(encoding=ENCODINGS.get(entry.name))
    examples = read_to_fit(path, Roles(entry.label, entry.task), options, lambda note: None)
    kinds = examples.inputs.schema.kinds
    frame = examples.inputs.frame[[name for name in kinds if kinds[name] != "text"]]
    frame = frame.astype({name: float for name in frame if kinds[name] != "category"})
    frame.columns = [f"column {place}" for place in range(frame.shape[1])]
    is_real = entry.task == "regression"
    return frame, examples.labels if is_real else pd.factorize(examples.labels, sort=True)[0]


def draws(x: pd.DataFrame, y: np.ndarray, rows: int) -> Iterator[Draw]:
    """Random splits, in whose training rows every class occurs at least twice."""
    random = np.random.default_rng(rows)
    left = DRAWS[rows] if len(y) >= rows + min(2 * rows, LEAST_SCORED) else 0
    while left:
        train, test = np.split(random.permutation(len(y))[: rows + MOST_SCORED], [rows])
        if y.dtype.kind == "f" or np.bincount(y[train], minlength=y.max() + 1).min() >= 2:
            left -= 1
            yield Draw(x.iloc[train], y[train], x.iloc[test], y[test])


def ours(draw: Draw) -> dict[str, float]:
    """Our scores, with the seconds of the fit and the share of targets in the 95% band."""
    kinds = {name: "category" for name in draw.x if draw.x[name].dtype == object}
    model = (FewShotClassifier if draw.has_classes else FewShotRegressor)(column_kinds=kinds)
    start = time.perf_counter()
    model.fit(draw.x, draw.y)
    seconds = {"seconds": time.perf_counter() - start}
    if draw.has_classes:
        return scores(draw, model.predict_proba(draw.query)) | seconds
    mean, std = model.predict(draw.query, return_std=True)
    covered = np.mean(np.abs(mean - draw.truth) <= 1.96 * std)
    return scores(draw, mean) | seconds | {"covered": covered}


def rival(name: str, draw: Draw) -> dict[str, float]:
    """A rival's scores. The boosted trees take categories and gaps as they are."""
    if name == "LightGBM":
        import lightgbm

        model = (lightgbm.LGBMClassifier if draw.has_classes else lightgbm.LGBMRegressor)(
            verbose=-1
        )
        kinds = dict.fromkeys(draw.x.select_dtypes(object), "category")
        draw = draw._replace(x=draw.x.astype(kinds), query=draw.query.astype(kinds))
    elif name == "CatBoost":
        import catboost

        kind = catboost.CatBoostClassifier if draw.has_classes else catboost.CatBoostRegressor
        categories = list(draw.x.select_dtypes(object))
        model = kind(cat_features=categories, verbose=0, allow_writing_files=False)
    else:
        draw = _as_numbers(draw)
        if name == "xRFM":
            return scores(draw, _xrfm(draw))
        model = _linear(draw) if name == "linear" else _forest(draw)
    model.fit(draw.x, draw.y)
    return scores(draw, (model.predict_proba if draw.has_classes else model.predict)(draw.query))


def scores(draw: Draw, predicted: np.ndarray) -> dict[str, float]:
    """The RMSE, or for two classes 1 − AUC, the log-loss and the share of wrong answers."""
    if not draw.has_classes:
        return {"error": metrics.root_mean_squared_error(draw.truth, predicted)}
    of_truth = predicted[np.arange(len(predicted)), draw.truth]
    return {
        "error": 1 - metrics.roc_auc_score(draw.truth, predicted[:, 1]),
        "log-loss": -np.log(of_truth.clip(1e-6)).mean(),
        "wrong": np.mean(predicted.argmax(1) != draw.truth),
    }


def _as_numbers(draw: Draw) -> Draw:
    """The draw with one-hot categories and standardized numbers, whose gaps get the mean."""
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", max_categories=256, sparse_output=False)
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include=float)), remainder=categories
    )
    return draw._replace(x=encoder.fit_transform(draw.x), query=encoder.transform(draw.query))


def _forest(draw: Draw) -> Any:
    kind = ensemble.RandomForestClassifier if draw.has_classes else ensemble.RandomForestRegressor
    return kind(random_state=0)


def _linear(draw: Draw) -> Any:
    if not draw.has_classes:
        return linear_model.RidgeCV(np.logspace(-3, 4, 15))
    folds = min(5, np.bincount(draw.y).min())
    return linear_model.LogisticRegressionCV(cv=folds, scoring="neg_log_loss", max_iter=500)


def _xrfm(draw: Draw) -> np.ndarray:
    """xRFM's predictions. It needs rows to validate on, and gets a fifth."""
    import xrfm

    x, query = draw.x.astype(np.float32), draw.query.astype(np.float32)
    mean, std = draw.y.mean(), draw.y.std()
    y = draw.y if draw.has_classes else ((draw.y[:, None] - mean) / std).astype(np.float32)
    held = len(x) // 5
    model = xrfm.xRFM(verbose=False, random_state=0)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        model.fit(x[held:], y[held:], x[:held], y[:held])
        if draw.has_classes:
            return model.predict_proba(query)
        return model.predict(query)[:, 0] * std + mean


def measure(tables: dict[str, tuple[pd.DataFrame, np.ndarray]], models: list[str]) -> pd.DataFrame:
    """These models' mean scores on each table, at each number of rows."""
    results = [
        {"rows": rows, "table": table, "model": model}
        | (ours(draw) if model == "fastvrf" else rival(model, draw))
        for table, (x, y) in tables.items()
        for rows in DRAWS
        for draw in draws(x, y, rows)
        for model in models
    ]
    return pd.DataFrame(results).groupby(["rows", "table", "model"], as_index=False).mean()


def report(results: pd.DataFrame) -> None:
    """Print the mean ranks, the tables on which we are far behind, the bands and the times."""
    wide = results.pivot(index=["rows", "table"], columns="model")
    by_wrong_answers = wide["wrong"].fillna(wide["error"])
    for title, errors in {"1 − AUC": wide["error"], "wrong answers": by_wrong_answers}.items():
        print(f"\nMean rank, by RMSE or {title}; then with CatBoost")
        for models in (RANKED, MODELS):
            print(errors[models].rank(axis=1).groupby("rows").mean().round(2))
        over_best = errors["fastvrf"] / errors[RANKED[1:]].min(axis=1)
        print("Over 20% worse than the best ranked rival:", over_best[over_best > 1.2].round(2))
    print("\nLog-loss, as the geometric mean over tables")
    print(np.exp(np.log(wide["log-loss"][MODELS]).groupby("rows").mean()).round(4))
    own = results[results["model"] == "fastvrf"]
    print(own.groupby("rows")[["covered", "seconds"]].agg(["mean", "min", "max"]).round(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    entries = pd.read_csv(options.list).itertuples()
    tables = {entry.name: read_table(entry, options.folder) for entry in entries}
    if options.cache and options.cache.exists():
        rivals = pd.read_csv(options.cache)
    else:
        rivals = measure(tables, MODELS[1:])
        if options.cache:
            rivals.to_csv(options.cache, index=False)
    report(pd.concat([measure(tables, ["fastvrf"]), rivals]))


if __name__ == "__main__":
    main()
