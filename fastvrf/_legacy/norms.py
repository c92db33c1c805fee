"""0.1.0 and 0.2.0 trained MAML without what a subclass of batch norm adds to normalizing."""

from collections.abc import Mapping
from typing import Any

from torch import nn


def drop_untrained_subclasses(backbone: nn.Module, state: Mapping[str, Any], prefix: str) -> None:
    """Take the subclasses out of MAML's backbone if ``state`` is a whole one that had none.

    A state that counts batches is a plain network's, in which the subclasses did run.
    """
    keys = [key for key in state if key.startswith(f"{prefix}.")]
    if any(".subclass." in key or key.endswith(".num_batches_tracked") for key in keys):
        return
    needed = [name for name, _ in backbone.named_parameters(prefix) if ".subclass." not in name]
    if not all(name in state for name in needed):
        return
    for part in list(backbone.modules()):
        if hasattr(part, "drop_statistics") and hasattr(part, "subclass"):
            part.register_module("subclass", None)
