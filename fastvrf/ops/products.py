"""The matrix product a bᵀ as an operator, which is also the gram of the linear covariance."""

from functools import partial

from torch import Tensor

from fastvrf._torch_compat import only_vmap_is_active
from fastvrf.covariances import Linear
from fastvrf.engine.autograd import apply
from fastvrf.engine.call import Call
from fastvrf.engine.mapping import on_matrices
from fastvrf.engine.operator import Operator
from fastvrf.engine.options import Options
from fastvrf.engine.rewrites import folding
from fastvrf.ops.folding import by_folding, shared_axes


def inner(a: Tensor, b: Tensor | None, options: Options) -> Tensor:
    """a bᵀ, or a aᵀ. Unlike ``torch.matmul``, it ignores autocast and the TF32 flags."""
    if b is None:
        return apply(LINEAR, {"x": a}, options)[0]
    if only_vmap_is_active():
        return on_matrices(partial(inner, options=options), a, b)
    if a.dim() > 2 and b.dim() > 2:  # else the operator shares the one matrix
        if axes := shared_axes(a, b):
            return by_folding(lambda rows: inner(rows, b, options), a, axes)
        if shared_axes(b, a):
            return inner(b, a, options).mT
    return apply(LINEAR, {"x": a, "x2": b}, options)[0]


def _formula(x: Tensor, x2: Tensor | None = None) -> Tensor:
    return Linear()(x, x2)


def _forward(call: Call) -> None:
    call.add("products", call.inner(call["x"], call.get("x2")))


def _backward(call: Call) -> None:
    """The gradient of x is K′ x2, and that of x2 is K′ᵀ x."""
    for part in call.cut("T", call.pair_numbers()):
        grad = part["products.grad"]
        if "x2" not in part.tensors:
            part.add("x", part.inner(grad + grad.mT, part["x"].mT))
            continue
        if "x" in part.needs:
            part.add("x", part.inner(grad, part["x2"].mT))
        if "x2" in part.needs:
            part.add("x2", part.inner(grad.mT, part["x"].mT))


LINEAR = Operator(
    name="gram_linear",
    formula=_formula,
    forward=_forward,
    backward=_backward,
    outputs=("products",),
    rewriter=folding(x="n", x2="m"),
)
