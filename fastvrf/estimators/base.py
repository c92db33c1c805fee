"""What the two estimators share: their parameters, the checks of their input, and fitting."""

import math
import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import wraps
from numbers import Integral, Real
from pathlib import Path
from types import MappingProxyType
from typing import Any, ParamSpec, TypeVar

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data
from torch import Tensor

from fastvrf._progress import progress_bar
from fastvrf.data.io.images import measure_levels
from fastvrf.errors import InputError, named
from fastvrf.estimators.core import intake
from fastvrf.estimators.core.columns import Columns
from fastvrf.estimators.core.encoders import Encoder, RunEncoder, is_run, open_backbone
from fastvrf.estimators.core.intake import Inputs, Intake, Layout, count, take
from fastvrf.estimators.core.neighbors import MOST_UNLABELED, fit_pool
from fastvrf.estimators.core.predictor import Predictor, Solver, Validation, solve
from fastvrf.estimators.core.run_head import RunHead
from fastvrf.estimators.core.scaling import SCALINGS
from fastvrf.estimators.core.search import Fixed, choose
from fastvrf.estimators.core.support import Support, gather, require_few, require_few_numbers

P = ParamSpec("P")
R = TypeVar("R")
_FITTED = ("_predictor", "_layout", "n_features_in_", "feature_names_in_", "column_kinds_")


def on_the_cpu(method: Callable[P, R]) -> Callable[P, R]:
    """The estimators take and give arrays, whatever torch's default device is."""

    @wraps(method)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> R:
        with torch.device("cpu"):
            return method(*arguments, **keywords)

    return wrapped


def all_or_nothing(method: Callable[P, R]) -> Callable[P, R]:
    """For fitting: on the CPU, and if it fails, the estimator stays as it was."""

    @wraps(method)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> R:
        state = vars(arguments[0])
        before = dict(state)
        try:
            return on_the_cpu(method)(*arguments, **keywords)
        except BaseException:
            state.clear()
            state.update(before)
            raise

    return wrapped


