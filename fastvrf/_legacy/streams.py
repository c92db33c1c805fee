"""``StreamingRidge`` as 0.2.0 stored it: the ridge was no buffer, and the rows had no tallies."""

import hashlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

PARTS = ("shared", "own")
SUMS = ("count", "squares", "moments", "targets")


def upgrade_state_dict(state: dict[str, Any], prefix: str) -> None:
    """Give a state its present entries, in place."""
    if f"{prefix}ridge" in state:
        state[f"{prefix}_ridge"] = state.pop(f"{prefix}ridge")
    has_sums = all(f"{prefix}{part}.{name}" in state for part in PARTS for name in SUMS)
    if has_sums and f"{prefix}_tallies" not in state:
        state[f"{prefix}_tallies"] = _tallies(state, prefix)


def upgraded_pickle(attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled model, with its present buffers."""
    if "_ridge" in attributes:
        ridge = torch.tensor(attributes.pop("_ridge"), dtype=torch.float64, device="cpu")
        parts = attributes["_modules"]
        sums = {key: x for part in PARTS for key, x in parts[part].named_buffers(part)}
        attributes["_buffers"].update(_tallies=_tallies(sums, ""), _ridge=ridge)
    return attributes


def _tallies(state: Mapping[str, Tensor], prefix: str) -> Tensor:
    """Rows are named by a digest of their sums, so that all who load them name them alike."""
    rows = []
    for part in PARTS:
        count, squares, moments, targets = (state[f"{prefix}{part}.{name}"] for name in SUMS)
        if not count.is_meta and count:
            numbers = [count, squares, moments.diagonal(), targets[targets != 0]]
            data = torch.cat([x.flatten().cpu().double() for x in numbers]).numpy().tobytes()
            name = int.from_bytes(hashlib.blake2b(data, digest_size=6).digest())
            rows.append([name, int(count) if part == "shared" else 0, int(count)])
    return torch.tensor(rows, dtype=torch.int64, device="cpu").view(-1, 3)
