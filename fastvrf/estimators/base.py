"""What the two estimators share: the steps from a user's examples to a solver."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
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
from fastvrf.estimators.grid_search import choose_hyperparameters
from fastvrf.estimators.guards import on_the_cpu
from fastvrf.estimators.hyperparameters import FixedHyperparameters
from fastvrf.estimators.inputs import (
    checked_weights,
    count_inputs,
    first_inputs,
    later_inputs,
    take_inputs,
)
from fastvrf.estimators.intake import InputDescription, Inputs, Intake
from fastvrf.estimators.run_encoder import RunEncoder, is_run
from fastvrf.estimators.solver import Solver
from fastvrf.estimators.solver_choice import fit_solver
from fastvrf.estimators.storable import StorableEstimator
from fastvrf.estimators.support_set import SupportSet, merge_examples
from fastvrf.estimators.unlabeled import MOST_UNLABELED, UnlabeledPool
from fastvrf.estimators.validation import Validation
from fastvrf.tables.frames import read_frame
from fastvrf.tables.limits import require_few_examples


class CheckedExamples(NamedTuple):
    """The arguments of ``fit`` or ``partial_fit``, checked but not yet encoded."""

    inputs: Inputs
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
            columns=self._intake.columns,
            layout=self._intake.layout,
            levels=self._intake.encoder.levels,
            features=self._predictor.solver.support.points.shape[1],
        )

    def remember_layout(self, layout: Mapping[str, Any]) -> None:
        """Keep how the examples' file was laid out, so that later files are read alike.

        Args:
            layout: its header, its columns of labels and of names, and its spelling.
        """
        check_is_fitted(self)
        self._intake = replace(self._intake, layout=layout)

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
        if not isinstance(inputs, pd.DataFrame):
            return examples
        typed, columns, layout = read_frame(inputs, self._known_kinds(X), examples.weights)
        self._intake = Intake(columns=columns, layout=layout)
        return examples._replace(inputs=typed)

    def _known_kinds(self, X: Any) -> dict[Any, str]:
        """The kinds that need no guess, in the table that ``first_inputs`` has made of ``X``."""
        if isinstance(X, pd.DataFrame):
            kinds = dict.fromkeys(X.columns, "number") if self._has_run() else {}
            return kinds | dict(self.column_kinds or {})
        if hasattr(self, "feature_names_in_"):  # another library's data frame
            return dict.fromkeys(self.feature_names_in_, "number")
        return {0: "text"}

    def _more_examples(
        self, X: Any, y: Any, sample_weight: Any, **y_checks: bool
    ) -> CheckedExamples:
        """Check examples against those that were fitted."""
        return self._with_labels(later_inputs(self, X, self._intake), y, sample_weight, **y_checks)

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
        inputs, y, weights = examples
        rows = np.flatnonzero(weights)
        # A run's head takes no hyperparameters, unlabeled inputs or weights.
        suits_head = not any(self._given_hyperparameters()) and unlabeled is None
        encoder = self._open_encoder(inputs, use_head=suits_head and not np.ptp(weights[rows]))
        encoder.require_few_examples(len(rows))
        self._intake = replace(self._intake, encoder=encoder)
        if unlabeled is not None:
            unlabeled = later_inputs(self, unlabeled, self._intake)
        with self._progress(inputs) as on_progress:
            features, groups = self._intake.encode(take_inputs(inputs, rows), on_progress)
        self._intake = replace(self._intake, groups=groups)
        support = merge_examples(features.numpy(), y[rows], weights[rows], origins=rows)
        return support if unlabeled is None else self._fit_pool(support, unlabeled)

    def _fit_pool(self, support: SupportSet, unlabeled: Inputs) -> SupportSet:
        """Keep a sample of the unlabeled inputs, and return the support set moved towards it."""
        sample = np.random.default_rng(0).permutation(count_inputs(unlabeled))[:MOST_UNLABELED]
        features = self._features_of_checked(take_inputs(unlabeled, np.sort(sample)))
        hyperparameters = choose_hyperparameters(
            support, self._fixed_hyperparameters(), self._intake.groups
        )
        pool = UnlabeledPool.fit(features, support.points, hyperparameters.scaling_for(support))
        self._intake = replace(self._intake, pool=pool)
        return replace(support, points=pool.move(support.points))

    def _more_support(self, examples: CheckedExamples) -> SupportSet:
        """Encode further examples as the first ones were."""
        inputs, y, weights = examples
        rows = np.flatnonzero(weights)
        solver = self._predictor.solver
        self._intake.encoder.require_few_examples(len(solver.support) + len(rows))
        if np.ptp(weights[rows]) and not solver.takes_weights:
            raise ValueError("sample_weight is unequal, but the run's head takes no weights")
        weighted_inputs = take_inputs(inputs, rows)
        if columns := self._intake.columns:
            for name, surprise in columns.surprises(inputs):
                if columns.kinds[name] == "category":
                    warnings.warn(f"{surprise}; only a new fit tells such ones apart", stacklevel=2)
            self._intake = replace(self._intake, columns=columns.rescaled_for(weighted_inputs))
        features = self._features_of_checked(weighted_inputs)
        return merge_examples(features.numpy(), y[rows], weights[rows], origins=rows)

    def _fit_solver(self, support: SupportSet) -> Solver:
        intake = self._intake
        return fit_solver(
            support, intake.encoder.head, self._fixed_hyperparameters(), intake.groups
        )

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
        elif self._intake.columns and "text" in self._intake.columns.kinds.values():
            encoder = open_backbone(self.backbone, device, "texts")
        else:
            encoder = open_backbone(self.backbone, device, "rows")
        if isinstance(inputs, list):
            encoder.levels = extended_levels(encoder.levels, measure_levels(inputs))
        return encoder

    def _given_hyperparameters(self) -> FixedHyperparameters:
        return FixedHyperparameters.checked(self.scaling, self.bandwidth, self.ridge)

    def _fixed_hyperparameters(self) -> FixedHyperparameters:
        """The user's hyperparameters. A mixed table is scaled already, so its default is raw."""
        given = self._given_hyperparameters()
        if self._intake.columns and self._intake.columns.mixed:
            return given._replace(scaling=given.scaling or "raw")
        return given

    @on_the_cpu
    def _features(self, X: Any) -> Tensor:
        """The features of what a user gave to predict from."""
        check_is_fitted(self)
        if isinstance(X, FeatureBatch):
            return X.features
        return self._features_of_checked(later_inputs(self, X, self._intake))

    def _features_of_checked(self, inputs: Inputs) -> Tensor:
        """Compute the solver's features of inputs that have already been checked."""
        with self._progress(inputs) as on_progress:
            return self._intake.features(inputs, on_progress)

    def _progress(self, inputs: Inputs) -> AbstractContextManager[OnProgress]:
        """A progress bar, if the estimator is verbose and these inputs are slow to embed."""
        is_slow = isinstance(inputs, list) or self._intake.encoder.takes_texts
        return progress_bar("embed") if self.verbose and is_slow else nullcontext(ignore_progress)
