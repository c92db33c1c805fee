"""The ``state_dict`` of a method, as 0.1.0 and 0.2.0 saved it: it names none of the options.

Python then had the defaults here, and the command had the recipes. Where the two differ, nothing
tells which of them the weights were trained with.
"""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastvrf.methods.method import Method

# Of the options that change predictions, and that the weights do not restore.
PYTHON_DEFAULTS: dict[str | None, dict[str, Any]] = {
    "metavrf": {
        "bases": "exact",
        "context": "none",
        "see_targets": False,
        "spectra": 1,
        "normalize": True,
    },
    "maml": {"inner_steps": 5, "inner_rate": 0.01},
    "feature-transfer": {"inner_steps": 100, "inner_rate": 0.01},
    "baseline++": {"inner_steps": 100, "inner_rate": 0.01},
}
METAVRF_IN_REGRESSION = {"see_targets": True, "spectra": 5, "normalize": False}
OPTION_ENTRY = re.compile(r"(^|\.)_\w+_is_\w+$")  # today's states of those methods all have one


def doubts(
    model: "Method", state: Mapping[str, Any], prefix: str, metadata: Mapping[str, Any]
) -> list[str]:
    """Return an error if a released state may have had other options than the model's recipe."""
    keys = [key.removeprefix(prefix) for key in state if key.startswith(prefix)]
    is_todays = "options" in metadata or any(map(OPTION_ENTRY.search, keys))
    needed = {name.split(".")[0] for name, _ in model.named_parameters()}
    if is_todays or not needed <= {key.split(".")[0] for key in keys}:
        return []
    then = _other_defaults(model)
    if not then:
        return []
    now = {name: getattr(model.options, name) for name in then}
    return [
        "the state_dict is of an earlier release, and does not name its options. Give the model "
        f"{_as_arguments(then)} if it was trained in Python with the defaults, or else the "
        f"options that it had; this model's recipe has {_as_arguments(now)}"
    ]


def _other_defaults(model: "Method") -> dict[str, Any]:
    """Return Python's released default for each option that the model's recipe set otherwise."""
    if not (model.defaulted_options and model.data_spec):
        return {}
    defaults = PYTHON_DEFAULTS.get(model.method_name, {})
    if model.method_name == "metavrf" and not model.data_spec.has_classes:
        defaults = defaults | METAVRF_IN_REGRESSION
    released = model.Options.settle(model.given_options, defaults, model.data_spec, model.backbone)
    return {
        name: getattr(released, name)
        for name in defaults
        if name in model.defaulted_options
        and getattr(released, name) != getattr(model.options, name)
    }


def _as_arguments(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())
