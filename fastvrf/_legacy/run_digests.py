"""The digest of a model that 0.2.0 stored with a run from Python. It is of the printed layers."""

from numbers import Real
from typing import Any

from fastvrf._legacy.norms import is_in_subclass, printed_without_subclasses
from fastvrf.data.checksums import checksum
from fastvrf.methods.descent import DescentMethod
from fastvrf.methods.method import Method

NOT_DIGESTED = ("training", "is_built", "is_transductive", "turns")  # the last three were private


class _Printed(str):
    """A text that is its own ``repr``."""

    __repr__ = str.__str__


def printed_model_digest(model: Method) -> str:
    """Return the digest of the model's layers, of which are frozen, and of its public numbers."""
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
    printed = _Printed(printed_without_subclasses(repr(layers)))
    return checksum(printed, frozen, sorted(numbers.items()))
