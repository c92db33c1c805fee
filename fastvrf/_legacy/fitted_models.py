"""The records of fitted models in earlier formats, as today's: 0.1.0 wrote 1, and 0.2.0 wrote 4."""

import math
from typing import Any

import torch
from torch import Tensor

Values = dict[str, Any]
Tensors = dict[str, Tensor]


def upgraded_record(values: Values, tensors: Tensors) -> tuple[Values, Tensors]:
    """A released record in today's format. One of any other format comes back as it is."""
    if values["format"] == 1:
        values, tensors = _from_format_1(values, tensors)
    if values["format"] == 4:
        values, tensors = _from_format_4(values, tensors)
    return values, tensors


def default_parameters(has_classes: bool) -> Values:
    """The parameters in a record of format 4, with the values that their absence meant."""
    names = ["backbone", "bandwidth", "column_kinds", "ridge", "run", "scaling"]
    if has_classes:
        names += ["class_names", "class_weight"]
    return dict.fromkeys(names)


def unknown_origins(y: Tensor) -> Tensor:
    """The origins of points that are all rows of some earlier call."""
    return torch.full((len(y),), -1, device=y.device)


def _from_format_1(values: Values, tensors: Tensors) -> tuple[Values, Tensors]:
    """Fill in format 4's entries. Only the command wrote format 1, so its weights count rows."""
    has_classes = values["classes"] is not None
    if has_classes and not (_are_strings(values["classes"]) and tensors["scale"] > 0):
        raise ValueError("the classes are damaged")  # there is no checksum to tell
    weights = tensors["weights"]
    counts = (weights / weights.min()).round()
    added_tensors = {
        "counts": counts,
        "sums": weights * counts.mean(),
        "origins": unknown_origins(tensors["y"]),
    }
    added_values = {
        "format": 4,
        "parameters": default_parameters(has_classes) | {"backbone": values["encoder"].get("name")},
        "levels": None,  # see images.py
        "learned": None,
        "outputs": None if has_classes else [],
        "score": None,
        "table": None,
        "layout": {},
        "pool": None,
        "tail": None,
    }
    return values | added_values, tensors | added_tensors


def _from_format_4(values: Values, tensors: Tensors) -> tuple[Values, Tensors]:
    """Turn a table's columns into today's. An estimator that was never fitted has none."""
    if not tensors:
        return values | {"format": 5}, tensors
    if values.get("columns") and not values["table"]:
        values = values | {"table": _table_of_numbers(values, tensors)}
    table = values["table"] and _schema(values["table"])
    kept = {name: value for name, value in values.items() if name != "columns"}
    return kept | {"format": 5, "table": table}, tensors


def _schema(table: Values) -> Values:
    """A table of format 4, in which every kind of column had the same fields, as a schema."""
    kinds = [column["kind"] for column in table["every"] if column["kind"] != "ignore"]
    return {
        "every": [_column(column) for column in table["every"]],
        "named": table["named"],
        "standardized": kinds != ["text"] and set(kinds) != {"number"},
        "text_length": math.sqrt(len(kinds) - kinds.count("text") or 1),
    }


def _column(old: Values) -> Values:
    """A column with the fields of its own kind. It knows no range, and has no feature for gaps."""
    column = {"kind": old["kind"], "name": old["name"]}
    quantity = {name: old[name] for name in ("mean", "factor", "missing")}
    quantity |= {"flags_gaps": False, "screened": False}
    if old["kind"] == "number":
        return column | quantity | {"binary": old["binary"]}
    if old["kind"] == "date":
        return column | quantity | {"kind": "date in UTC", "cycles": old["values"]}
    return column | {"values": old["values"]} if old["kind"] == "category" else column


def _table_of_numbers(values: Values, tensors: Tensors) -> Values:
    """The ``table`` of a model that kept only the names of its ``columns``.

    0.1.0 did so for every table, and 0.2.0 for data frames of other libraries than pandas. The
    means, which fill missing cells, are those of the examples, unless a run has encoded them.
    """
    names = values["columns"]
    if not _are_strings(names) or len(names) != values["width"]:
        raise ValueError("the columns' names are damaged")
    points = tensors["points"]
    means: list[Any] = [None] * len(names)
    if values["encoder"]["kind"] != "run":
        means = (tensors["weights"] @ points / len(points)).tolist()
    plain = {"kind": "number", "factor": 1.0, "values": [], "missing": 0, "binary": False}
    every = [{"name": name, "mean": mean, **plain} for name, mean in zip(names, means, strict=True)]
    return {"named": True, "every": every}


def _are_strings(names: Any) -> bool:
    return isinstance(names, list) and all(isinstance(name, str) for name in names)
