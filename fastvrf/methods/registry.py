"""The methods by name, and which options each takes."""

import inspect
from dataclasses import Field, fields
from typing import Any

from fastvrf.errors import InputError, named
from fastvrf.methods import own_parts
from fastvrf.methods.baseline_plus_plus import BaselinePlusPlus
from fastvrf.methods.checks import require_choice
from fastvrf.methods.dkt import DKT
from fastvrf.methods.feature_transfer import FeatureTransfer, FineTunedNetwork
from fastvrf.methods.maml import MAML
from fastvrf.methods.matchingnet import MatchingNet
from fastvrf.methods.metavrf import MetaVRF
from fastvrf.methods.method import Method
from fastvrf.methods.options import Values
from fastvrf.methods.protonet import ProtoNet
from fastvrf.methods.r2d2 import R2D2
from fastvrf.methods.relationnet import RelationNet

CLASSES: tuple[type[Method], ...] = (
    MetaVRF,
    DKT,
    ProtoNet,
    R2D2,
    MAML,
    MatchingNet,
    RelationNet,
    FeatureTransfer,
    BaselinePlusPlus,
)
METHODS = {str(kind.method_name): kind for kind in CLASSES}


def method_class(name: str) -> type[Method]:
    """Return the method of this name, which is one of ours or a user's ``module:Name``."""
    if not own_parts.is_own(name):
        require_choice(named("method"), name, METHODS)
        return METHODS[name]
    kind = own_parts.find("method", name)
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(f"{named('method')} {name} is not a subclass of fastvrf.methods.Method")
    if inspect.isabstract(kind):
        raise InputError(f"{named('method')} {name} lacks {min(kind.__abstractmethods__)}")
    return kind


def name_of_method(kind: type[Method]) -> str:
    """Return the name that ``method_class`` would take for this class."""
    is_ours = kind in CLASSES or kind is FineTunedNetwork
    return str(kind.method_name) if is_ours else own_parts.name_of(kind)


def option_fields() -> dict[str, Field[Any]]:
    """Return every option of our methods. Of one that several have, it is the first's field."""
    found: dict[str, Field[Any]] = {}
    for kind in CLASSES:
        for entry in fields(kind.Options):
            found.setdefault(entry.name, entry)
    return found


def readers_of(option: str) -> list[str]:
    """Return the names of our methods that have this option."""
    return [name for name, kind in METHODS.items() if option in kind.Options.names()]


def options_taken(kind: type[Method]) -> list[str]:
    """Return the options that the class's constructor takes, by name or through ``**options``."""
    parameters = inspect.signature(kind).parameters
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    passed_on = kind.Options.names() if takes_any else []
    return [name for name in option_fields() if name in parameters or name in passed_on]


def options_needing_values(kind: type[Method]) -> list[str]:
    """Return the options that a constructor names, and would not leave to the recipe.

    These are a subclass's, whose parameter has a default other than None, or no default.
    """
    parameters = inspect.signature(kind).parameters
    listed = [name for name in kind.Options.names() if name in parameters]
    return [name for name in listed if parameters[name].default is not None]


def require_heeded(kind: type[Method], typed: Values) -> None:
    """Refuse a flag that only other methods read, or that another flag leaves without effect."""
    taken = options_taken(kind)
    for name in option_fields():
        if name in typed and name not in taken:
            readers = " or ".join(readers_of(name))
            raise InputError(
                f"{named(name)} is for {named('method')} {readers}, not {name_of_method(kind)}"
            )
    kind.Options.refuse_idle(typed)
