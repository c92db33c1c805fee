"""A gram times a matrix where no operator computes that: from exact features, or from tiles."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fastvrf import _torch_compat as compat
from fastvrf.covariances.base import CovarianceLike
from fastvrf.covariances.built_in import is_built_in
from fastvrf.covariances.copies import custom_parts, with_tensors
from fastvrf.covariances.parameters import per_task
from fastvrf.covariances.spectra import Term
from fastvrf.engine.autograd import layout_of
from fastvrf.engine.chunking import chunk_length
from fastvrf.engine.options import Options
from fastvrf.engine.rewrites import CALL, COPY
from fastvrf.engine.selection import REFERENCE, workspace_on
from fastvrf.engine.shapes import Tensors
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.tiles import tile_shape
from fastvrf.ops.products import inner

TILES = 32  # matrices of a tile's size that share the workspace


def multiply(covariance: CovarianceLike, tensors: Tensors, options: Options) -> Tensor:
    """k(x, x2) values, for checked tensors of those names."""
    term = _exact_term(covariance)
    if term is not None and _features_pay(tensors, options):
        return _by_features(term, tensors, options)
    return _by_tiles(covariance, tensors, options)


def _exact_term(covariance: CovarianceLike) -> Term | None:
    """The part as one term φ(x) · φ(x′) with exact features, or None if it is no such thing."""
    if not is_built_in(covariance) or covariance.PARTS:
        return None
    terms = covariance.terms()
    return terms[0] if terms and len(terms) == 1 and terms[0].features else None


def _features_pay(tensors: Tensors, options: Options) -> bool:
    """Whether ``_by_features`` can run, and may take fewer multiply-adds than the gram would."""
    x, values = tensors["x"], tensors["values"]
    if x.is_mps or options.backend == REFERENCE:
        return False
    n, width = x.shape[-2:]
    m, outputs = values.shape[-2:]
    by_gram = n * m * (width + outputs)
    by_features = (n + m) * (2 * width * outputs + COPY * (width + outputs))
    saved = layout_of(tensors, ()).sizes["T"] * (by_gram - by_features)
    return not compat.always(saved < int(CALL))


def _by_features(term: Term, tensors: Tensors, options: Options) -> Tensor:
    """φ(x) (φ(x2)ᵀ values), in float64: its two sums may cancel where the gram's would not."""
    x, values = tensors["x"], tensors["values"]
    features = term.features
    assert features is not None
    weights = inner(values.double().mT, features(tensors.get("x2", x).double()).mT, options)
    blocks: Sequence[Tensor] = [x]
    if not compat.is_traced():
        each = 8 * layout_of(tensors, ()).sizes["T"] * (x.shape[-1] + values.shape[-1])
        blocks = x.split(chunk_length(room=workspace_on(x.device) // 8, each=each), -2)
    result = _stacked([inner(features(b.double()), weights, options).to(x.dtype) for b in blocks])
    for scale in term.scales:
        result = result * per_task(scale, 2)
    return result


def _by_tiles(covariance: CovarianceLike, tensors: Tensors, options: Options) -> Tensor:
    """The product from tiles of the covariance's own gram, which autograd differentiates."""
    x, values = tensors["x"], tensors["values"]
    x2 = tensors.get("x2")
    n, m = x.shape[-2], values.shape[-2]
    each = x.shape[-1] + values.shape[-1]
    # A loop would fix a graph's sizes. A gram that is no larger than its operands needs none.
    if compat.is_traced() or n * m <= (n + m) * each:
        return _times_tile(covariance, options, x, x2, values)[0]
    tasks = gram.layout_with(covariance, {"x": x} if x2 is None else {"x": x, "x2": x2}).sizes["T"]
    room = workspace_on(x.device) // TILES // x.itemsize // max(tasks, 1)
    height, width = tile_shape(n, m, each, room, square=x2 is None)
    if n <= height and m <= width:
        return _times_tile(covariance, options, x, x2, values)[0]

    times_tile = _recomputed_tiles(covariance, options)
    rows, own_values = x.split(height, -2), values.split(width, -2)
    columns = rows if x2 is None else x2.split(width, -2)
    mirrors = x2 is None and not custom_parts(covariance)
    totals: dict[int, Tensor] = {}
    for i, j in itertools.product(range(len(rows)), range(len(columns))):
        if mirrors and j > i:
            continue
        other = None if x2 is None and i == j else columns[j]
        mirrored = [own_values[i]] if mirrors and j < i else []
        terms = times_tile(rows[i], other, own_values[j], *mirrored)
        for index, term in zip((i, j), terms, strict=False):
            totals[index] = totals[index] + term if index in totals else term
    return _stacked(list(totals.values()))


def _times_tile(
    covariance: CovarianceLike,
    options: Options,
    x: Tensor,
    x2: Tensor | None,
    values: Tensor,
    mirrored: Tensor | None = None,
) -> list[Tensor]:
    """K values and, if they are given, Kᵀ times the ``mirrored`` values, for K = k(x, x2)."""
    if x2 is None:
        tile = gram.evaluate(covariance, {"x": x}, options)
    else:
        tile = _cross_tile(covariance, x, x2, options)
    products = [inner(tile, values.mT, options).contiguous()]
    return products if mirrored is None else [*products, inner(tile.mT, mirrored.mT, options)]


def _cross_tile(covariance: CovarianceLike, x: Tensor, x2: Tensor, options: Options) -> Tensor:
    """k(x, x2), with each built-in part centered on x2, so that no row depends on another."""
    if not custom_parts(covariance):  # wide points are centered on the first set
        return gram.evaluate(covariance, {"x": x2, "x2": x}, options).mT
    if not is_built_in(covariance):  # nothing says that a user's function is symmetric
        return gram.evaluate(covariance, {"x": x, "x2": x2}, options)
    combined = covariance.from_grams(partial(_cross_tile, x=x, x2=x2, options=options))
    assert combined is not None
    return combined


def _recomputed_tiles(covariance: CovarianceLike, options: Options) -> Callable[..., list[Tensor]]:
    """``_times_tile``, of which autograd keeps only the arguments, wherever torch allows that."""
    if not torch.is_grad_enabled() or compat.transforms_are_active() or compat.in_forward_mode():
        return partial(_times_tile, covariance, options)
    # A module may hold other tensors by the backward pass, as after ``functional_call``.
    times_tile = partial(_times_tile, with_tensors(covariance, lambda tensor: tensor), options)
    return partial(checkpoint, times_tile, use_reentrant=False, preserve_rng_state=False)


def _stacked(blocks: list[Tensor]) -> Tensor:
    """The blocks of a result's rows as one tensor."""
    return blocks[0].contiguous() if len(blocks) == 1 else torch.cat(blocks, -2)
