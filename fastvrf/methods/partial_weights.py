"""Tells a model's whole state from some of its weights.

What a whole state lacks, the saved model did not have, and the loading model follows it in that.
What a partial one lacks must stay as it is.
"""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from torch import nn

_MARK = "may_be_partial"


def marked_as_partial(weights: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a plain dict of weights with metadata for ``is_whole``, and a state_dict as it is."""
    if not isinstance(weights, Mapping) or hasattr(weights, "_metadata"):
        return weights
    marked = OrderedDict(weights)
    vars(marked)["_metadata"] = {"": {_MARK: True}}
    return marked


def is_state_dict(metadata: Mapping[str, Any]) -> bool:
    """Return whether a module's metadata show that the weights came from ``state_dict``."""
    return "version" in metadata


def is_whole(weights: Mapping[str, Any], metadata: Mapping[str, Any]) -> bool:
    """Return whether weights stand for a whole state. Those of ``named_parameters`` do not."""
    if is_state_dict(metadata):
        return True
    has_parameters = any(isinstance(weight, nn.Parameter) for weight in weights.values())
    return not (has_parameters or _MARK in metadata)
