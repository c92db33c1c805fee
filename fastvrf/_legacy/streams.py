"""``StreamingRidge`` as 0.2.0 stored it: the ridge was no buffer, and the rows had no origin."""

from typing import Any

import torch


def upgrade_state_dict(state: dict[str, Any], prefix: str) -> None:
    """Give a state its present entries, in place."""
    if f"{prefix}ridge" in state:
        state[f"{prefix}_ridge"] = state.pop(f"{prefix}ridge")
    if f"{prefix}own.count" in state:
        state.setdefault(f"{prefix}_origin", _no_origin())


def upgraded_pickle(attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled model, with its present buffers."""
    if "_ridge" in attributes:
        ridge = torch.tensor(attributes.pop("_ridge"), dtype=torch.float64, device="cpu")
        attributes["_buffers"].update(_ridge=ridge, _origin=_no_origin())
    return attributes


def _no_origin() -> torch.Tensor:
    return torch.tensor(0, device="cpu")
