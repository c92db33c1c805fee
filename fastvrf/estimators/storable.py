"""An estimator's attributes, and their record, which both its file and its pickle hold."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fastvrf._legacy.estimator_pickles import take_record
from fastvrf.estimators.calibrated_predictor import CalibratedPredictor
from fastvrf.estimators.guards import on_the_cpu
from fastvrf.estimators.intake import Intake
from fastvrf.estimators.record import (
    FORMAT,
    ModelRecord,
    current_record,
    is_model_or_empty,
    require_vacant,
    write_model,
)
from fastvrf.estimators.run_encoder import own_part_names
from fastvrf.estimators.validation import Validation
from fastvrf.methods.own_parts import allowing

_RECORD_KEY = "fastvrf-record"  # in a pickle's state; no attribute can have this name


class StorableEstimator(BaseEstimator):
    """The parameters and, once it is fitted, an ``Intake`` and a ``CalibratedPredictor``."""

    _task: ClassVar[str]  # classification or regression
    # The parameters that say what is learned, and not where or how loudly.
    _recorded_parameters: ClassVar[tuple[str, ...]] = (
        "backbone",
        "bandwidth",
        "column_kinds",
        "ridge",
        "run",
        "scaling",
    )
    # A record holds these only if they are set.
    _image_parameters: ClassVar[tuple[str, ...]] = ("backbone_dtype", "backbone_size")
    # All that fitting sets. A new fit forgets these, and a pickle's record replaces the private.
    _fitted_attributes: ClassVar[tuple[str, ...]] = (
        "_intake",
        "_predictor",
        "_validation",
        "bandwidth_",
        "column_kinds_",
        "feature_names_in_",
        "kernels_",
        "n_features_in_",
        "ridge_",
        "scaling_",
    )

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
        backbone_size: int | None = None,
        backbone_dtype: str | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.ridge = ridge
        self.scaling = scaling
        self.run = run
        self.backbone = backbone
        self.column_kinds = column_kinds
        self.device = device
        self.verbose = verbose
        self.backbone_size = backbone_size
        self.backbone_dtype = backbone_dtype

    def __sklearn_is_fitted__(self) -> bool:
        return self._has_learned()

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the file that ``load`` and ``fastvrf predict`` read. It holds no pickle.

        Args:
            path: the file. It appears whole or not at all.
            overwrite: also replace a file that is not an earlier model.
        """
        check_is_fitted(self)
        path = Path(path)
        require_vacant(path, overwrite or is_model_or_empty(path))
        write_model(path, self.to_record())

    @on_the_cpu
    def to_record(self) -> ModelRecord:
        """The parameters and, once it is fitted, all that it has learned."""
        parameters = {name: getattr(self, name) for name in self._recorded_parameters}
        parameters |= self._image_backbone_options()
        record = ModelRecord({"format": FORMAT, "parameters": parameters})
        if not self._has_learned():
            return record
        values = {"width": getattr(self, "n_features_in_", None), **self._label_values()}
        return record | ModelRecord(values) | self._intake.to_record() | self._predictor.to_record()

    @classmethod
    def from_record(cls, record: ModelRecord, device: str | torch.device = "cpu") -> Self:
        """The fitted estimator that gave this record.

        Args:
            record: what ``to_record`` returned, or a model file holds.
            device: where its backbone is to work.
        """
        estimator = cls(**record.values["parameters"], device=device)
        estimator._restore_fit(record)
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        """The record, and beside it all attributes that a user or a subclass may have set."""
        record = self.to_record()
        recorded = [name for name in self._fitted_attributes if name.startswith("_")]
        recorded += self._recorded_parameters
        others = {name: x for name, x in super().__getstate__().items() if name not in recorded}
        return others | {_RECORD_KEY: (record.values, record.tensors)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore the fit from the record, and the attributes beside it as they were."""
        attributes = dict(state)
        values, tensors = attributes.pop(_RECORD_KEY, None) or take_record(attributes, self._task)
        record = current_record(values, tensors, "the pickled estimator")
        unset = dict.fromkeys(self._image_parameters)
        super().__setstate__(unset | attributes | record.values["parameters"])
        if record.tensors:
            with allowing(own_part_names(record)):  # unlike a model file, a pickle is trusted
                self._restore_fit(record)
            self.__dict__.update(attributes)

    def _image_backbone_options(self) -> dict[str, Any]:
        """Those of the parameters of a pretrained backbone of images that are set."""
        options = {name: getattr(self, name) for name in self._image_parameters}
        return {name: value for name, value in options.items() if value is not None}

    def _has_learned(self) -> bool:
        """Whether it holds a fit, whatever a subclass tells scikit-learn."""
        return hasattr(self, "_predictor")

    @on_the_cpu
    def _restore_fit(self, record: ModelRecord) -> None:
        """Set the fitted attributes from a record."""
        self._intake = Intake.from_record(record, torch.device(self.device))
        predictor = CalibratedPredictor.from_record(record, self._intake.encoder.head)
        self._set_predictor(predictor, validation=None)
        self._restore_labels(record.values)
        if record.values["width"] is not None:
            self.n_features_in_ = record.values["width"]
        self._note_column_names()

    def _note_column_names(self) -> None:
        schema = self._intake.schema
        if schema and schema.named:
            self.feature_names_in_ = np.array([column.name for column in schema.every], object)

    def _label_values(self) -> dict[str, Any]:
        """The record's entries ``classes``, ``learned``, ``outputs`` and ``score``."""
        raise NotImplementedError

    def _restore_labels(self, values: dict[str, Any]) -> None:
        """Set the attributes that ``_label_values`` recorded."""
        raise NotImplementedError

    def _set_predictor(self, predictor: CalibratedPredictor, validation: Validation | None) -> None:
        """Keep a predictor, and set the public attributes that describe it."""
        self._predictor = predictor
        self._validation = validation
        used = predictor.solver.hyperparameters
        self.scaling_ = used.scaling if used else None
        self.bandwidth_ = used.bandwidth if used else None
        self.ridge_ = used.ridge if used else None
        self.kernels_ = predictor.solver.describe()
        schema = self._intake.schema
        if schema and schema.named:
            self.column_kinds_ = {column.name: column.kind for column in schema.every}
