"""Tasks that only their padding makes longer than the features are many.

Such a task's F × F primal system is singular but for the ridge. It takes the dual route on its
real rows instead, as it does alone. Its α and its factor then have the primal route's shapes.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from fastvrf._cholesky import all_longer_than, real_rows_first
from fastvrf.engine.call import Call

ROWS = ("x", "y", "mask", "sample_weight")
_ZERO_IF_IDLE = ("alpha", "fitted.grad", "predictions.grad")


def by_real_size(call: Call, dual: Callable[[Call], None], primal: Callable[[Call], None]) -> None:
    """Run one pass of tasks with F < n, each by the route that its real rows call for.

    Both routes get every task, and those of the other route are empty. A route that no task takes
    is left out where the mask can be read.
    """
    if "mask" not in call.tensors:
        return primal(call)
    mask = call["mask"]
    features = call.size("F")
    may_read = mask.is_cpu and not call.backend.replays_passes
    if may_read and all_longer_than(mask, features):
        return primal(call)
    short = mask.sum(1) <= features
    order = real_rows_first(mask, features)
    part = _only(call, short, order)
    dual(part)
    _add_results(call, part, short, order)
    if not (may_read and short.all()):
        part = _only(call, ~short, None)
        primal(part)
        _add_results(call, part, ~short, None)


def _only(call: Call, chosen: Tensor, order: Tensor | None) -> Call:
    """A new call on the chosen tasks, with the rows in ``order``. The others solve the identity."""
    tensors = {name: call[name] for name in call.tensors}
    tensors["mask"] = _where(chosen, tensors["mask"], False)
    tensors["ridge"] = _where(chosen, tensors["ridge"], 1)
    tensors |= {name: _where(chosen, tensors[name], 0) for name in _ZERO_IF_IDLE if name in tensors}
    if (factor := tensors.get("factor")) is not None:
        identity = torch.diag_embed(torch.ones_like(factor[0, 0]))
        tensors["factor"] = _where(chosen, factor, identity)
    layout = call.layout._replace(sizes=call.layout.sizes | {"T": call.size("T")})
    if order is not None:
        gathered = [name for name in ROWS if name in tensors]
        for name in gathered:
            tensors[name] = tensors[name].gather(1, _index(order, tensors[name]))
        layout = layout._replace(
            sizes=layout.sizes | {"n": order.shape[1]},
            own=tuple(dict.fromkeys([*layout.own, *gathered])),
            shared=tuple(name for name in layout.shared if name not in gathered),
        )
    return replace(call, layout=layout, tensors=tensors, results={}, window={})


def _add_results(call: Call, part: Call, chosen: Tensor, order: Tensor | None) -> None:
    """Add the results of a call from ``_only``. Those of the tasks left out are 0."""
    for name, result in part.results.items():
        if name == "factor":
            result = _where(chosen, result, 0)
        elif name in ROWS and order is not None:
            whole = result.new_zeros(call[name].shape)
            result = whole.scatter_(1, _index(order, result), result)
        call.add(name, result)


def _where(chosen: Tensor, values: Tensor, otherwise: Tensor | float) -> Tensor:
    """The values of the chosen tasks, and ``otherwise`` for the rest."""
    return torch.where(chosen.view(-1, *[1] * (values.dim() - 1)), values, otherwise)


def _index(order: Tensor, rows: Tensor) -> Tensor:
    """``order`` as an index for ``gather`` and ``scatter_`` on a tensor like ``rows``."""
    return order if rows.dim() == 2 else order[..., None].expand(-1, -1, rows.shape[2])