class FewShotEstimator(BaseEstimator):
    _task: str
    _groups: Tensor | None = None  # of the features that share a lengthscale
    _layout: Layout = MappingProxyType({})
    # For pickles and subclasses from before these parameters:
    backbone: str | os.PathLike[str] | None = None
    column_kinds: Mapping[str, str] | None = None
    device: str | torch.device = "cpu"
    verbose: bool = False

    def __init__(
        self,
        *,
        bandwidth: float | None = None,
        ridge: float | None = None,
        scaling: str | None = None,
        run: str | os.PathLike[str] | None = None,
        backbone: str | os.PathLike[str] | None = None,
        column_kinds: Mapping[str, str] | None = None,
        device: str | torch.device = "cpu",
        verbose: bool = False,
    ) -> None:
        self.bandwidth, self.ridge, self.scaling, self.run = bandwidth, ridge, scaling, run
        self.backbone, self.column_kinds = backbone, column_kinds
        self.device, self.verbose = device, verbose

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the file that ``load`` and ``fastvrf predict`` read. It holds no pickle.

        Args:
            path: the file. It appears whole or not at all.
            overwrite: also replace a file that is not an earlier model.
        """
        from fastvrf.estimators.model import save

        check_is_fitted(self, "_predictor")
        save(self, Path(path), overwrite)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_encoder" in state:  # as earlier releases pickled it
            state["_intake"] = Intake(state.pop("_encoder"))
        super().__setstate__(state)

    def _is_fitted(self) -> bool:
        return hasattr(self, "_predictor")

    def _examples(
        self, X: Any, y: Any, sample_weight: Any, reset: bool = True, **checks: bool
    ) -> tuple[Inputs, np.ndarray, np.ndarray]:
        """The checked inputs, labels and weights."""
        inputs = self._first_inputs(X) if reset else self._inputs(X)
        _, y = check_X_y(np.zeros((count(inputs), 1)), y, estimator=self, **checks)
        weights = _weights(sample_weight, len(y))
        require_few(int(np.count_nonzero(weights)), "X")
        if reset and isinstance(inputs, pd.DataFrame):
            kinds = dict.fromkeys(inputs.columns, "number") if self._has_run() else {}
            kinds = {0: "text"} if inputs is not X else kinds | dict(self.column_kinds or {})
            inputs, columns, self._layout = intake.read_frame(inputs, kinds, weights)
            self._intake = Intake(Encoder(), columns)
        return inputs, y, weights

    def _first_inputs(self, X: Any) -> Inputs:
        """Forgets any earlier fit. Texts become a table of one column."""
        for name in [name for name in vars(self) if name in _FITTED]:
            delattr(self, name)
        self._intake, strings = Intake(Encoder()), intake.as_strings(X)
        if strings and intake.are_images(strings):
            return [Path(str(path)) for path in strings]
        if strings:
            self.n_features_in_ = 1
            return pd.DataFrame(strings, dtype=object)
        if isinstance(X, pd.DataFrame) and X.size:
            validate_data(self, X, skip_check_array=True)
            return X
        if self.column_kinds:
            raise InputError("column_kinds is for a DataFrame, which X is not")
        return self._rows(X, self._has_run(), reset=True)

    def _inputs(self, X: Any) -> Inputs:
        """Checked against those of ``fit``."""
        encoder, columns, _ = self._intake
        strings = intake.as_strings(X)
        if strings and columns and columns.only_text:
            frame = pd.DataFrame({columns.used[0].name: strings}, dtype=object)
            return intake.match_frame(frame, Columns(columns.used), self._layout)
        if strings and (encoder.takes_images or intake.are_images(strings)):
            encoder.require_images(strings[0])
            return [Path(str(path)) for path in strings]
        if not hasattr(self, "n_features_in_"):
            raise InputError("the model was fitted on images; X must be a list of their paths")
        if columns is None:
            return self._rows(X, isinstance(encoder, RunEncoder), reset=False)
        if not (isinstance(X, pd.DataFrame) and X.size):
            X = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False)
            X = pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
        return intake.match_frame(X, columns, self._layout)

    def _rows(self, X: Any, for_run: bool, reset: bool) -> Inputs:
        """A run's inputs may come in their own shape, such as images, which the run checks."""
        shape = np.shape(X) if for_run else ()
        flat = np.reshape(np.asarray(X), (len(X), -1)) if len(shape) > 2 else X
        rows = validate_data(self, flat, dtype=np.float64, accept_sparse="csr", reset=reset)
        if sparse.issparse(rows):
            require_few_numbers(rows.shape[0], rows.shape[1], "X")
        return rows.reshape(shape) if len(shape) > 2 else rows

    @on_the_cpu
    def _features(self, X: Any) -> Tensor:
        check_is_fitted(self, "_predictor")
        inputs = self._inputs(X)
        with self._progress(inputs) as report:
            return self._intake.features(inputs, report)

    def _gather(
        self, inputs: Inputs, y: np.ndarray, weights: np.ndarray, unlabeled: Any = None
    ) -> Support:
        """The first examples, encoded. It opens the encoder, and fits the pool."""
        rows, plain = np.flatnonzero(weights), unlabeled is None and not any(self._fixed())
        encoder = self._open(inputs, own_head=plain and not np.ptp(weights[rows]))
        encoder.require_few(len(rows))
        self._intake = self._intake._replace(encoder=encoder)
        unlabeled = None if unlabeled is None else self._inputs(unlabeled)
        with self._progress(inputs) as report:
            features, self._groups = self._intake.encode(take(inputs, rows), report)
        support = gather(features.numpy(), y[rows], weights[rows], origins=rows)
        if unlabeled is None:
            return support
        sample = np.random.default_rng(0).permutation(count(unlabeled))[:MOST_UNLABELED]
        with self._progress(inputs) as report:
            others = self._intake.features(take(unlabeled, np.sort(sample)), report)
        scaling = choose(support, self._settled(), self._groups).scaling_for(support)
        self._intake = self._intake._replace(pool=fit_pool(others, support.points, scaling))
        return support._replace(points=self._intake.moved(support.points))

    def _gather_more(self, inputs: Inputs, y: np.ndarray, weights: np.ndarray) -> Support:
        rows, solver = np.flatnonzero(weights), self._predictor.solver
        encoder, columns, _ = self._intake
        encoder.require_few(len(solver.support.y) + len(rows))
        if isinstance(solver, RunHead) and np.ptp(weights[rows]):
            raise ValueError("sample_weight is unequal, but the run's head takes no weights")
        for name, surprise in columns.surprises(inputs) if columns else ():
            if columns and columns.kinds[name] == "category":
                warnings.warn(f"{surprise}; only a new fit tells such ones apart", stacklevel=2)
        if columns:
            self._intake = self._intake._replace(columns=columns.woken(take(inputs, rows)))
        with self._progress(inputs) as report:
            features = self._intake.features(take(inputs, rows), report)
        return gather(features.numpy(), y[rows], weights[rows], origins=rows)

    def _solve(self, support: Support) -> Solver:
        return solve(support, self._intake.encoder, self._settled(), self._groups)

    def _keep(self, predictor: Predictor, validation: Validation | None) -> None:
        self._predictor, self._validation, solver = predictor, validation, predictor.solver
        settings = {} if isinstance(solver, RunHead) else solver.settings._asdict()
        self.scaling_, self.bandwidth_, self.ridge_ = map(settings.get, Fixed._fields)
        if (columns := self._intake.columns) and columns.named:
            self.column_kinds_ = {column.name: column.kind for column in columns.every}

    def _has_run(self) -> bool:
        return self.run is not None or is_run(self.backbone)

    def _open(self, inputs: Inputs, own_head: bool) -> Encoder:
        """A run's head has settings of its own, and takes no weights."""
        device, columns = torch.device(self.device), self._intake.columns
        if self.run is not None and self.backbone is not None:
            raise InputError("run and backbone are both given; a run has its own backbone")
        if self._has_run():
            folder = Path(self.run or self.backbone or "")
            encoder: Encoder = RunEncoder(folder, device, self._task if own_head else None)
        else:
            texts = columns is not None and "text" in columns.kinds.values()
            takes = "images" if isinstance(inputs, list) else "texts" if texts else "rows"
            encoder = open_backbone(self.backbone, device, takes)
        if isinstance(inputs, list):
            encoder.levels = measure_levels(inputs) | (encoder.levels or {})  # a run's come first
        return encoder

    def _progress(self, inputs: Inputs) -> Any:
        slow = isinstance(inputs, list) or self._intake.encoder.takes_texts
        return progress_bar("embed") if self.verbose and slow else nullcontext(id)

    def _settled(self) -> Fixed:
        """What is not to be searched."""
        fixed, columns = self._fixed(), self._intake.columns
        return (
            fixed._replace(scaling=fixed.scaling or "raw") if columns and columns.mixed else fixed
        )

    def _fixed(self) -> Fixed:
        if self.scaling not in (None, *SCALINGS):
            raise ValueError(f"scaling is {self.scaling!r}; it must be None or one of {SCALINGS}")
        return Fixed(
            self.scaling, _positive("bandwidth", self.bandwidth), _positive("ridge", self.ridge)
        )


def least(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the least values, in their order."""
    if not (isinstance(count, Integral) and count > 0):
        raise InputError(f"{named('count')} is {count!r}; it must be a whole number above 0")
    return values.argsort(kind="stable")[:count]


def _positive(name: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} is {value!r}; it must be above 0, or None to have it chosen")
    return None if value is None else float(value)


def _weights(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; it must be ({rows},)")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must not be negative, and not all weights may be zero")
    return weights
