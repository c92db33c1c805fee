"""The config and the model that ``fastvrf train`` would make, without loading its data."""

import json
from dataclasses import replace
from pathlib import Path

from torch import nn

from fastvrf.data import load_dataset
from fastvrf.methods import DataSpec
from fastvrf.methods.registry import METHODS, option_fields
from fastvrf.runs.assembly import assemble
from fastvrf.runs.config import Config, TrainingConfig
from fastvrf.runs.folder import KeptWeights, Progress, create_run, save_weights
from fastvrf.runs.record import RunRecord
from fastvrf.training.from_flags import new_parts
from fastvrf.training.options import settle_training


def recipe(dataset, preset="default", *, input_shape=None, base_classes=None, **flags):
    """The options of other methods are passed over, so that one call can serve every method."""
    kind = METHODS[flags.get("method", "metavrf")]
    others = option_fields().keys() - kind.Options.names()
    flags = {name: value for name, value in flags.items() if name not in others}
    flags["preset"] = preset
    data, spec, values = new_parts(dataset, None, flags)
    data = replace(data, input_shape=input_shape or data.input_shape, base_classes=base_classes)
    shapes = DataSpec(data.input_shape, (1,), data.has_classes)
    options = kind.Options.settle(spec.given_options, values, shapes, nn.Identity())
    unlimited = load_dataset("sine")  # so that no way or number of queries is lowered
    training = settle_training(TrainingConfig.pick(flags), values, kind(nn.Identity()), unlimited)
    return Config(data, replace(spec, options=vars(options)), training)


def build_model(config, backend=None):
    model = assemble(config, backend)
    model.turns = config.training.turns  # as it is within a training
    return model


def store(folder, config, model):
    create_run(folder, RunRecord(config=config))
    save_weights(folder, KeptWeights(model.state_dict(), Progress("finished", 1, 1.0)))


def as_released(content, number):
    """Today's ``run.json`` with only the fields of a released format, and in its flat form."""
    released = json.loads((Path(__file__).parent / f"format-{number}/sine/run.json").read_text())
    data, model, training = content["config"].values()
    values = data | model | model["options"] | model["given_options"] | training
    released["config"] |= {name: x for name, x in values.items() if name in released["config"]}
    return released
