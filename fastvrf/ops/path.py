"""Ridge solves for many ridges on one gram."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fastvrf._cholesky import mirrored, raise_if_failed
from fastvrf._torch_compat import is_traced, mapped_levels, only_vmap_is_active
from fastvrf._zero_weights import inverse_change, zero_rows
from fastvrf.engine import arguments
from fastvrf.engine.autograd import is_plain_eager, layout_of
from fastvrf.engine.chunking import chunk_length
from fastvrf.engine.mapping import OutsideVmap
from fastvrf.engine.options import Options
from fastvrf.engine.selection import REFERENCE, select, workspace_on
from fastvrf.engine.shapes import Tensors, in_dtype
from fastvrf.ops.cholesky import factored
from fastvrf.ops.inverse import inverse_diagonal
from fastvrf.ops.products import inner
from fastvrf.reference import KrrPath

# From these sizes on, one eigendecomposition costs a CPU less than a factor for each ridge.
MANY_RIDGES = 9
MANY_POINTS = 129
WIDENED = 1024  # up to this size a factor has digits that float32 eigenvectors lack
NEARLY_DIAGONAL = 1.1  # the most that such a gram's norm is of its diagonal's
ROUNDING = 0.03  # the most that the eigenvalues' rounding may be of a system's least


def krr_path(
    gram: Tensor,
    y: Tensor,
    ridges: Tensor | Sequence[float],
    *,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
    backend: str | None = None,
    precision: str = "full",
) -> KrrPath:
    """Kernel ridge regression at each of many ridges, with exact leave-one-out predictions.

    Args:
        gram: ``[..., n, n]``. Only its lower triangle is read, and its gradient is symmetric.
        y: targets, ``[..., n, C]``.
        ridges: R numbers ≥ 0, or a tensor ``[R]``.
        mask: ``[..., n]``, true for real points. Padding may hold anything; its results are 0.
        sample_weight: ``[..., n]``, ≥ 0. It divides a point's ridge; 0 masks the point. A point is
            left out whole, whatever its weight.
        jitter: if positive, retry a system that fails, adding this multiple of its mean diagonal.
        check: raise ``torch.linalg.LinAlgError`` if a system fails. Otherwise its results are NaN.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"`` or ``"fast"``, which differ only for random features.

    Returns:
        A named tuple of ``alpha``, (gram + ridge I)⁻¹ y, and ``leave_one_out``, what the other
        points predict at each point. Both are ``[R, ..., n, C]``.

    Example:
        >>> x, y, ridges = torch.randn(40, 8), torch.randn(40, 3), torch.logspace(-3, 2, 16)
        >>> path = krr_path(x @ x.T, y, ridges)
        >>> best = (path.leave_one_out - y).square().mean((1, 2)).argmin()
        >>> path.alpha[best].shape
        torch.Size([40, 3])
    """
    options = arguments.options(backend=backend, precision=precision, jitter=jitter, check=check)
    tensors = {"gram": gram, "y": y, "ridges": arguments.ridges(gram, ridges)}
    tensors |= arguments.mask_and_weights(gram, mask, sample_weight)
    layout = layout_of(tensors, ())
    select(backend, layout.device)  # for its checks
    tensors = in_dtype(tensors, layout.dtype)
    raw = {} if sample_weight is None else arguments.raw_weight(tensors)
    rows = arguments.absent_rows_masked(tensors, check) | raw
    gram, y, ridges = rows.pop("gram"), rows.pop("y"), rows.pop("ridges")

    def real_rows(values: Tensor) -> Tensor:
        return values.where(rows["mask"][..., None], 0) if "mask" in rows else values

    alpha, inverse = solve_path(gram, y if raw else real_rows(y), ridges, rows, options)
    left_out = real_rows(y - alpha / inverse[..., None])
    return KrrPath(alpha.contiguous(), left_out.contiguous())


def solve_path(
    gram: Tensor, y: Tensor, ridges: Tensor, rows: Tensors, options: Options
) -> tuple[Tensor, Tensor]:
    """A⁻¹ y and the diagonal of A⁻¹ at each ridge. ``rows`` holds any mask and weights."""
    if only_vmap_is_active() and not mapped_levels(ridges):
        return _outside_vmap(gram, y, ridges, rows, options)
    ridges = ridges[(..., *[None] * (max(gram.dim(), y.dim()) - 2))]
    if _eigenvectors_pay(gram, y, ridges, rows, options):
        alpha, inverse, sound = _by_eigenvectors(gram, y, ridges, rows, options)
        info = alpha.new_zeros(inverse.shape[:-1], dtype=torch.int32)
        if not sound.all():
            others = _by_factors(gram, y, ridges[~sound], rows, options)
            alpha[~sound], inverse[~sound], info[~sound] = others
    else:
        alpha, inverse, info = _by_factors(gram, y, ridges, rows, options)
    if options.check:
        raise_if_failed(info)
    return alpha, inverse


def _outside_vmap(
    gram: Tensor, y: Tensor, ridges: Tensor, rows: Tensors, options: Options
) -> tuple[Tensor, Tensor]:
    """``solve_path`` with the innermost ``vmap`` as tasks, so that it chooses its way by them."""
    with OutsideVmap(max(gram.dim(), y.dim()) - 2) as outside:
        rows = outside.lower_named({"gram": gram, "y": y} | rows)
        gram, y = rows.pop("gram"), rows.pop("y")
        alpha, inverse = solve_path(gram, y, ridges, rows, outside.options_for(options))
        inverse = inverse.expand(alpha.shape[:-1])
        return outside.lift(alpha, axis=1), outside.lift(inverse, axis=1)


def _by_factors(
    gram: Tensor, y: Tensor, ridges: Tensor, rows: Tensors, options: Options
) -> tuple[Tensor, ...]:
    """``solve_path`` and ``info``, by a factor for each ridge, as many at a time as fit."""
    rows = dict(rows)
    raw = rows.pop("raw_weight", None)
    zero = zero_rows(None, raw, y)

    def solve(some: Tensor) -> tuple[Tensor, ...]:
        system = factored(gram, y, {"ridge": some} | rows, options._replace(check=False))
        alpha = system.alpha
        inverse = inverse_diagonal(system.factor, options)
        if raw is not None and zero is not None:
            ridge = some + system.jitter
            change = inverse_change(gram, y, system.factor, ridge, rows["mask"], zero, raw)
            alpha = alpha + change.alpha
            inverse = inverse + change.inverse.diagonal(0, -2, -1)
        return alpha, inverse, system.info

    if is_traced():
        return solve(ridges)
    tasks = math.prod(torch.broadcast_shapes(gram.shape[:-2], y.shape[:-2]))
    each = 4 * tasks * gram.shape[-1] ** 2 * gram.itemsize
    length = chunk_length(room=workspace_on(gram.device), each=each)
    parts = [solve(some) for some in ridges.split(length)]
    return tuple(torch.cat(results) for results in zip(*parts, strict=True))


def _eigenvectors_pay(
    gram: Tensor, y: Tensor, ridges: Tensor, rows: Tensors, options: Options
) -> bool:
    """Whether one eigendecomposition is the better way.

    It has no stable derivative, and on a GPU it would be a wait.
    """
    if not is_plain_eager([gram, y, ridges, *rows.values()]) or options.backend == REFERENCE:
        return False
    large = len(ridges) >= MANY_RIDGES and gram.shape[-1] >= MANY_POINTS
    if not (large and gram.is_cpu and gram.numel() > 0):
        return False
    least, most = rows.get("sample_weight", gram.new_ones(1)).aminmax(dim=-1)
    return bool((least > most * torch.finfo(gram.dtype).eps ** 0.5).all())  # or light rows drown


def _by_eigenvectors(
    gram: Tensor, y: Tensor, ridges: Tensor, rows: Tensors, options: Options
) -> tuple[Tensor, ...]:
    """``solve_path`` by √W gram √W = V diag(s) Vᵀ, and at which ridges ``[R]`` that is accurate."""
    roots = rows.get("sample_weight", gram.new_ones(gram.shape[-1])).sqrt()[..., None, :]
    gram = mirrored(gram.flatten(0, -3) if gram.dim() > 2 else gram[None]).view(gram.shape)
    if (mask := rows.get("mask")) is not None:
        gram = gram.where(mask[..., None] & mask[..., None, :], 0)
        gram = gram * roots * roots.mT
    finite = gram.isfinite().all()
    wide = gram.double() if gram.shape[-1] <= WIDENED or _nearly_diagonal(gram) else gram
    values, vectors = torch.linalg.eigh(wide if finite else wide.new_zeros(wide.shape))
    values, vectors = values.to(gram.dtype), vectors.to(gram.dtype)
    spectra = values + ridges[..., None]
    right = y.mT * roots  # outputs are rows from here on

    def divided(sides: Tensor) -> Tensor:
        return inner(inner(sides, vectors.mT, options) / spectra[..., None, :], vectors, options)

    alpha = divided(right)  # and one refinement, without which it has fewer digits than a solve
    alpha += divided(right - inner(alpha, gram, options) - ridges[..., None, None] * alpha)
    alpha = alpha if mask is None else alpha.where(mask[..., None, :], 0)
    shares = vectors.square_().div_(vectors.sum(-1, keepdim=True))  # each row's, 1 but for rounding
    reciprocals = spectra.reciprocal()[..., None, :]
    least = reciprocals.amin(-1, keepdim=True)  # all rows have it whole, so no sum need round it
    inverse = (inner(reciprocals - least, shares, options) + least) * roots.square()
    rounding = torch.finfo(gram.dtype).eps * values.abs().amax(-1, keepdim=True)
    sound = (ROUNDING * spectra > rounding).flatten(1).all(1) & ridges.flatten().isfinite() & finite
    return (alpha * roots).mT, inverse[..., 0, :], sound


def _nearly_diagonal(gram: Tensor) -> bool:
    """Whether any task's gram is nearly diagonal, so that its leave-one-out needs more digits."""
    diagonal = torch.linalg.vector_norm(gram.diagonal(dim1=-2, dim2=-1), dim=-1)
    return bool((torch.linalg.matrix_norm(gram) < NEARLY_DIAGONAL * diagonal).any())
