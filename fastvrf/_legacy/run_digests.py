"""The digest of a model that 0.2.0 stored with a run from Python. It is of the printed layers."""

import re
from numbers import Real
from typing import Any

from fastvrf._legacy.norms import is_in_subclass, printed_without_subclasses
from fastvrf.data.checksums import checksum
from fastvrf.methods.descent import DescentMethod
from fastvrf.methods.method import Method

NOT_DIGESTED = ("training", "is_built", "is_transductive", "turns")  # the last three were private
# Only newer releases of torch print a norm's bias, which it has by default if it is affine.
_NORM = re.compile(r"((?:Batch|Instance|Layer|Group)Norm\w*\(.*affine=(True|False))(, bias=\2)?")


class _Printed(str):
    """A text that is its own ``repr``."""

    __repr__ = str.__str__


def printed_model_digests(model: Method) -> list[str]:
    """Digest the model's layers, which are frozen, and its public numbers, as any torch prints."""
    layers = [child for name, child in model.named_children() if name not in model.made_in_training]
    frozen = [
        name
        for name, weight in model.backbone.named_parameters()
        if not (weight.requires_grad or is_in_subclass(name))
    ]
    numbers: dict[str, Any] = {
        name: value if isinstance(value, str) else float(value)
        for name, value in vars(model).items()
        if isinstance(value, Real | str) and not name.startswith("_") and name not in NOT_DIGESTED
    }
    if isinstance(model, DescentMethod):
        numbers |= {"steps": float(model.inner_steps), "rate": model.inner_rate}
    printed = printed_without_subclasses(repr(layers))
    forms = printed, _NORM.sub(r"\1", printed), _NORM.sub(r"\1, bias=\2", printed)
    return [checksum(_Printed(form), frozen, sorted(numbers.items())) for form in forms]
