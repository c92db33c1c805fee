"""The orders in which ``rff_krr`` can take z(query) z(x)ᵀ α, and the choice among them.

The fused pass goes through each task's own features and weights. In separate calls, what tasks
share is computed once, and many outputs can go through the cross gram instead.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastvrf.engine import rewrites
from fastvrf.engine.operator import Operator, Rewrite, RunOperator
from fastvrf.engine.rewrites import COPY
from fastvrf.engine.shapes import BASES, Layout, Tensors

MARGIN = 1.25  # by which separate calls must be cheaper, since the fused pass stays in the cache
_fold = rewrites.folding(y="C", query="m")


def cheapest(operator: Operator, tensors: Tensors, layout: Layout) -> Rewrite | None:
    """The rewrite that costs least, or None if the fused pass does."""
    sizes = layout.sizes
    own = layout.own
    n, m = sizes["n"], sizes["m"]
    few_outputs = (n + m + COPY) * sizes["C"] <= n * (m + rewrites.feature_cost(layout))
    if few_outputs and (not own or ("x" in own and "query" in own)):
        return None
    costs = _costs(layout, "mask" in tensors)
    if "raw_weight" in tensors:  # that order drops the points of weight 0, which the gradient needs
        costs.pop(_by_grams, None)
    best = min(costs, key=costs.__getitem__)
    if best is _by_grams:
        return best
    return _fold(operator, tensors, layout) or best


def _costs(layout: Layout, masked: bool) -> dict[Rewrite | None, float]:
    """The cost of the fused pass, under None, and of each other order whose tensors fit."""
    tasks, n, m, d, bases, features, outputs = (layout.sizes[letter] for letter in "TnmdDFC")

    def times(*names: str) -> int:
        """How often separate calls compute what depends on these tensors and the bases."""
        return tasks if any(name in layout.own for name in (*names, *BASES)) else 1

    feature = bases * rewrites.feature_cost(layout)  # all of one point's
    weights = features * outputs
    fit = n * feature + rewrites.system_cost(layout)
    queries = times("query") * m * feature
    fused = tasks * (fit + m * feature + (n + m + COPY) * weights)
    costs: dict[Rewrite | None, float] = {None: fused / MARGIN}
    stored = times("x", "y", "mask", "ridge") * weights
    if rewrites.fits(layout, stored):
        products = (n + 4 * COPY) * stored + tasks * m * weights
        costs[_by_weights] = rewrites.CALL + times("x", "mask", "ridge") * fit + queries + products
    unpadded = times("x", "mask") * n * d if masked else 0
    if n <= features and rewrites.fits(layout, tasks * n * (m + 2 * n + outputs) + unpadded):
        support = times("x", "mask") * (fit + n * feature) + COPY * unpadded
        products = n * m * (times("x", "mask", "query") * features + tasks * (outputs + COPY))
        costs[_by_grams] = 3 * rewrites.CALL + support + queries + products
    return costs


def _by_weights(tensors: Tensors, run: RunOperator) -> Sequence[Tensor]:
    """z(query) (z(x)ᵀ α), as ``rff_fit`` and ``rff_predict``."""
    weights, info = run("rff_fit", _only(tensors, "x", *BASES) | _system(tensors))
    return *run("rff_predict", _only(tensors, "query", *BASES) | {"weights": weights}), info


def _by_grams(tensors: Tensors, run: RunOperator) -> Sequence[Tensor]:
    """(z(query) z(x)ᵀ) α, as two grams, a solve and a product."""
    x = tensors["x"]
    bases = _only(tensors, *BASES)
    if "mask" in tensors:
        x = x.where(tensors["mask"][..., None], 0)
    [gram] = run("rff_gram", {"x": x} | bases)
    alpha, info = run("krr_solve", {"gram": gram} | _system(tensors))
    [cross] = run("rff_gram", {"x": tensors["query"], "x2": x} | bases)
    return *run("gram_linear", {"x": cross, "x2": alpha.mT}), info


def _system(tensors: Tensors) -> Tensors:
    """The tensors of a solve, with y expanded to any tasks that only the ridge or mask has."""
    per_task = []
    if tensors["ridge"].dim():
        per_task.append(tensors["ridge"][..., None, None])
    if "mask" in tensors:
        per_task.append(tensors["mask"][..., None])
    y = torch.broadcast_tensors(tensors["y"], *per_task)[0]
    return {"y": y} | _only(tensors, "ridge", "mask", "sample_weight", "raw_weight")


def _only(tensors: Tensors, *names: str) -> Tensors:
    """Those of the named tensors that are there."""
    return {name: tensor for name, tensor in tensors.items() if name in names}
