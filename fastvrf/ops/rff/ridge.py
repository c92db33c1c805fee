"""Ridge regression on random Fourier features, by the dual route or the primal.

Both find weights W, which ``rff_fit`` returns and ``rff_krr`` multiplies by z(query).
``docs/architecture.md`` derives the gradients.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from fastvrf import reference
from fastvrf._bases import Bases
from fastvrf._cholesky import needs_float64
from fastvrf.engine import arguments
from fastvrf.engine.autograd import apply
from fastvrf.engine.call import Call
from fastvrf.engine.interface import Features, Solution
from fastvrf.engine.operator import Operator, Rewriter
from fastvrf.engine.rewrites import folding
from fastvrf.ops.rff import orders
from fastvrf.ops.rff.least_squares import solve_by_qr
from fastvrf.ops.rff.padding import by_real_size
from fastvrf.ops.solve import add_noise_grad, add_solution, add_zero_weight_grad, solve, wants_noise


def rff_fit(
    x: Tensor,
    y: Tensor,
    omega: Bases,
    bias: Tensor | None,
    ridge: Tensor | float,
    *,
    activation: str = "cos",
    scale: float | None = None,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
    backend: str | None = None,
    precision: str = "full",
) -> Tensor:
    """The weights of ridge regression on z(x) = scale · cos(x ωᵀ + bias), for ``rff_predict``.

    W = z(x)ᵀ (z(x) z(x)ᵀ + ridge I)⁻¹ y. With fewer features than points, the equal D × D system
    is solved instead, streaming over the rows, so n may be millions.

    Args:
        x: support points, ``[..., n, d]``.
        y: their targets, ``[..., n, C]``.
        omega: the frequencies: ``[..., D, d]``, a ``GaussianBases`` or ``HadamardDraws``.
        bias: one phase for each frequency, ``[..., D]``. For ``"cos"`` it is needed, and uniform on
            [0, 2π) for an unbiased Gram matrix; otherwise it may be None.
        ridge: a number ≥ 0, or a tensor with one value per task.
        activation: ``"cos"``; ``"sincos"`` for all the cosines and then all the sines, so that D is
            twice the number of frequencies; or ``"relu"``.
        scale: the factor on each feature; by default √(2/D).
        mask: ``[..., n]``, true for real support points. Padding may hold anything.
        sample_weight: ``[..., n]``, ≥ 0. It divides a point's ridge: 2 equals a repeated row, and
            0 a masked one.
        jitter: if positive, retry a task that fails, adding this multiple of its mean diagonal.
        check: raise ``torch.linalg.LinAlgError`` if a task fails. Otherwise its results are NaN.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"``, or ``"fast"`` to multiply in fewer bits, within 0.4%.

    Returns:
        ``[..., D, C]``.

    Example:
        >>> x, y = torch.randn(25, 256) / 16, torch.randn(25, 5)
        >>> omega, bias = torch.randn(512, 256), 2 * torch.pi * torch.rand(512)
        >>> rff_fit(x, y, omega, bias, 0.1).shape
        torch.Size([512, 5])
    """
    tensors = {"x": x, "y": y}
    tensors |= arguments.bases(omega, bias, x, activation)
    tensors |= arguments.system(x, ridge, mask, sample_weight)
    options = arguments.options(
        backend=backend,
        precision=precision,
        jitter=jitter,
        check=check,
        scale=scale,
        activation=activation,
    )
    return apply(_FIT, tensors, options)[0]


def rff_krr(
    x: Tensor,
    y: Tensor,
    query: Tensor,
    omega: Bases,
    bias: Tensor | None,
    ridge: Tensor | float,
    *,
    activation: str = "cos",
    scale: float | None = None,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
    backend: str | None = None,
    precision: str = "full",
) -> Tensor:
    """Ridge regression on z(x) = scale · cos(x ωᵀ + bias): fit the support, predict the queries.

    It is ``rff_fit`` and ``rff_predict`` in one call, in memory that is bounded whatever D.

    Args:
        x: support points, ``[..., n, d]``.
        y: their targets, ``[..., n, C]``.
        query: the points to predict at, ``[..., m, d]``.
        omega: the frequencies: ``[..., D, d]``, a ``GaussianBases`` or ``HadamardDraws``.
        bias: one phase for each frequency, ``[..., D]``. For ``"cos"`` it is needed, and uniform on
            [0, 2π) for an unbiased Gram matrix; otherwise it may be None.
        ridge: a number ≥ 0, or a tensor with one value per task.
        activation: ``"cos"``; ``"sincos"`` for all the cosines and then all the sines, so that D is
            twice the number of frequencies; or ``"relu"``.
        scale: the factor on each feature; by default √(2/D).
        mask: ``[..., n]``, true for real support points. Padding may hold anything.
        sample_weight: ``[..., n]``, ≥ 0. It divides a point's ridge: 2 equals a repeated row, and
            0 a masked one.
        jitter: if positive, retry a task that fails, adding this multiple of its mean diagonal.
        check: raise ``torch.linalg.LinAlgError`` if a task fails. Otherwise its results are NaN.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"``, or ``"fast"`` to multiply in fewer bits, within 0.4%.

    Returns:
        ``[..., m, C]``.

    Example:
        >>> x, query = torch.randn(8, 25, 256) / 16, torch.randn(8, 75, 256) / 16
        >>> y, bias = torch.randn(8, 25, 5), 2 * torch.pi * torch.rand(512)
        >>> bases = GaussianBases(torch.zeros(8, 256), torch.ones(8, 256), torch.randn(512, 256))
        >>> rff_krr(x, y, query, bases, bias, 0.1).shape
        torch.Size([8, 75, 5])
    """
    tensors = {"x": x, "y": y, "query": query}
    tensors |= arguments.bases(omega, bias, x, activation)
    tensors |= arguments.system(x, ridge, mask, sample_weight)
    options = arguments.options(
        backend=backend,
        precision=precision,
        jitter=jitter,
        check=check,
        scale=scale,
        activation=activation,
    )
    return apply(_KRR, tensors, options)[0]


def _forward(call: Call) -> None:
    """Fit each group of tasks by the smaller of the two systems."""
    n, features, outputs = call.size("n"), call.size("F"), call.size("C")
    if features < n:
        dtype = torch.float64 if needs_float64(call["x"], features) else call.layout.dtype
        words = dtype.itemsize // call.layout.dtype.itemsize
        each = words * features * (3 * features + 2 * n + 3 * outputs)
        for group in call.cut("T", each + _gathered_numbers(call)):
            by_real_size(group, _dual_forward, partial(_primal_forward, dtype=dtype, words=words))
    else:
        for group in call.cut("T", features * _forward_width(call) + 3 * n * n):
            _dual_forward(group)


def _backward(call: Call) -> None:
    """Differentiate each group of tasks by the route that its forward pass took."""
    features = call.size("F")
    each = features * _backward_width(call) + call.point_numbers() + _gathered_numbers(call)
    for group in call.cut("T", each):
        if features < call.size("n"):
            by_real_size(group, partial(_dual_backward, whole=group), _primal_backward)
        else:
            _dual_backward(group, whole=group)


def _forward_width(call: Call) -> int:
    """The numbers that a feature takes on the dual route: z(x), and W in two layouts."""
    kept = call.size("n") if call.backend.keeps_features else 0
    return kept + 2 * call.size("C")


def _backward_width(call: Call) -> int:
    """The numbers that a feature takes in the backward pass: z and its slopes, W, gradients."""
    kept = 2 * call.size("n") if call.backend.keeps_features else 0
    return kept + 6 * call.size("C") + call.gradient_width()


def _gathered_numbers(call: Call) -> int:
    """The numbers that ``by_real_size`` copies of one task: its real rows, and its factor."""
    features = call.size("F")
    if "mask" not in call.tensors or features >= call.size("n"):
        return 0
    return features * (call.size("d") + call.size("C") + features)


def _dual_forward(call: Call) -> None:
    """α = (z zᵀ + ridge I)⁻¹ y, and W = zᵀ α."""
    parts = call.cut("D", _forward_width(call), call.backend.workspace // 2)
    support = _support(parts, passes=2)
    gram = _total(parts, lambda part: support(part).gram(None))
    alpha = solve(call, gram).alpha
    for part in parts:
        z = support(part)
        _use_weights(part, z.project(alpha), z)
        del z


def _dual_backward(call: Call, whole: Call) -> None:
    """With β the gradient of y, that of z is α (W' − zᵀ β)ᵀ − β Wᵀ, where W' is that of W.

    ``whole`` has the same tasks with all their rows, of which ``call`` may have the real ones only.
    """
    parts = call.cut("D", _backward_width(call), call.backend.workspace // 2)
    alpha = call["alpha"]
    support = _support(parts, passes=3)
    through_support = any(call.wants("x"))
    alpha_grad = None
    for part in parts:
        z = support(part)
        weights = z.project(alpha)
        weights_grad = _weights_grad(part, weights, z)
        term = z.predict(weights_grad)
        alpha_grad = term if alpha_grad is None else alpha_grad.add_(term)
        if len(parts) > 1:  # W' will not be kept until β is known
            part.pull_back("x", z, alpha, weights_grad)
    assert alpha_grad is not None
    beta = call.backend.substitute(call["factor"], call.real_rows(alpha_grad))
    call.add("y", beta)
    if wants_noise(call):
        add_noise_grad(call, -beta, alpha)
    if "raw_weight" in call.needs:
        both = _total(parts, lambda part: _at_every_row(part, support(part), beta, whole))
        fitted, pulls = both.split(call.size("C"), 2)
        ridge = (call["ridge"] + call["jitter"])[:, None, None]
        add_zero_weight_grad(whole, whole["y"] - fitted, pulls / ridge)
    if not through_support:
        return
    left = torch.cat([alpha, beta], 2).neg_()
    if len(parts) == 1:
        right = torch.cat([z.project(beta).sub_(weights_grad).mT, weights.mT], 1).mT
        call.pull_back("x", z, left, right)
        return
    del z, weights, weights_grad
    for part in parts:
        z = support(part)
        part.pull_back("x", z, left, z.project(torch.cat([beta, alpha], 2)))


def _at_every_row(part: Call, z: Features, beta: Tensor, whole: Call) -> Tensor:
    """These features' share of z W and of z (W' − zᵀ β), at the masked rows too."""
    weights = z.project(part["alpha"])
    weights_grad = _weights_grad(replace(part, needs=()), weights, z)
    both = torch.cat([weights, weights_grad - z.project(beta)], 2)
    bases = {"D": part.window["D"]} if "D" in part.window else {}
    rows = replace(whole, needs=(), window=whole.window | bases)
    return rows.features("x", masked=False).predict(both)


def _primal_forward(call: Call, dtype: torch.dtype, words: int) -> None:
    """W = (zᵀ z + ridge I)⁻¹ zᵀ y, streaming over the rows.

    The sums and the solve are in ``dtype``, whose numbers take the room of ``words`` of the call's.
    """
    if words > 1 and not call.backend.has_float64:
        _use_weights(call, add_solution(call, solve_by_qr(call)))
        return
    features = call.size("F")
    moments = call["y"].new_zeros(call.size("T"), features, features, dtype=dtype)
    targets = call["y"].new_zeros(call.size("T"), features, call.size("C"), dtype=dtype)
    for part in call.cut("n", words * (2 * features + call.size("C")) + call.size("d")):
        columns = part.weighted_rows(part.features("x").dense().to(dtype)).mT
        moments += call.inner(columns)
        targets += call.inner(columns, part.weighted_rows(part["y"].to(dtype)).mT)
        del columns
    ridge = call["ridge"].to(dtype)
    keep = "factor" in call.needs
    solution = call.backend.solve(moments, targets, ridge, None, call.options.jitter, keep)
    if words > 1:
        solution = Solution._make(
            t if t is None or t is solution.info else t.to(call.layout.dtype) for t in solution
        )
    _use_weights(call, add_solution(call, solution))


def _primal_backward(call: Call) -> None:
    """With V = (zᵀ z + ridge I)⁻¹ W', the gradient of z is (y − z W) Vᵀ − z V Wᵀ."""
    weights = call["alpha"]
    outputs = call.size("C")
    adjoint = call.backend.substitute(call["factor"], _weights_grad(call, weights))
    if "ridge" in call.needs:
        call.add("ridge", (weights * adjoint).sum((1, 2)).neg_())
    by_rows = any(name in call.needs for name in ("y", "sample_weight", "raw_weight"))
    if not (by_rows or any(call.wants("x"))):
        return
    if call.size("F") < outputs and "sample_weight" not in call.tensors:
        return _primal_backward_by_features(call, adjoint)
    both = torch.cat([weights, adjoint], 2)
    right = torch.cat([adjoint, -weights], 2)
    for part in call.cut("n", 2 * call.size("F") + 3 * call.size("d") + 6 * outputs):
        if "raw_weight" in call.needs:
            fitted, pulls = part.features("x", masked=False).predict(both).split(outputs, 2)
            add_zero_weight_grad(part, part["y"] - fitted, pulls)
        z = part.features("x", passes=3)
        fitted, y_grad = part.real_rows(z.predict(both)).split(outputs, 2)
        residuals = part.real_rows(part["y"]) - fitted
        if (each := part.get("sample_weight")) is not None:
            part.add("sample_weight", (residuals * y_grad).sum(2))
            residuals = residuals * each[..., None]
            y_grad = y_grad * each[..., None]
        part.pull_back("x", z, torch.cat([residuals, y_grad], 2), right)
        part.add("y", y_grad)


