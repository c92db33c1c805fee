"""``StreamingRidge`` as 0.2.0 stored it: with no buffer for the ridge, tallies or sketches."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from fastvrf.nn.row_sketches import MAX_HASH, sketch_size

PARTS = ("shared", "own")
SUMS = ("count", "squares", "moments", "targets")


def upgrade_state_dict(state: dict[str, Any], prefix: str) -> None:
    """Rename a stored model's ridge and add the tallies and sketches of its rows, in place."""
    if f"{prefix}ridge" in state:
        state[f"{prefix}_ridge"] = state.pop(f"{prefix}ridge")
    has_sums = all(f"{prefix}{part}.{name}" in state for part in PARTS for name in SUMS)
    if has_sums and f"{prefix}_tallies" not in state:
        state[f"{prefix}_tallies"] = _tallies_from_sums(state, prefix)
    if has_sums:
        for part in PARTS:
            add_sketches(state, f"{prefix}{part}.")


@torch.inference_mode(False)  # they become a buffer
def add_sketches(state: dict[str, Any], prefix: str) -> None:
    """Give sums that have no sketches those of distinct rows, with evenly spread hashes."""
    if f"{prefix}sketches" in state:
        return
    count = state[f"{prefix}count"]
    size = sketch_size(len(state[f"{prefix}moments"]))
    sketches = count.new_zeros(2, size, 2, dtype=torch.int64)
    if not count.is_meta and count:
        step = MAX_HASH // (int(count) + 1)
        places = torch.arange(1, min(int(count), size) + 1, device=count.device)
        sketches[:, : len(places), 0] = MAX_HASH - step * places + _rows_id(state, prefix) % step
        sketches[:, : len(places), 1] = 1
    state[f"{prefix}sketches"] = sketches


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
        count = state[f"{prefix}{part}.count"]
        if count.is_meta or not count:
            continue
        shared_count = int(count) if part == "shared" else 0
        rows.append([_rows_id(state, f"{prefix}{part}."), shared_count, int(count)])
    return torch.tensor(rows, dtype=torch.int64, device="cpu").view(-1, 3)


def _rows_id(state: Mapping[str, Tensor], prefix: str) -> int:
    """Hash one part's sums to 48 bits."""
    count, squares, moments, targets = (state[prefix + name] for name in SUMS)
    numbers = [count, squares, moments.diagonal(), targets[targets != 0]]
    data = torch.cat([x.flatten().cpu().double() for x in numbers]).numpy().tobytes()
    return int.from_bytes(hashlib.blake2b(data, digest_size=6).digest())
