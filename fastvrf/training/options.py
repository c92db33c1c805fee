"""Settles a training's options: what the user gave, over what that implies, over the recipe."""

from fastvrf.data.classes import ClassTasks, RegressionTasks
from fastvrf.data.episodes import Tasks
from fastvrf.errors import InputError, named
from fastvrf.methods.method import Method
from fastvrf.methods.options import Values
from fastvrf.methods.registry import name_of_method
from fastvrf.methods.turns import most_turns
from fastvrf.nn.pretrained import Pretrained
from fastvrf.runs.config import TrainingConfig

PRETRAINED_RATE = 0.005  # of the recipes' peak of 0.004, this is the usual 2e-5 of fine-tuning


def settle_training(given: Values, recipe: Values, model: Method, tasks: Tasks) -> TrainingConfig:
    """Return the training of this model on these tasks, with the recipe's values where unset."""
    if given.get("turns", 1) > 1 and not model.takes_turns:
        raise InputError(
            f"{named('turns')} is of no use to {name_of_method(type(model))}, whose loss has no "
            "support and queries"
        )
    values = TrainingConfig.pick(recipe) | _for_pretrained(model) | given
    values |= _within(tasks, values) | given
    turns = min(values.get("turns", 1), most_turns(values["shot"], values["queries"]))
    values["turns"] = turns if model.takes_turns else 1
    if "minutes" in given:
        values["steps"] = None
    config = TrainingConfig(**values | given)
    if config.standardize and not isinstance(tasks, RegressionTasks):
        raise InputError(f"{named('standardize')} is for regression tasks of your own")
    return config


def _for_pretrained(model: Method) -> Values:
    """Return what replaces the recipe's values if the backbone holds a pretrained model."""
    networks = [layer for layer in model.backbone.modules() if isinstance(layer, Pretrained)]
    if not networks:
        return {}
    if any(weight.requires_grad for network in networks for weight in network.parameters()):
        return {"optimizer": "adamw", "backbone_rate": PRETRAINED_RATE}
    return {"optimizer": "adamw", "augment": False}  # so that each image is embedded once


def _within(tasks: Tasks, values: Values) -> Values:
    """Return the way and the queries, lowered to what the tasks can give."""
    way, queries = values["way"], values["queries"]
    if isinstance(tasks, ClassTasks):
        way = min(way, max(len(tasks.names), 2))
    left = tasks.most_queries(values["shot"])
    if left is not None:
        queries = min(queries, max(left, 1))
    return {"way": way, "queries": queries}
