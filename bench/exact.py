"""The cells of the exact covariances: their inputs, and the calls of fastvrf and of plain torch."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

import fastvrf
from fastvrf.covariances import RBF, Cosine, GaussianSpectrum, SpectralMixture
from fastvrf.diagnostics.jobs import Inputs, Run

NOISE = 0.1


class Cell(NamedTuple):
    """Jobs: "marginal" and "gram" are forward and backward; "cross" and "posterior" forward."""

    job: str
    covariance: str
    tasks: int
    n: int
    d: int
    m: int = 0  # with none, the gram is of x with itself
    C: int = 5

    def __str__(self) -> str:
        sizes = [self.tasks] * (self.tasks > 1) + [self.n] + [self.m] * (self.m > 0) + [self.d]
        return f"{self.job}-{self.covariance}-{'x'.join(map(str, sizes))}"


MARGINAL, MIXTURE = Cell("marginal", "cosine", 1, 105, 1600), Cell("gram", "mixture", 1, 105, 40)
CELLS = [
    MARGINAL,
    MARGINAL._replace(covariance="rbf"),
    MIXTURE,
    Cell("gram", "mixture", 1, 19, 2916),
    Cell("gram", "rbf", 1, 105, 1600),
    Cell("gram", "spectrum", 32, 5, 40, m=15),
    Cell("gram", "spectrum", 1, 60, 256, m=60),
    Cell("cross", "spectrum", 1, 5000, 256, m=512),
    Cell("posterior", "rbf", 8, 25, 64, m=75),
    Cell("posterior", "rbf", 1, 500, 256, m=1500),
]
SMOKE = [Cell("marginal", "cosine", 1, 10, 8), Cell("gram", "mixture", 1, 10, 8)]


def inputs(cell: Cell, device: str) -> Inputs:
    """Points about √2 apart, and parameters with which their covariances are far from 0 and 1."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(*[cell.tasks] * (cell.tasks > 1), *shape, generator=generator)

    def positive(*shape: int) -> Tensor:
        return normal(*shape).sigmoid() + 0.5

    n, m, d = cell.n, cell.m, cell.d
    tensors = {"x": normal(n, d) / d**0.5} | ({"x2": normal(m, d) / d**0.5} if m else {})
    tensors |= {
        "cosine": {},
        "rbf": {"lengthscale": positive(1)},
        "spectrum": {"mean": normal(d), "std": positive(d)},
        "mixture": {
            "weights": positive(4),
            "means": normal(4, d) / 8,
            "variances": positive(4, d) / 80,
        },
    }[cell.covariance]
    if cell.job == "marginal":
        tensors["scale"] = positive(1)[..., 0]
    tensors["y"] = normal(n, cell.C).sign()
    tensors["grad"] = normal(1)[..., 0] if cell.job == "marginal" else normal(n, m or n)
    return {key: tensor.to(device) for key, tensor in tensors.items()}


def as_run(function: Callable[[Inputs], tuple[Tensor, ...]], cell: Cell, t: Inputs) -> Run:
    """The values and, in the jobs that train, the gradients of the points and the parameters."""
    if cell.job in ("cross", "posterior"):
        return lambda: function(t)
    leaves = {key: t[key].detach().requires_grad_() for key in t if key not in ("y", "grad")}
    t = t | leaves

    def step() -> tuple[Tensor, ...]:
        (out,) = function(t)
        return out.detach(), *torch.autograd.grad(out, list(leaves.values()), t["grad"])

    return step


def ours(cell: Cell, inputs: Inputs, module: object = fastvrf) -> Run:
    """The backend is named, so that no other can run in its place."""
    options = {"backend": inputs["x"].device.type} if module is fastvrf else {}
    make = {"cosine": Cosine, "rbf": RBF, "spectrum": GaussianSpectrum, "mixture": SpectralMixture}
    keys = [key for key in inputs if key not in ("x", "x2", "y", "grad", "scale")]

    def function(t: Inputs) -> tuple[Tensor, ...]:
        k, x, y = make[cell.covariance](*[t[key] for key in keys]), t["x"], t["y"]
        if cell.job == "marginal":
            return (module.gp_log_marginal(t["scale"] * k, x, y, NOISE, check=False, **options),)
        if cell.job == "posterior":
            return module.gp_predict(k, x, y, t["x2"], NOISE, check=False, **options)
        return (module.gram(k, x, t.get("x2"), **options),)

    return as_run(function, cell, inputs)


def _plain_gram(covariance: str, t: Inputs, x: Tensor, x2: Tensor) -> Tensor:
    """With none of the reference's centring, symmetry or care for zeros."""
    if covariance == "cosine":
        unit = torch.nn.functional.normalize(x, dim=-1)
        return unit @ unit.mT
    if covariance == "mixture":
        return SpectralMixture(t["weights"], t["means"], t["variances"])(x, x2)
    scales = (t["std"] if covariance == "spectrum" else 1 / t["lengthscale"])[..., None, :]
    a = x * scales
    b = a if x2 is x else x2 * scales
    halves = [0.5 * side.square().sum(-1, keepdim=True) for side in (a, b)]
    gram = (a @ b.mT - halves[0] - halves[1].mT).exp()
    if covariance == "rbf":
        return gram
    return gram * (x @ t["mean"][..., None] - (x2 @ t["mean"][..., None]).mT).cos()


def plain(cell: Cell, inputs: Inputs) -> Run:
    noise = NOISE * torch.eye(cell.n, device=inputs["x"].device)

    def function(t: Inputs) -> tuple[Tensor, ...]:
        x, x2, y = t["x"], t.get("x2", t["x"]), t["y"]
        if cell.job in ("gram", "cross"):
            return (_plain_gram(cell.covariance, t, x, x2),)
        prior = _plain_gram(cell.covariance, t, x, x)
        factor = torch.linalg.cholesky_ex((t["scale"] * prior if "scale" in t else prior) + noise).L
        white = torch.linalg.solve_triangular(factor, y, upper=False)
        if cell.job == "marginal":
            logdet = 2 * factor.diagonal().log().sum() + cell.n * math.log(math.tau)
            return (-0.5 * (white.square().sum() + cell.C * logdet),)
        cross = _plain_gram(cell.covariance, t, x, x2)
        cross = torch.linalg.solve_triangular(factor, cross, upper=False)
        return cross.mT @ white, 1 - cross.square().sum(-2)

    return as_run(function, cell, inputs)
