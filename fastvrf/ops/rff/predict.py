"""Predictions from fitted weights."""

from torch import Tensor

from fastvrf import reference
from fastvrf._bases import Bases
from fastvrf.engine import arguments
from fastvrf.engine.autograd import apply
from fastvrf.engine.call import Call
from fastvrf.engine.operator import Operator
from fastvrf.engine.rewrites import folding


def rff_predict(
    query: Tensor,
    weights: Tensor,
    omega: Bases,
    bias: Tensor | None = None,
    *,
    activation: str = "cos",
    scale: float | None = None,
    backend: str | None = None,
    precision: str = "full",
) -> Tensor:
    """Predictions z(query) weights, where z(x) = scale · cos(x ωᵀ + bias) is never stored.

    Args:
        query: points, ``[..., m, d]``.
        weights: from ``rff_fit``, ``[..., D, C]``.
        omega: the frequencies that the weights were fitted with: ``[..., D, d]``, a
            ``GaussianBases`` or ``HadamardDraws``.
        bias: the phases that they were fitted with, ``[..., D]``, or None if there were none.
        activation: the one that they were fitted with: ``"cos"``, ``"sincos"`` or ``"relu"``.
        scale: the factor on each feature that they were fitted with; by default √(2/D).
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"``, or ``"fast"`` to multiply in fewer bits, within 0.4%.

    Returns:
        ``[..., m, C]``.

    Example:
        >>> omega, bias = torch.randn(512, 256), 2 * torch.pi * torch.rand(512)
        >>> rff_predict(torch.randn(75, 256) / 16, torch.randn(512, 5), omega, bias).shape
        torch.Size([75, 5])
    """
    tensors = {
        "query": query,
        **arguments.bases(omega, bias, query, activation),
        "weights": weights,
    }
    options = arguments.options(
        backend=backend, precision=precision, scale=scale, activation=activation
    )
    return apply(_PREDICT, tensors, options)[0]


def _forward(call: Call) -> None:
    call.add("predictions", call.features("query").predict(call["weights"]))


def _backward(call: Call) -> None:
    """With P′ the gradient of the predictions, that of W is zᵀ P′, and that of z is P′ Wᵀ."""
    for block in call.blocks(2 * call.size("C")):
        if "weights" in block.needs:
            block.add("weights", block.pull_back_predictions(block["weights"]))
            continue
        for part in block.rows("m"):
            z = part.features("query")
            part.pull_back("query", z, part["predictions.grad"], part["weights"])


_PREDICT = Operator(
    name="rff_predict",
    formula=reference.rff_predict,
    formula_options=("activation", "scale"),
    forward=_forward,
    backward=_backward,
    outputs=("predictions",),
    rewriter=folding(query="m", weights="C"),
)
