"""The methods by name, and the model that a run's options describe."""

import copy
import inspect
from typing import Any

import torch
from torch import nn

from fastvrf.errors import InputError, named
from fastvrf.methods import own_parts
from fastvrf.methods.baseline_plus_plus import BaselinePlusPlus
from fastvrf.methods.data_spec import DataSpec, feature_shape
from fastvrf.methods.dkt import DKT
from fastvrf.methods.feature_transfer import FeatureTransfer, FineTunedNetwork
from fastvrf.methods.maml import MAML
from fastvrf.methods.matchingnet import MatchingNet
from fastvrf.methods.metavrf import FOR_CLASSES, MetaVRF
from fastvrf.methods.method import Method
from fastvrf.methods.protonet import ProtoNet
from fastvrf.methods.r2d2 import R2D2
from fastvrf.methods.relationnet import RelationNet
from fastvrf.methods.spec import ModelSpec
from fastvrf.nn.backbones import BACKBONES, Backbone
from fastvrf.nn.backbones.endings import with_latent, with_skip

METHODS: dict[str, type[Method]] = {
    "metavrf": MetaVRF,
    "dkt": DKT,
    "protonet": ProtoNet,
    "r2d2": R2D2,
    "maml": MAML,
    "matchingnet": MatchingNet,
    "relationnet": RelationNet,
    "feature-transfer": FeatureTransfer,
    "baseline++": BaselinePlusPlus,
}
NAMES = {kind: name for name, kind in METHODS.items()} | {FineTunedNetwork: "feature-transfer"}
# Those that only some methods read.
OPTIONS = (*FOR_CLASSES, "covariance", "adapt_variance", "inner_steps", "inner_rate")


def method_class(name: str) -> type[Method]:
    kind = METHODS.get(name) or own_parts.find("method", name)
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(f"{named('method')} {name} is not a subclass of fastvrf.methods.Method")
    if inspect.isabstract(kind):
        raise InputError(f"{named('method')} {name} lacks {min(kind.__abstractmethods__)}")
    return kind


def family(kind: type[Method]) -> str | None:
    """The name of our method that this is or derives from, whose recipes it gets."""
    return next((NAMES[base] for base in kind.__mro__ if base in NAMES), None)


def options_of(kind: type[Method]) -> tuple[str, ...]:
    """The ``OPTIONS`` that its constructor takes."""
    parameters = inspect.signature(kind).parameters
    takes_all = issubclass(kind, MetaVRF) and "options" in parameters
    return tuple(FOR_CLASSES) if takes_all else tuple(n for n in OPTIONS if n in parameters)


def build_model(
    spec: ModelSpec, backend: str | None = None, backbone: nn.Module | None = None
) -> Method:
    """An untrained model on the CPU, initialized by torch's global generator.

    A pretrained backbone has no line in the table, and is handed in.
    """
    kind, method = method_class(spec.method), named("method", spec.method)
    if not (spec.has_classes or kind.regresses):
        raise InputError(f"{method} needs classes, but the data set is regression")
    backbone, features = _ended(_backbone(spec) if backbone is None else backbone, spec)
    options = {name: getattr(spec, name) for name in options_of(kind)}
    if own_parts.is_own(options.get("covariance")):
        options["covariance"] = own_parts.find("covariance", options["covariance"])
    if "backend" in inspect.signature(kind).parameters:
        options["backend"] = backend
    model = _make(method, kind, backbone, **options)
    set_up(model, spec, features)
    if not list(model.parameters()):
        raise InputError(
            f"{named('backbone', spec.backbone)} leaves {method} nothing to train; "
            f"try {named('backbone', 'linear')} or mlp"
        )
    return model


def set_up(model: Method, spec: ModelSpec, features: tuple[int, ...]) -> None:
    """Give the model the parameters that it has in a run of this spec."""
    facts = spec.has_classes, spec.outputs, spec.base_classes
    model._prepare(DataSpec(spec.input_shape, features, *facts))
    if spec.base_classes:
        model._meet_classes(spec.base_classes)
    if spec.standardize and not model._standardizer():
        model._standardize()
    model._turns = spec.turns


def _backbone(spec: ModelSpec) -> nn.Module:
    if spec.backbone in BACKBONES:
        try:
            return BACKBONES[spec.backbone](spec.input_shape, spec.dropout)
        except ValueError as error:
            raise InputError(f"{named('backbone')} {error}") from error
    make, name = own_parts.find("backbone", spec.backbone), named("backbone", spec.backbone)
    if isinstance(make, nn.Module):
        return copy.deepcopy(make)
    if not callable(make) or inspect.isbuiltin(make):
        raise InputError(f"{name} is not an nn.Module, and does not make one")
    wanted = inspect.signature(make).parameters
    options = {key: getattr(spec, key) for key in ("input_shape", "dropout") if key in wanted}
    if not isinstance(network := _make(name, make, **options), nn.Module):
        raise InputError(f"{name} gives a {type(network).__name__}; it must give an nn.Module")
    return network


def _make(name: str, make: Any, *arguments: Any, **options: Any) -> Any:
    try:
        inspect.signature(make).bind(*arguments, **options)
    except TypeError as error:
        given = "the backbone" if arguments else "input_shape and dropout, if it names them"
        raise InputError(f"{name} cannot be called with {given}: {error}") from error
    return make(*arguments, **options)


def _ended(backbone: nn.Module, spec: ModelSpec) -> tuple[nn.Module, tuple[int, ...]]:
    """With the endings that the spec asks for, and the shape of its features."""
    if not (isinstance(backbone, Backbone) and hasattr(backbone, "width")):
        features = feature_shape(backbone, torch.zeros(2, *spec.input_shape))
        if not spec.skip and spec.latent is None:
            return backbone, features
        backbone = Backbone(backbone, nn.Flatten())
        backbone.width = torch.Size(features).numel()
    if spec.skip:
        backbone = with_skip(backbone, spec.input_shape)
    if spec.latent is not None:
        backbone = with_latent(backbone, spec.latent)
    return backbone, backbone.map_shape or (backbone.width,)
