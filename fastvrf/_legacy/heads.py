"""``MetaVRFHead`` and the ridge heads, as 0.1.0 and 0.2.0 stored them.

0.1.0 bounded neither the cell's state nor the prior's variance, and its weights must go on so. A
head that loads them gives those two layers the classes here, until it loads bounded ones again.
"""

from typing import Any

import torch
from torch import Tensor, nn

from fastvrf.nn.metavrf.context import ContextCell
from fastvrf.nn.metavrf.posterior import Prior
from fastvrf.nn.settings import holds_all_weights

BOUND = "_bound"  # the buffer that only the bounded layers have
LOG_VARIANCE_CLAMP = 10.0
ABSENT_FIELDS = {"prototypes": False, "hadamard": False, "spectra": 1, "weigh_ridges": False}


class UnboundedCell(ContextCell):
    def _bounded(self, state: Tensor) -> Tensor:
        return state


class ClampedPrior(Prior):
    def _bounded(self, log_variance: Tensor) -> Tensor:
        return log_variance.clamp(-LOG_VARIANCE_CLAMP, LOG_VARIANCE_CLAMP)


UNBOUNDED: dict[type[nn.Module], type[nn.Module]] = {
    ContextCell: UnboundedCell,
    Prior: ClampedPrior,
}
BOUNDED = {old: new for new, old in UNBOUNDED.items()}


def follow_bounds(head: nn.Module, state: dict[str, Any], prefix: str) -> None:
    """Make the head's layers bounded or not, as the weights that it is about to load were."""
    is_whole = holds_all_weights(head, state, prefix)
    for path, layer in head.named_modules():
        stored = state.get(f"{prefix}{path}.{BOUND}")
        if stored is not None and type(layer) in BOUNDED:
            _give_bound(layer, 0.0)  # which the stored one replaces
        elif stored is None and is_whole and type(layer) in UNBOUNDED:
            delattr(layer, BOUND)
            layer.__class__ = UNBOUNDED[type(layer)]


def omits_samples(metadata: dict[str, Any]) -> bool:
    """Return whether a ``state_dict`` may hold several samples of draws without saying so."""
    return metadata.get("version", 1) < 2


def upgrade_pickled_ridge(attributes: dict[str, Any]) -> None:
    """Give a pickled ridge head the floor that all had in 0.1.0."""
    attributes.setdefault("ridge_floor", 1e-4)


def upgrade_pickled_head(attributes: dict[str, Any]) -> None:
    """Give a pickled ``MetaVRFHead`` today's attributes, in place."""
    if "normalise" not in attributes:
        return
    attributes["normalize"] = attributes.pop("normalise")
    for name, absent in ABSENT_FIELDS.items():
        attributes.setdefault(name, absent)
    children = filter(None, attributes["_modules"].values())
    for layer in [layer for child in children for layer in child.modules()]:
        if type(layer) in UNBOUNDED:
            bound = vars(layer).pop("bound", 0.0)
            layer.__class__ = UNBOUNDED[type(layer)]
            if bound:
                _give_bound(layer, bound)


@torch.inference_mode(False)  # the buffer must outlive it, to be trained with
def _give_bound(layer: nn.Module, bound: float) -> None:
    """Change the layer to its bounded subclass in place, with the bound as a buffer."""
    layer.__class__ = BOUNDED[type(layer)]
    layer.register_buffer(BOUND, next(layer.parameters()).new_full((), bound))
