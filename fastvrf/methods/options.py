"""Records of options, which check their own fields.

A field that ``option`` makes has its default, its check and its help text in one place, and is a
flag of ``fastvrf train``.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from torch import nn

from fastvrf.errors import InputError, named
from fastvrf.methods.checks import require_choice
from fastvrf.methods.data_spec import DataSpec

Values = dict[str, Any]  # options by name


def option(
    text: str,
    default: Any = MISSING,
    *,
    check: Callable[[str, Any], None] | None = None,
    choices: Collection[str] | None = None,
    parse: Callable[[Any], Any] | None = None,
    example: str = "omniglot",
) -> Any:
    """Declare a field of a record as an option that a user can give.

    Args:
        text: the help text of its flag.
        default: its value where neither the user nor the recipe gives one.
        check: raises for a bad value. It is given the option's name and a value other than None.
        choices: the names that it may be.
        parse: checks and converts a value of several types. Its flag then takes any text.
        example: the data set whose recipe gives the default that the help shows.
    """
    metadata = {
        "help": text,
        "check": check,
        "choices": choices,
        "parse": parse,
        "example": example,
    }
    return field(default=default, metadata=metadata)


def without_none(values: Mapping[str, Any]) -> Values:
    """Return the options that are set: None always means unset."""
    return {name: value for name, value in values.items() if value is not None}


def require_built_with(options: Values, wanted: Values, owner: str, cure: str) -> None:
    """Refuse a built model's options where a preset or a run, their ``owner``, has others."""
    for name, value in options.items():
        if value != wanted.get(name, value):
            raise InputError(
                f"the model was built with {name}={value!r} when it first met data, but {owner} "
                f"has {wanted[name]!r}; {cure}, or give the model {name}"
            )


@dataclass(frozen=True, kw_only=True)
class CheckedRecord:
    """A frozen dataclass that checks the type and the value of each field when it is made."""

    def __post_init__(self) -> None:
        for entry in fields(self):
            object.__setattr__(self, entry.name, checked_value(entry, getattr(self, entry.name)))

    @classmethod
    def names(cls) -> list[str]:
        """Return the names of the fields."""
        return [entry.name for entry in fields(cls)]

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Values:
        """Return those of the values that are for this record's fields."""
        return {name: values[name] for name in cls.names() if name in values}

    @classmethod
    def check(cls, values: Mapping[str, Any]) -> Values:
        """Return those of the values that are for this record's fields, each checked alone."""
        known = [entry for entry in fields(cls) if entry.name in values]
        return {entry.name: checked_value(entry, values[entry.name]) for entry in known}


@dataclass(frozen=True, kw_only=True)
class MethodOptions(CheckedRecord):
    """The base of each method's record of options. Every field needs a default."""

    @classmethod
    def settle(cls, given: Values, recipe: Values, data: DataSpec, backbone: nn.Module) -> Self:
        """Make a model's options. Given values override implied ones, and those the recipe's."""
        options = cls(**cls.pick(recipe | given))
        return replace(options, **cls.pick(options.implied(data, backbone) | given))

    def implied(self, data: DataSpec, backbone: nn.Module) -> Values:
        """Return the values that follow from the other options, the data or the backbone."""
        return {}

    @classmethod
    def refuse_idle(cls, typed: Values) -> None:
        """Refuse a flag of the command that another of its flags leaves without effect."""


def checked_value(entry: Field[Any], value: Any) -> Any:
    """Return the value in the field's own type, or raise."""
    kind: Any = entry.type
    if parse := entry.metadata.get("parse"):
        return parse(value)
    value = _python_number(value, as_float=kind in (float, float | None))
    name = named(entry.name)
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        wanted = getattr(kind, "__name__", kind)
        raise InputError(f"{name} is {value!r}; it must be of type {wanted}")
    if value is None:
        return None
    if choices := entry.metadata.get("choices"):
        require_choice(name, value, choices)
    if check := entry.metadata.get("check"):
        check(name, value)
    return value


def _python_number(value: Any, as_float: bool) -> Any:
    """Convert NumPy's numbers to Python's, and 1 to 1.0 where a float is wanted."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral) and not as_float:
        return int(value)
    return float(value) if isinstance(value, Real) else value
