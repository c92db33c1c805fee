"""The attributes of a method that 0.1.0 or 0.2.0 pickled, as today's."""

from typing import Any

from torch import nn

from fastvrf.data.trained_classes import TrainedClasses
from fastvrf.methods.descent import DescentMethod
from fastvrf.methods.dkt import DKT, DKTOptions, default_covariance
from fastvrf.methods.metavrf import MetaVRF, MetaVRFOptions
from fastvrf.methods.method import Method
from fastvrf.methods.options import without_none
from fastvrf.nn.learned_covariances import name_of_learned

Attributes = dict[str, Any]

# Each attribute's name as released and as it is now, and what a pickle without it meant.
RENAMED = (
    ("_built", "is_built", True),
    ("_data", "data_spec", None),
    ("_task_shape", "trained_shape", None),
    ("_image_shape", "trained_image_shape", None),
    ("_transductive", "is_transductive", False),
    ("preprocessing", "preprocessing", None),
)


def upgraded_pickle(model: Method, attributes: Attributes) -> Attributes:
    """Return the attributes that the model has today. Today's own pass unchanged."""
    if "given_options" in attributes:
        return attributes
    for old, new, absent in RENAMED:
        attributes[new] = attributes.pop(old, absent)
    del attributes["_turns"]
    attributes.update(turns=1, trained_classes=TrainedClasses(), command_spec=None)
    attributes["defaulted_options"] = set()
    attributes.update(given_options={}, options=model.Options() if attributes["is_built"] else None)
    _none_unless_child(attributes, "standardizer")
    if isinstance(model, MetaVRF):
        _upgrade_metavrf(attributes)
    elif isinstance(model, DKT):
        _upgrade_dkt(attributes)
    elif isinstance(model, DescentMethod):
        _upgrade_descent(model, attributes)
    return attributes


def _none_unless_child(attributes: Attributes, name: str) -> None:
    if name not in attributes["_modules"]:
        attributes[name] = None


def _upgrade_metavrf(attributes: Attributes) -> None:
    """Replace a pickled MetaVRF's ``_head_options``, which 0.1.0 lacked, by today's options."""
    held = attributes.pop("_head_options", None)
    options = {name.replace("normalise", "normalize"): x for name, x in (held or {}).items()}
    attributes["given_options"] = options
    attributes.setdefault("_backend", None)
    has_options = held is not None and attributes["is_built"]
    attributes["options"] = MetaVRFOptions(**options) if has_options else None


def _upgrade_dkt(attributes: Attributes) -> None:
    """Give a pickled DKT today's options, from its ``_choices`` or, for 0.1.0, from its head."""
    children = attributes["_modules"]
    if "_choices" in attributes:
        covariance, backend = attributes.pop("_choices")
    elif isinstance(children["norm"], nn.BatchNorm1d):
        covariance, backend = "bncossim", children["head"].backend
    else:
        covariance, backend = name_of_learned(children["head"].covariance), children["head"].backend
    given = {"covariance": covariance, "adapt_variance": attributes.pop("_adapt_variance", None)}
    attributes.update(given_options=without_none(given), _backend=backend)
    awaits_units = attributes.pop("_awaits_units", not attributes["is_built"])
    attributes["_was_loaded"] = not awaits_units
    _none_unless_child(attributes, "task_scale")
    if attributes["is_built"]:
        if covariance is None:
            covariance = default_covariance(attributes["has_classes"])
        adapts = "task_scale" in children
        attributes["options"] = DKTOptions(covariance=covariance, adapt_variance=adapts)


def _upgrade_descent(model: Method, attributes: Attributes) -> None:
    given = {"inner_steps": attributes.pop("steps"), "inner_rate": attributes.pop("rate")}
    attributes["given_options"] = given
    if attributes["is_built"]:
        attributes["options"] = model.Options(**given)
