"""Fits fastvrf's estimators and other libraries' default models to one draw of a table."""

import contextlib
import io
import time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fastvrf.estimators import FewShotClassifier, FewShotRegressor


class Draw(NamedTuple):
    """Rows to fit, and rows to score. Labels are real targets or class numbers."""

    x: pd.DataFrame
    y: np.ndarray
    query: pd.DataFrame
    truth: np.ndarray

    @property
    def has_classes(self) -> bool:
        return self.y.dtype.kind == "i"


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
