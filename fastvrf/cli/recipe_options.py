"""The options of ``fastvrf train`` that make up a recipe, from the fields of ``Config``."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Annotated, Any

from typer import Option

from fastvrf.training.config import CHOICES, Config


def with_recipe_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer one option for each field, in place of ``**options``. None is for the preset's."""
    own = list(inspect.signature(command).parameters.values())[:-1]
    every = own + [_parameter(field) for field in fields(Config) if field.metadata]
    command.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in every}
    return command


def _parameter(field: Field[Any]) -> inspect.Parameter:
    kind: Any = str if field.name == "bases" else field.type
    choices = f" One of {', '.join(CHOICES[field.name])}." if field.name in CHOICES else ""
    option = Option(help=field.metadata["help"] + choices, rich_help_panel=field.metadata["panel"])
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
