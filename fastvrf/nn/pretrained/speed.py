"""The two ways to make a pretrained model faster: smaller images, and a dtype of 16 bits.

Each is an entry of the model's description, which has none for a model that runs as published.
"""

import inspect
from typing import Any

import torch

from fastvrf.nn.arguments import require_one_of

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def dtype_entries(dtype: torch.dtype | str) -> dict[str, Any]:
    """Return the entries of a description for a model that computes in this dtype."""
    name = str(dtype).removeprefix("torch.")
    require_one_of("dtype", name, DTYPES)
    return {} if name == "float32" else {"dtype": name}


def size_entries(model: Any, description: dict[str, Any], side: int | None) -> dict[str, Any]:
    """Return the entries of a description for a model that takes square images of this side."""
    if side is None or description["input_size"] == [side, side]:
        return {}
    side = int(side)
    patch = getattr(model.config, "patch_size", None)
    if isinstance(patch, int) and side % patch:  # the model would drop the images' margins
        raise ValueError(
            f"the image size must be a multiple of its patches' {patch} pixels, such as "
            f"{side - side % patch + patch}"
        )
    entries: dict[str, Any] = {"image_size": side, "input_size": [side, side]}
    if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
        entries["interpolates"] = True
    return entries
