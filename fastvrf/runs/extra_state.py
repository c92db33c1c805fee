"""A ``state_dict`` as tensors and JSON, for modules whose ``get_extra_state`` gives no tensor."""

import json
from typing import Any

from torch import Tensor

from fastvrf.errors import InputError

HEADER = "extra_state"  # the key of the JSON in a file's header


def packed(state: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Split a state into tensors and a header with all else. Refuses what JSON cannot hold."""
    tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}

    def encode(name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            key = f"{name}.{len(tensors)}"
            tensors[key] = value.detach()
            return {"tensor": key}
        if isinstance(value, dict):
            return {"dict": [encode(name, list(pair)) for pair in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": encode(name, list(value))}
        if isinstance(value, list):
            return [encode(name, part) for part in value]
        if value is None or isinstance(value, str | int | float):
            return value
        raise InputError(
            f"the model's {name} holds a {type(value).__name__}, which a run cannot store; it may "
            "hold tensors, numbers, strings and None, in dicts, lists and tuples"
        )

    extra = {name: encode(name, value) for name, value in state.items() if name not in tensors}
    return tensors, {HEADER: json.dumps(extra)} if extra else {}


def unpacked(tensors: dict[str, Tensor], header: dict[str, str]) -> dict[str, Any]:
    """Return the state that ``packed`` was given."""
    tensors = dict(tensors)

    def decode(value: Any) -> Any:
        match value:
            case {"tensor": key}:
                return tensors.pop(key)
            case {"dict": pairs}:
                return dict(decode(pairs))
            case {"tuple": parts}:
                return tuple(decode(parts))
            case list():
                return [decode(part) for part in value]
        return value

    extra = {name: decode(value) for name, value in json.loads(header.get(HEADER, "{}")).items()}
    return tensors | extra
