"""0.1.0 and 0.2.0 trained MAML without what a subclass of batch norm adds to normalizing.

Their weights must go on so. A backbone that loads them gives those layers the class here, until it
loads weights that were trained with the subclasses.
"""

import re
from collections.abc import Mapping
from typing import Any

from torch import nn

from fastvrf.methods.placement import first_weight
from fastvrf.nn.support_norm import SupportNorm, SupportNormInSubclass

_PRINTED = re.compile(r"^( *)(.*)SupportNormInSubclass\(\n(?:\1 .*\n)*\1\)", re.MULTILINE)


class NormWithoutSubclass(SupportNorm):
    """Only normalizes. Its subclass is set aside as ``unused``, which is no child."""


def follow_subclasses(
    backbone: nn.Module, state: Mapping[str, Any], prefix: str, is_whole: bool
) -> None:
    """Make MAML's backbone run its subclasses or not, as the weights that it will load did."""
    lacks_them = is_whole and _has_no_subclasses(state, prefix)
    like = first_weight(backbone)
    for path, layer in list(backbone.named_modules(prefix=prefix)):
        if lacks_them and type(layer) is SupportNormInSubclass:
            vars(layer)["unused"] = layer._modules.pop("subclass")
            layer.__class__ = NormWithoutSubclass  # type: ignore[assignment]
        elif type(layer) is NormWithoutSubclass and f"{path}.subclass.runs" in state:
            subclass = vars(layer).pop("unused").to(like).train(layer.training)
            layer.register_module("subclass", subclass)
            layer.__class__ = SupportNormInSubclass  # type: ignore[assignment]


def is_in_subclass(name: str) -> bool:
    """Return whether a weight of this name is one that the releases' MAML did not have."""
    return ".subclass." in name


def printed_without_subclasses(text: str) -> str:
    """Return the ``repr`` of a network as the releases' MAML had it."""
    return _PRINTED.sub(r"\1\2SupportNorm()", text)


def _has_no_subclasses(state: Mapping[str, Any], prefix: str) -> bool:
    """Return whether a state is of a MAML that ran no subclass.

    One that counts batches is a plain network's, in which the subclasses did run.
    """
    keys = [key for key in state if key.startswith(f"{prefix}.")]
    return not any(is_in_subclass(key) or key.endswith(".num_batches_tracked") for key in keys)