def _primal_backward_by_features(call: Call, adjoint: Tensor) -> None:
    """With more outputs than features, z's gradient is cheaper as y Vᵀ − z (W Vᵀ + V Wᵀ)."""
    half = call.inner(call["alpha"], adjoint)
    for part in call.cut("n", 4 * call.size("F") + 3 * call.size("d") + 2 * call.size("C")):
        z = part.features("x", passes=3)
        features = part.real_rows(z.dense())
        if "y" in call.needs:
            part.add("y", part.inner(features, adjoint.mT))
        if any(call.wants("x")):
            grad = part.inner(part.real_rows(part["y"]), adjoint)
            grad -= part.inner(features, half + half.mT)
            part.pull_back("x", z, None, grad.mT)


def _use_weights(call: Call, weights: Tensor, support: Features | None = None) -> None:
    """Add the operator's output: the predictions from W, or W itself."""
    if "query" in call.tensors:
        call.add("predictions", call.queries(support).predict(weights))
    else:
        # On the primal route the weights are also saved as alpha, and results may not overlap.
        call.add("fitted", weights.clone(memory_format=torch.contiguous_format))


def _weights_grad(call: Call, weights: Tensor, support: Features | None = None) -> Tensor:
    """The gradient of W. For predictions, this also adds the gradients through the queries."""
    if "query" in call.tensors:
        return call.pull_back_predictions(weights, support)
    return call["fitted.grad"]


def _support(parts: list[Call], passes: int) -> Callable[[Call], Features]:
    """A function that gives z(x) for a part of the bases. With one part, z is made only once."""
    if len(parts) > 1:
        return lambda part: part.features("x", passes)
    z = parts[0].features("x", passes)
    return lambda part: z


def _total(parts: list[Call], term: Callable[[Call], Tensor]) -> Tensor:
    """The sum of a term over the parts."""
    total = term(parts[0])
    for part in parts[1:]:
        total += term(part)
    return total


def _operator(formula: Callable[..., Tensor], output: str, rewriter: Rewriter) -> Operator:
    """``rff_fit`` or ``rff_krr``, which have the same passes."""
    return Operator(
        name=formula.__name__,
        formula=formula,
        formula_options=("activation", "scale", "jitter", "check"),
        forward=_forward,
        backward=_backward,
        outputs=(output,),
        reports=("info",),
        saved=("alpha", "factor", "jitter"),
        rewriter=rewriter,
        takes_raw_weight=True,
    )


_FIT = _operator(reference.rff_fit, "fitted", folding(y="C"))
_KRR = _operator(reference.rff_krr, "predictions", orders.cheapest)
