"""The methods, by name."""

from collections.abc import Callable
from typing import NamedTuple

from fastvrf.data.errors import InputError
from fastvrf.methods import maml, metavrf, protonet, r2d2
from fastvrf.methods.method import Method
from fastvrf.methods.spec import ModelSpec
from fastvrf.nn.backbones import BACKBONES, Backbone


class Entry(NamedTuple):
    build: Callable[[ModelSpec, Backbone, str | None], Method]  # the last is the back end
    regresses: bool  # every method classifies
    options: tuple[str, ...] = ()  # the fields of ModelSpec that only some methods read


METHODS = {
    "metavrf": Entry(metavrf.build, True, metavrf.OPTIONS),
    "protonet": Entry(protonet.build, False),
    "r2d2": Entry(r2d2.build, True),
    "maml": Entry(maml.build, True, ("inner_steps", "inner_rate")),
}


def build_model(spec: ModelSpec, backend: str | None = None) -> Method:
    """An untrained model on the CPU, initialised by torch's global generator."""
    method = METHODS[spec.method]
    if not (spec.has_classes or method.regresses):
        raise InputError(f"--method {spec.method} needs classes, but the data set is regression")
    try:
        backbone = BACKBONES[spec.backbone](spec.input_shape, spec.dropout)
    except ValueError as error:
        raise InputError(f"--backbone {error}") from error
    model = method.build(spec, backbone, backend)
    model._turns = spec.turns
    return model
