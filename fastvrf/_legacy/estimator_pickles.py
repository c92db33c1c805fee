"""Estimators as 0.1.0 and 0.2.0 pickled them: as their objects, and not as a record.

Each becomes the record of format 4 that 0.2.0's ``save`` would have written for it, and
``fitted_models.py`` takes that further.
"""

import math
from typing import Any

import torch
from torch import Tensor

from fastvrf._byte_tensors import bytes_to_tensor
from fastvrf._legacy import estimator_parts as parts
from fastvrf._legacy.fitted_models import Tensors, Values, default_parameters, unknown_origins
from fastvrf._legacy.sentences import stored_tensors
from fastvrf.nn.pretrained import with_hub_names


def take_record(attributes: dict[str, Any], task: str) -> tuple[Values, Tensors]:
    """Take the record out of a pickled estimator's attributes. Public and users' own ones stay."""
    attributes.setdefault("device", "cpu")
    attributes.setdefault("verbose", False)
    has_classes = task == "classification"
    defaults = default_parameters(has_classes)
    parameters = {name: attributes.pop(name, value) for name, value in defaults.items()}
    values: Values = {"format": 4, "parameters": parameters}
    tensors: Tensors = {}
    if isinstance(attributes.get("_predictor"), parts.Predictor):
        _move_intake(attributes, values, tensors)
        _move_predictor(attributes, values, tensors)
        _move_labels(attributes, values, has_classes)
    return values, tensors


def _move_intake(attributes: dict[str, Any], values: Values, tensors: Tensors) -> None:
    """Move the encoder, the columns and the pool from the attributes to the record."""
    intake = attributes.pop("_intake", None) or parts.Intake(attributes.pop("_encoder"))
    values["encoder"], weights = _encoder_record(intake.encoder)
    tensors.update({f"encoder.{name}": weight for name, weight in weights.items()})
    values["levels"] = intake.encoder.levels
    values["layout"] = dict(attributes.pop("_layout", {}))
    values["table"] = values["columns"] = values["pool"] = None
    values["width"] = attributes.get("n_features_in_")
    names = attributes.get("feature_names_in_", ())
    if intake.columns is not None:
        every = [column._asdict() for column in intake.columns.every]
        values["table"] = {"named": intake.columns.named, "every": every}
    elif len(names) == values["width"]:  # or a subclass has named its own inputs
        values["columns"] = list(names)
    if (groups := attributes.pop("_groups", None)) is not None:
        tensors["groups"] = groups
    if intake.pool is not None:
        values["pool"] = {"scaling": intake.pool.scaling.name, "pull": intake.pool.pull}
        tensors["pool.points"] = intake.pool.points
        tensors["pool.factors"] = intake.pool.scaling.factors


def _encoder_record(encoder: parts.Encoder) -> tuple[Values, Tensors]:
    """An encoder's description and weights."""
    if isinstance(encoder, parts.RunEncoder):
        files = {name: bytes_to_tensor(content) for name, content in encoder.files.items()}
        return {"kind": "run", "head_for": encoder.head_for}, files
    if isinstance(encoder, parts.TextEncoder):
        description = {"kind": "sentences", **encoder.backbone.description}
        return description, stored_tensors(encoder.backbone)
    if isinstance(encoder, parts.PretrainedEncoder):
        backbone = encoder.backbone
        weights = with_hub_names(backbone, backbone.model.state_dict(prefix="model."))
        return {"kind": "pretrained", **backbone.description}, weights
    return {"kind": "none"}, {}


def _move_predictor(attributes: dict[str, Any], values: Values, tensors: Tensors) -> None:
    """Move the solver and its calibration from the attributes to the record."""
    solver, scale, log_class_weights, tail = attributes.pop("_predictor")
    values["settings"] = None if isinstance(solver, parts.RunHead) else solver.settings._asdict()
    values["tail"] = tail
    tensors.update(_support_tensors(solver.support), scale=scale)
    if log_class_weights is not None:
        tensors["boost"] = log_class_weights
    if isinstance(solver, parts.SparseProcess):
        tensors.update({f"sparse.{name}": tensor for name, tensor in solver.tensors.items()})


def _support_tensors(support: parts.Support) -> dict[str, Tensor]:
    """A support set's tensors. Where 0.1.0 did not count rows, each point is one."""
    points, y, weights, counts, sums, firsts = support
    counts = torch.ones_like(weights) if counts is None else counts
    return {
        "points": points,
        "y": y,
        "weights": weights,
        "counts": counts,
        "sums": weights * counts.mean() if sums is None else sums,
        "origins": unknown_origins(y) if firsts is None else firsts.clamp(max=-1),
    }


def _move_labels(attributes: dict[str, Any], values: Values, has_classes: bool) -> None:
    """Enter the labels and the score in the record, and drop the private attributes about them."""
    values["classes"] = attributes["classes_"] if has_classes else None
    values["learned"] = attributes.pop("_learned", None)
    values["outputs"] = attributes.pop("_output_shape", None)
    score = attributes["loo_accuracy_" if has_classes else "loo_rmse_"]
    values["score"] = None if math.isnan(score) else score
    attributes.pop("_validation", None)
