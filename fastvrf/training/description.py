"""Describes the tasks and the model that ``train`` was given, for the run's config."""

from dataclasses import replace

import torch
from torch import nn

from fastvrf.data.datasets import Origin
from fastvrf.data.episodes import Tasks
from fastvrf.errors import InputError
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.method import Method
from fastvrf.methods.own_parts import by_name, is_own, name_of
from fastvrf.methods.registry import name_of_method
from fastvrf.methods.spec import ModelSpec
from fastvrf.nn.backbones import BACKBONES, Backbone
from fastvrf.runs.assembly import assemble
from fastvrf.runs.config import Config, DataConfig
from fastvrf.runs.digests import describe_layers


def data_config(tasks: Tasks, shapes: DataSpec) -> DataConfig:
    """Return where the tasks came from, and their shapes."""
    origin = getattr(tasks, "origin", None) or Origin("")
    return DataConfig(**origin._asdict(), **DataConfig.pick(shapes._asdict()))


def model_spec(model: Method, shapes: DataSpec) -> ModelSpec:
    """Return the spec of a built model. One from Python names its backbone by its class."""
    if model.command_spec:
        return replace(model.command_spec, options=model.stored_options())
    rates = [layer.p for layer in model.modules() if isinstance(layer, nn.Dropout | nn.Dropout2d)]
    return ModelSpec(
        method=name_of_method(type(model)),
        given_options=by_name(model.given_options),
        options=model.stored_options(),
        backbone=name_of(type(model.backbone)),
        dropout=max(rates, default=0.0),
        feature_shape=list(shapes.feature_shape),
    )


def with_backbone_named(config: Config, model: Method) -> Config:
    """Name the backbone if it is one of ours, unchanged, so that the run loads without its code."""
    spec = config.model
    is_ours = not is_own(spec.method) and model.options and isinstance(model.backbone, Backbone)
    if model.command_spec or not is_ours:
        return config
    layers = describe_layers(model.backbone)
    for name in BACKBONES:
        candidate = replace(config, model=replace(spec, backbone=name, feature_shape=None))
        try:
            with torch.device("meta"):  # where its size costs nothing
                if describe_layers(assemble(candidate).backbone) == layers:
                    return candidate
        except InputError:  # it does not take such inputs
            continue
    return config
