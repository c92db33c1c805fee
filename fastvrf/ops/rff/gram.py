"""The gram matrix of random Fourier features."""

from torch import Tensor

from fastvrf import reference
from fastvrf._bases import Bases
from fastvrf.engine import arguments
from fastvrf.engine.autograd import apply
from fastvrf.engine.call import Call
from fastvrf.engine.operator import Operator
from fastvrf.engine.rewrites import folding


def rff_gram(
    x: Tensor,
    omega: Bases,
    bias: Tensor | None = None,
    x2: Tensor | None = None,
    *,
    activation: str = "cos",
    scale: float | None = None,
    backend: str | None = None,
    precision: str = "full",
) -> Tensor:
    """Gram matrix of random Fourier features, in memory that is bounded whatever D.

    K = z(x) z(x2)ᵀ, where z(x) = scale · cos(x ωᵀ + bias).

    Args:
        x: points, ``[..., n, d]``.
        omega: the frequencies: ``[..., D, d]``, a ``GaussianBases`` or ``HadamardDraws``.
        bias: one phase for each frequency, ``[..., D]``. For ``"cos"`` it is needed, and uniform on
            [0, 2π) for an unbiased Gram matrix; otherwise it may be None.
        x2: other points, ``[..., m, d]``. By default x, which takes half the work.
        activation: ``"cos"``; ``"sincos"`` for all the cosines and then all the sines, so that D is
            twice the number of frequencies; or ``"relu"``.
        scale: the factor on each feature; by default √(2/D).
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"``, or ``"fast"`` to multiply in fewer bits, within 0.4%.

    Returns:
        ``[..., n, m]``.

    Example:
        >>> omega, bias = torch.randn(512, 256), 2 * torch.pi * torch.rand(512)
        >>> rff_gram(torch.randn(25, 256) / 16, omega, bias).shape
        torch.Size([25, 25])
    """
    tensors = {"x": x, **arguments.bases(omega, bias, x, activation)}
    if x2 is not None:
        tensors["x2"] = x2
    options = arguments.options(
        backend=backend, precision=precision, scale=scale, activation=activation
    )
    return apply(_GRAM, tensors, options)[0]


def _forward(call: Call) -> None:
    cross = "x2" in call.tensors
    for part in _parts(call, 1):
        part.add("products", part.features("x").gram(part.features("x2") if cross else None))


def _backward(call: Call) -> None:
    """The gradient of z is K′ z2, and that of z2 is K′ᵀ z; for a self-gram, (K′ + K′ᵀ) z."""
    cross = "x2" in call.tensors
    for part in _parts(call, 3):
        z = part.features("x", passes=3)
        grad = part["products.grad"]
        if not cross:
            part.pull_back("x", z, grad + grad.mT, z.dense().mT)
            continue
        z2 = part.features("x2", passes=3)
        if any(part.wants("x")):
            part.pull_back("x", z, grad, z2.dense().mT)
        if any(part.wants("x2")):
            part.pull_back("x2", z2, grad.mT, z.dense().mT)


def _parts(call: Call, copies: int) -> list[Call]:
    """Parts in which a feature takes ``copies`` numbers for each point, and its gradient."""
    if "x2" not in call.tensors:
        return call.blocks(copies * call.size("n"))
    whole = (copies * (call.size("n") + call.size("m")) + call.gradient_width()) * call.size("F")
    narrowest = min(call.size("D"), call.grain("D")) * call.size("F") // call.size("D")
    row = copies * narrowest + call.size("d")
    parts = []
    for group in call.cut("T", whole + call.point_numbers()):
        for rows in group.cut("n", row):
            for tile in rows.cut("m", row):
                points = tile.size("n") + tile.size("m")
                parts += tile.cut("D", copies * points + tile.gradient_width())
    return parts


_GRAM = Operator(
    name="rff_gram",
    formula=reference.rff_gram,
    formula_options=("activation", "scale"),
    forward=_forward,
    backward=_backward,
    outputs=("products",),
    rewriter=folding(x="n", x2="m"),
)
