"""The flags of ``fastvrf train`` that are fields of a record of options."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import Field, fields
from typing import Annotated, Any

from typer import Option

from fastvrf.methods.recipes import recipe
from fastvrf.methods.registry import METHODS, option_fields, readers_of
from fastvrf.methods.spec import ModelSpec
from fastvrf.nn.backbones import BACKBONES
from fastvrf.runs.config import DataConfig, TrainingConfig

SPELLINGS = {
    "minutes": ("--minutes",),  # or Typer 0.27 would spell it as its placeholder
    "batch_size": ("--tasks", "--batch-size"),
}
PLACEHOLDERS = {
    "backbone_size": "PIXELS",
    "bases": "D|exact",
    "image_size": "PIXELS",
    "minutes": "MINUTES",
}
# Listed in the help, but not the fields' choices, since a user's own part may serve too.
OUR_PARTS = {"method": list(METHODS), "backbone": list(BACKBONES)}


def with_record_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer a flag for each option, in place of ``**options``. Each is None unless typed."""
    own = list(inspect.signature(command).parameters.values())[:-1]
    every = [*own, *_flags()]
    command.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in every}
    return command


def _flags() -> Iterator[inspect.Parameter]:
    """Yield a flag for each option of the model, the data, the training and our methods."""
    for panel, record in (("Model", ModelSpec), ("Data", DataConfig), ("Training", TrainingConfig)):
        for entry in fields(record):
            if "help" in entry.metadata:
                yield _flag(entry, panel, ModelSpec.method)
    for name, entry in option_fields().items():
        readers = readers_of(name)
        yield _flag(entry, f"For {', '.join(readers)}", readers[0])


def _flag(entry: Field[Any], panel: str, method: str) -> inspect.Parameter:
    """Make a field's flag, whose help shows the default that this method has."""
    text = entry.metadata["help"]
    if choices := entry.metadata["choices"] or OUR_PARTS.get(entry.name):
        text += f" One of {', '.join(choices)}."
    flag = Option(
        *SPELLINGS.get(entry.name, ()),
        help=text,
        metavar=PLACEHOLDERS.get(entry.name),
        show_default=_describe_default(entry, method),
        rich_help_panel=panel,
    )
    kind: Any = str if entry.metadata["parse"] else entry.type
    annotation = Annotated[kind | None, flag]
    return inspect.Parameter(
        entry.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _describe_default(entry: Field[Any], method: str) -> str | bool:
    """Word a field's default on its example data set, or return False if it has none."""
    if entry.name in ("method", "seed"):  # which no recipe sets
        return str(entry.default)
    dataset = entry.metadata["example"]
    value = recipe(dataset, method).get(entry.name, entry.default)
    if value is None:
        return False
    if isinstance(value, bool):
        value = "on" if value else "off"
    where = dataset if method == ModelSpec.method else f"{method} on {dataset}"
    return f"{value} for {where}"
