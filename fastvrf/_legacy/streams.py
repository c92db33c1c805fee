"""``StreamingRidge`` as 0.2.0 stored it: the ridge was no buffer, and the rows had no tallies."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

PARTS = ("shared", "own")
SUMS = ("count", "squares", "moments", "targets")


def upgrade_state_dict(state: dict[str, Any], prefix: str) -> None:
    """Rename a stored model's ridge and add the tallies of its rows, in place."""
    if f"{prefix}ridge" in state:
        state[f"{prefix}_ridge"] = state.pop(f"{prefix}ridge")
    has_sums = all(f"{prefix}{part}.{name}" in state for part in PARTS for name in SUMS)
    if has_sums and f"{prefix}_tallies" not in state:
        state[f"{prefix}_tallies"] = _tallies_from_sums(state, prefix)


def upgraded_pickle(attributes: dict[str, Any], after_load: Callable[..., None]) -> dict[str, Any]:
    """Return a pickled model's attributes, with the buffers and the hook that 0.2.0's lacked.

    Args:
        attributes: as they were pickled.
        after_load: the hook that a model runs after ``load_state_dict``.
    """
    if "_ridge" not in attributes:  # it is a buffer already
        return attributes
    ridge = torch.tensor(attributes.pop("_ridge"), dtype=torch.float64, device="cpu")
    modules = attributes["_modules"]
    sums = {key: x for part in PARTS for key, x in modules[part].named_buffers(part)}
    attributes["_buffers"].update(_tallies=_tallies_from_sums(sums, ""), _ridge=ridge)
    hooks = attributes["_load_state_dict_post_hooks"]
    hooks[RemovableHandle(hooks).id] = after_load
    return attributes


def _tallies_from_sums(state: Mapping[str, Tensor], prefix: str) -> Tensor:
    """Make the table of tallies, with a hash of each part's sums for the id of its rows.

    All who load these rows then give them the same id.
    """
    rows = []
    for part in PARTS:
        count, squares, moments, targets = (state[f"{prefix}{part}.{name}"] for name in SUMS)
        if count.is_meta or not count:
            continue
        numbers = [count, squares, moments.diagonal(), targets[targets != 0]]
        data = torch.cat([x.flatten().cpu().double() for x in numbers]).numpy().tobytes()
        rows_id = int.from_bytes(hashlib.blake2b(data, digest_size=6).digest())
        shared_count = int(count) if part == "shared" else 0
        rows.append([rows_id, shared_count, int(count)])
    return torch.tensor(rows, dtype=torch.int64, device="cpu").view(-1, 3)
