"""What the two estimators share: the steps from a user's examples to a solver."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted, check_X_y
from torch import Tensor

from fastvrf._progress import progress_bar
from fastvrf.data.io.images import measure_levels
from fastvrf.data.io.levels import extended_levels
from fastvrf.errors import InputError, named
from fastvrf.estimators.encoder import (
    Encoder,
    FeatureBatch,
    OnProgress,
    OnUnreadable,
    ignore_progress,
)
from fastvrf.estimators.encoder_choice import open_backbone
from fastvrf.estimators.guards import on_the_cpu
from fastvrf.estimators.hyperparameters import FixedHyperparameters
from fastvrf.estimators.inputs import (
    checked_weights,
    count_inputs,
    first_inputs,
    later_inputs,
    query_inputs,
    take_inputs,
)
from fastvrf.estimators.intake import InputDescription, Inputs, Intake
from fastvrf.estimators.run_encoder import RunEncoder, is_run
from fastvrf.estimators.search import best_single_process
from fastvrf.estimators.solver import Solver
from fastvrf.estimators.solver_choice import fit_solver
from fastvrf.estimators.storable import StorableEstimator
from fastvrf.estimators.suggestions import shortlist, spread_out
from fastvrf.estimators.support_set import SupportSet, merge_examples
from fastvrf.estimators.unlabeled import MOST_UNLABELED, UnlabeledPool
from fastvrf.estimators.validation import Validation
from fastvrf.tables.frames import FrameExamples, read_first_frame, read_further_frame
from fastvrf.tables.limits import require_few_examples
from fastvrf.tables.rounding import are_float32_zeros
from fastvrf.tables.schema import TypedTable


class CheckedExamples(NamedTuple):
    """The arguments of ``fit`` or ``partial_fit``, checked but not yet encoded."""

    inputs: Inputs  # a table comes as a TypedTable, of only the rows that have weight
    y: np.ndarray
    weights: np.ndarray


class FewShotEstimator(StorableEstimator):
    """The base of the classifier and the regressor.

    The public methods that the API reference leaves out are what the commands are built on.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def encode(self, X: Any) -> FeatureBatch:
        """Encode inputs once, for several methods that predict. Each takes the result as ``X``.

        Args:
            X: inputs of the kind that ``fit`` took.
        """
        return FeatureBatch((), self._features(X))

    def encode_images(
        self, paths: Sequence[Path], on_unreadable: OnUnreadable = None
    ) -> Iterator[FeatureBatch]:
        """Encode image files a batch at a time.

        Args:
            paths: the files.
            on_unreadable: is given the error of each damaged one, which is skipped; None raises it.
        """
        check_is_fitted(self)
        for batch in self._intake.encoder.encode_images(paths, on_unreadable):
            yield batch._replace(features=self._intake.moved(batch.features))

    def describe_inputs(self) -> InputDescription:
        """What the fitted estimator takes."""
        check_is_fitted(self)
        return InputDescription(
            width=getattr(self, "n_features_in_", None),
            schema=self._intake.schema,
            layout=self._intake.layout,
            levels=self._intake.encoder.levels,
            features=self._predictor.solver.support.points.shape[1],
        )

    def certainty(self, X: Any) -> np.ndarray:
        """What ``suggest`` ranks by."""
        raise NotImplementedError

    @on_the_cpu
    def suggest(self, X: Any, count: int = 10) -> np.ndarray:
        """The numbers of the rows to label next: uncertain ones that are unlike each other.

        The first is the least certain. Of equal rows, only one is suggested.

        Args:
            X: unlabeled inputs of the kind that ``fit`` took.
            count: how many to suggest, at most.
        """
        batch = self.encode(X)
        rows = shortlist(self.certainty(batch), batch.features, count)
        return rows[spread_out(self._predictor.solver.scaled(batch.features[rows]), count)]

    def last_validation(self) -> Validation:
        """How the examples fared when left out, in this object's latest fit."""
        check_is_fitted(self)
        if self._validation is None:
            raise ValueError("a loaded or copied model keeps only its score; use validate")
        return self._validation

    def _first_examples(
        self, X: Any, y: Any, sample_weight: Any, **y_checks: bool
    ) -> CheckedExamples:
        """Forget any earlier fit, check the examples, and settle how a table is encoded."""
        for name in self._fitted_attributes:
            if name in vars(self):
                delattr(self, name)
        self._intake = Intake()
        inputs = first_inputs(self, X, for_run=self._has_run())
        examples = self._with_labels(inputs, y, sample_weight, **y_checks)
        if isinstance(inputs, pd.DataFrame):
            kinds = dict(self.column_kinds or {}) if hasattr(X, "columns") else {0: "text"}
            frame = self._as_frame_examples(examples, sample_weight)
            table, weights = read_first_frame(frame, kinds, self._has_run())
            examples = CheckedExamples(table, examples.y, weights)
        if isinstance(examples.inputs, TypedTable):
            self._intake = Intake(schema=examples.inputs.schema, layout=examples.inputs.layout)
            self._note_column_names()
        return examples

    def _more_examples(
        self, X: Any, y: Any, sample_weight: Any, **y_checks: bool
    ) -> CheckedExamples:
        """Check examples against those that were fitted."""
        intake = self._intake
        examples = self._with_labels(later_inputs(self, X, intake), y, sample_weight, **y_checks)
        if not (isinstance(examples.inputs, pd.DataFrame) and intake.schema):
            return examples
        frame = self._as_frame_examples(examples, sample_weight)
        table, weights = read_further_frame(frame, intake.schema, intake.layout)
        return CheckedExamples(table, examples.y, weights)

    def _as_frame_examples(self, examples: CheckedExamples, sample_weight: Any) -> FrameExamples:
        frame, y, weights = examples
        has_one_target = self._task == "regression" and y.size == len(y)
        targets = y.astype(np.float64).ravel() if has_one_target else None
        return FrameExamples(frame, targets, weights, keeps_rows=sample_weight is not None)

    def _with_labels(
        self, inputs: Inputs, y: Any, sample_weight: Any, **y_checks: bool
    ) -> CheckedExamples:
        """Check the labels and the weights of checked inputs."""
        _, y = check_X_y(np.zeros((count_inputs(inputs), 1)), y, estimator=self, **y_checks)
        weights = checked_weights(sample_weight, len(y))
        require_few_examples(int(np.count_nonzero(weights)), "X")
        return CheckedExamples(inputs, y, weights)

    def _first_support(self, examples: CheckedExamples, unlabeled: Any = None) -> SupportSet:
        """Open the encoder, encode the first examples, and fit the pool of unlabeled inputs."""
        _, y, weights = examples
        rows = np.flatnonzero(weights)
        inputs = _with_weight(examples)
        # A run's head takes no hyperparameters, unlabeled inputs or weights.
        suits_head = not any(self._given_hyperparameters()) and unlabeled is None
        encoder = self._open_encoder(inputs, use_head=suits_head and not np.ptp(weights[rows]))
        encoder.require_few_examples(len(rows))
        self._intake = replace(self._intake, encoder=encoder)
        if unlabeled is not None:
            unlabeled = query_inputs(self, unlabeled, self._intake)
        with self._progress(inputs) as on_progress:
            features, groups = self._intake.encode(inputs, on_progress)
        self._intake = replace(self._intake, groups=groups)
        support = _as_support(features, y, weights)
        return support if unlabeled is None else self._fit_pool(support, unlabeled)

    def _fit_pool(self, support: SupportSet, unlabeled: Inputs) -> SupportSet:
        """Keep a sample of the unlabeled inputs, and return the support set moved towards it."""
        sample = np.random.default_rng(0).permutation(count_inputs(unlabeled))[:MOST_UNLABELED]
        features = self._features_of_checked(take_inputs(unlabeled, np.sort(sample)))
        hyperparameters = best_single_process(
            support, self._fixed_hyperparameters(), self._intake.columns(support.points.shape[1])
        )
        pool = UnlabeledPool.fit(features, support.points, hyperparameters.scaling_for(support))
        self._intake = replace(self._intake, pool=pool)
        return replace(support, points=pool.move(support.points))

    def _extended_solver(
        self,
        examples: CheckedExamples,
        class_numbers: Tensor | None,
        fit: Callable[[SupportSet], Solver],
    ) -> Solver:
        """Encode further examples, and add them to the solver. See ``Solver.extended``."""
        inputs, y, weights = examples
        solver = self._predictor.solver
        self._intake.encoder.require_few_examples(
            len(solver.support) + int(np.count_nonzero(weights))
        )
        if np.ptp(weights[weights > 0]) and not solver.takes_weights:
            raise ValueError("sample_weight is unequal, but the run's head takes no weights")
        if isinstance(inputs, TypedTable):
            self._intake, widening = self._intake.with_schema(inputs.schema)
            solver = solver if widening is None else solver.widened(widening)
        features = self._features_of_checked(_with_weight(examples))
        return solver.extended(_as_support(features, y, weights), class_numbers, fit)

    def _fit_solver(self, support: SupportSet) -> Solver:
        groups = self._intake.columns(support.points.shape[1])
        return fit_solver(support, self._intake.encoder.head, self._fixed_hyperparameters(), groups)

    def _has_run(self) -> bool:
        return self.run is not None or is_run(self.backbone)

    def _open_encoder(self, inputs: Inputs, use_head: bool) -> Encoder:
        """The run's encoder, or else the one for this kind of inputs."""
        if self.run is not None and self.backbone is not None:
            raise InputError("run and backbone are both given; a run has its own backbone")
        options = self._image_backbone_options()
        if options and (self._has_run() or not isinstance(inputs, list)):
            raise InputError(f"{named(min(options))} is for images and a pretrained backbone")
        device = torch.device(self.device)
        encoder: Encoder
        if self._has_run():
            folder = Path(self.run or self.backbone or "")
            encoder = RunEncoder(folder, device, head_for=self._task if use_head else None)
        elif isinstance(inputs, list):
            encoder = open_backbone(self.backbone, device, "images", **options)
        elif self._intake.schema and self._intake.schema.has_text:
            encoder = open_backbone(self.backbone, device, "texts")
        else:
            encoder = open_backbone(self.backbone, device, "rows")
        if isinstance(inputs, list):
            encoder.levels = extended_levels(encoder.levels, measure_levels(inputs))
        return encoder

    def _given_hyperparameters(self) -> FixedHyperparameters:
        return FixedHyperparameters.checked(self.scaling, self.bandwidth, self.ridge)

    def _fixed_hyperparameters(self) -> FixedHyperparameters:
        """The user's hyperparameters. A standardized table needs no other scaling by default."""
        given = self._given_hyperparameters()
        if self._intake.schema and self._intake.schema.standardized:
            return given._replace(scaling=given.scaling or "raw")
        return given

    @on_the_cpu
    def _features(self, X: Any) -> Tensor:
        """The features of what a user gave to predict from."""
        check_is_fitted(self)
        if isinstance(X, FeatureBatch):
            return X.features
        return self._features_of_checked(query_inputs(self, X, self._intake))

    def _features_of_checked(self, inputs: Inputs) -> Tensor:
        """Compute the solver's features of inputs that have already been checked."""
        with self._progress(inputs) as on_progress:
            return self._intake.features(inputs, on_progress)

    def _progress(self, inputs: Inputs) -> AbstractContextManager[OnProgress]:
        """A progress bar, if the estimator is verbose and these inputs are slow to embed."""
        is_slow = isinstance(inputs, list) or self._intake.encoder.takes_texts
        return progress_bar("embed") if self.verbose and is_slow else nullcontext(ignore_progress)


def _with_weight(examples: CheckedExamples) -> Inputs:
    """The inputs whose weight is above 0."""
    if isinstance(examples.inputs, TypedTable):
        return examples.inputs.frame
    return take_inputs(examples.inputs, np.flatnonzero(examples.weights))


def _as_support(features: Tensor, y: np.ndarray, weights: np.ndarray) -> SupportSet:
    """Make a support set from the features of the rows that have weight, which it may change."""
    rows = np.flatnonzero(weights)
    features[:, are_float32_zeros(features)] = 0
    return merge_examples(features.numpy(), y[rows], weights[rows], origins=rows)
