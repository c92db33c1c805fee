"""Random Fourier features."""

from torch import Tensor

from fastvrf import reference
from fastvrf._bases import Bases
from fastvrf.engine import arguments
from fastvrf.engine.autograd import apply
from fastvrf.engine.call import Call
from fastvrf.engine.operator import Operator
from fastvrf.engine.rewrites import folding


def rff_features(
    x: Tensor,
    omega: Bases,
    bias: Tensor | None = None,
    *,
    activation: str = "cos",
    scale: float | None = None,
    backend: str | None = None,
    precision: str = "full",
) -> Tensor:
    """Random features, z(x) = scale · cos(x ωᵀ + bias), or those of another activation.

    Leading dimensions are tasks, and broadcast between arguments as in ``torch.matmul``.

    Args:
        x: points, ``[..., n, d]``.
        omega: the frequencies: ``[..., D, d]``, a ``GaussianBases`` or ``HadamardDraws``.
        bias: one phase for each frequency, ``[..., D]``. For ``"cos"`` it is needed, and uniform on
            [0, 2π) for an unbiased Gram matrix; otherwise it may be None.
        activation: ``"cos"``; ``"sincos"`` for all the cosines and then all the sines, so that D is
            twice the number of frequencies; or ``"relu"``.
        scale: by default √(2/D), with which z(x) z(x)ᵀ estimates the kernel function itself.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's
            native one, and ``"torch"`` where that cannot run.
        precision: ``"full"``, or ``"fast"`` to multiply in fewer bits, within 0.4%.

    Returns:
        ``[..., n, D]``.

    Example:
        >>> omega, bias = torch.randn(512, 256), 2 * torch.pi * torch.rand(512)
        >>> rff_features(torch.randn(25, 256) / 16, omega, bias).shape
        torch.Size([25, 512])
        >>> rff_features(torch.randn(25, 256) / 16, omega, activation="sincos").shape
        torch.Size([25, 1024])
    """
    tensors = {"x": x, **arguments.bases(omega, bias, x, activation)}
    options = arguments.options(
        backend=backend, precision=precision, scale=scale, activation=activation
    )
    return apply(_FEATURES, tensors, options)[0]


def _forward(call: Call) -> None:
    call.add("features", call.features("x").dense())


def _backward(call: Call) -> None:
    for block in call.blocks(0):
        for part in block.rows("n"):
            part.pull_back("x", part.features("x"), None, part["features.grad"].mT)


_FEATURES = Operator(
    name="rff_features",
    formula=reference.rff_features,
    formula_options=("activation", "scale"),
    forward=_forward,
    backward=_backward,
    outputs=("features",),
    rewriter=folding(x="n"),
)
