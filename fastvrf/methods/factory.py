"""Makes the model that a ``ModelSpec`` names."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from fastvrf.errors import InputError, named
from fastvrf.methods import own_parts
from fastvrf.methods.data_spec import feature_shape
from fastvrf.methods.method import Method
from fastvrf.methods.options import Values
from fastvrf.methods.registry import method_class, option_fields, options_taken
from fastvrf.methods.spec import ModelSpec
from fastvrf.nn.backbones import BACKBONES, Backbone
from fastvrf.nn.backbones.endings import with_latent, with_skip


def make_method(spec: ModelSpec, backbone: nn.Module, backend: str | None) -> Method:
    """Call the method's constructor with the options that were given, as a user would in Python."""
    kind = method_class(spec.method)
    parameters = inspect.signature(kind).parameters
    arguments: Values = {}
    for name in options_taken(kind):
        if name in spec.given_options:
            arguments[name] = spec.given_options[name]
        elif name in parameters and parameters[name].default is inspect.Parameter.empty:
            arguments[name] = getattr(kind.Options, name, option_fields()[name].default)
    if own_parts.is_own(arguments.get("covariance")):
        arguments["covariance"] = own_parts.find("covariance", arguments["covariance"])
    if "backend" in parameters:
        arguments["backend"] = backend
    return _call(named("method", spec.method), kind, backbone, **arguments)


def make_backbone(spec: ModelSpec, input_shape: tuple[int, ...]) -> nn.Module:
    """Make one of our backbones, or a user's ``module:Name``, from torch's global generator."""
    if spec.backbone in BACKBONES:
        try:
            return BACKBONES[spec.backbone](input_shape, spec.dropout)
        except ValueError as error:
            raise InputError(f"{named('backbone')} {error}") from error
    name = named("backbone", spec.backbone)
    make = own_parts.find("backbone", spec.backbone)
    if isinstance(make, nn.Module):
        return copy.deepcopy(make)
    if not callable(make) or inspect.isbuiltin(make):
        raise InputError(f"{name} is not an nn.Module, and does not make one")
    offered = {"input_shape": input_shape, "dropout": spec.dropout}
    wanted = inspect.signature(make).parameters
    network = _call(name, make, **{key: x for key, x in offered.items() if key in wanted})
    if not isinstance(network, nn.Module):
        raise InputError(f"{name} gives a {type(network).__name__}; it must give an nn.Module")
    return network


def with_endings(backbone: nn.Module, spec: ModelSpec, input_shape: tuple[int, ...]) -> nn.Module:
    """Return the backbone with the skip connection and the latent layer that the spec asks for."""
    if not spec.skip and spec.latent is None:
        return backbone
    if not _knows_its_width(backbone):
        width = torch.Size(features_from(backbone, input_shape)).numel()
        backbone = Backbone(backbone, nn.Flatten())
        backbone.width = width
    assert isinstance(backbone, Backbone)
    if spec.skip:
        backbone = with_skip(backbone, input_shape)
    if spec.latent is not None:
        backbone = with_latent(backbone, spec.latent)
    return backbone


def features_from(backbone: nn.Module, input_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape of the features that the backbone gives for one input, without any data."""
    if _knows_its_width(backbone):
        assert isinstance(backbone, Backbone)
        return backbone.map_shape or (backbone.width,)
    return feature_shape(backbone, torch.zeros(2, *input_shape))


def _knows_its_width(backbone: nn.Module) -> bool:
    return isinstance(backbone, Backbone) and hasattr(backbone, "width")


def _call(name: str, make: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a user's class or function, and say so if its signature does not fit."""
    try:
        inspect.signature(make).bind(*arguments, **options)
    except TypeError as error:
        given = "the backbone" if arguments else "input_shape and dropout, if it names them"
        raise InputError(f"{name} cannot be called with {given}: {error}") from error
    return make(*arguments, **options)
