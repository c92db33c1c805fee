"""The precision of a model's products with random features.

The layer that calls an operator owns it, as its ``precision``. ``train`` and ``evaluate`` replace
that for the length of a call, and only through ``at_precision``.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fastvrf.errors import named
from fastvrf.methods.checks import require_choice
from fastvrf.methods.method import Method
from fastvrf.nn import MetaVRFHead, RandomFeatures

PRECISIONS = ("full", "fast")


def require_precision(precision: str | None) -> None:
    """Refuse all but a precision's name, and None."""
    if precision is not None:
        require_choice(named("precision"), precision, PRECISIONS)


@contextmanager
def at_precision(model: Method, precision: str | None) -> Iterator[None]:
    """Give a model's heads this precision for the block. With None, each keeps its own.

    Layers within the backbone always keep theirs, so that an embedding serves every precision.
    """
    in_backbone = set(model.backbone.modules())
    heads = [layer for layer in model.modules() if layer not in in_backbone]
    with ExitStack() as restoring:
        for layer in heads:
            if precision and isinstance(layer, MetaVRFHead | RandomFeatures):
                restoring.callback(setattr, layer, "precision", layer.precision)
                layer.precision = precision
        yield
