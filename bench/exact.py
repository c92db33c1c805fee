"""The cells of the exact covariances: their inputs, and the calls of fastvrf and of plain torch."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

import fastvrf
from fastvrf.covariances import RBF, Cosine, GaussianSpectrum, SpectralMixture
from fastvrf.diagnostics.jobs import Run
from fastvrf.diagnostics.problems import RandomTensors, Tensors

NOISE = 0.1
JOBS = {
    "marginal": "log marginal likelihood, with gradients",
    "gram": "Gram matrix, with gradients",
    "cross": "Gram matrix",
    "posterior": "posterior mean and variance",
}
COVARIANCES = {  # each one's name in tables, its class, and the inputs that are its parameters
    "cosine": ("cosine", Cosine, ()),
    "rbf": ("RBF", RBF, ("lengthscale",)),
    "spectrum": ("Gaussian spectrum", GaussianSpectrum, ("mean", "std")),
    "mixture": ("spectral mixture", SpectralMixture, ("weights", "means", "variances")),
}
COMPONENTS = 4  # of a mixture
Formula = Callable[[Tensors], tuple[Tensor, ...]]


class ExactCell(NamedTuple):
    """One of the ``JOBS`` with one of the ``COVARIANCES``, at one size."""

    job: str
    covariance: str
    tasks: int
    n: int
    d: int
    m: int = 0  # with none, the gram is of x with itself
    C: int = 5

    def __str__(self) -> str:
        points = f"{self.n}-by-{self.m}" if self.m else self.n
        name = f"{self.job}-{self.covariance}-{points}-points-{self.d}-wide"
        return f"{name}-{self.tasks}-tasks" if self.tasks > 1 else name

    def in_words(self) -> tuple[str, str, str]:
        """Word its job, its covariance and its sizes for the manual."""
        sizes = [f"{self.tasks} tasks"] if self.tasks > 1 else []
        sizes += [
            f"{letter} {getattr(self, letter):,}" for letter in "nmd" if getattr(self, letter)
        ]
        title, _, _ = COVARIANCES[self.covariance]
        return JOBS[self.job], title, ", ".join(sizes)


MARGINAL = ExactCell("marginal", "cosine", 1, 105, 1600)
MIXTURE = ExactCell("gram", "mixture", 1, 105, 40)
CELLS = [
    MARGINAL,
    MARGINAL._replace(covariance="rbf"),
    MIXTURE,
    ExactCell("gram", "mixture", 1, 19, 2916),
    ExactCell("gram", "rbf", 1, 105, 1600),
    ExactCell("gram", "spectrum", 32, 5, 40, m=15),
    ExactCell("gram", "spectrum", 1, 60, 256, m=60),
    ExactCell("cross", "spectrum", 1, 5000, 256, m=512),
    ExactCell("posterior", "rbf", 8, 25, 64, m=75),
    ExactCell("posterior", "rbf", 1, 500, 256, m=1500),
]
SMOKE = [ExactCell("marginal", "cosine", 1, 10, 8), ExactCell("gram", "mixture", 1, 10, 8)]


def inputs(cell: ExactCell, device: str) -> Tensors:
    """Draw points about √2 apart, and parameters that keep their covariances far from 0 and 1."""
    random = RandomTensors()
    tasks = [cell.tasks] if cell.tasks > 1 else []
    n, m, d = cell.n, cell.m, cell.d
    tensors = {"x": random.points(*tasks, n, d)}
    if m:
        tensors["x2"] = random.points(*tasks, m, d)
    parameters = {
        "lengthscale": random.positive(*tasks, 1),
        "mean": random.normal(*tasks, d),
        "std": random.positive(*tasks, d),
        "weights": random.positive(*tasks, COMPONENTS),
        "means": random.normal(*tasks, COMPONENTS, d) / 8,
        "variances": random.positive(*tasks, COMPONENTS, d) / 80,
    }
    _, _, names = COVARIANCES[cell.covariance]
    tensors |= {name: parameters[name] for name in names}
    if cell.job == "marginal":
        tensors["scale"] = random.positive(*tasks)
    tensors["y"] = random.normal(*tasks, n, cell.C).sign()
    result = [] if cell.job == "marginal" else [n, m or n]
    tensors["grad"] = random.normal(*tasks, *result)
    return {name: tensor.to(device) for name, tensor in tensors.items()}


def _as_run(function: Formula, cell: ExactCell, tensors: Tensors) -> Run:
    """Bind a function. In the jobs with gradients, they are of the points and the parameters."""
    if cell.job in ("cross", "posterior"):
        return lambda: function(tensors)
    learned = [name for name in tensors if name not in ("y", "grad")]
    leaves = {name: tensors[name].detach().requires_grad_() for name in learned}
    given = tensors | leaves

    def step() -> tuple[Tensor, ...]:
        (out,) = function(given)
        return out.detach(), *torch.autograd.grad(out, list(leaves.values()), given["grad"])

    return step


def ours(cell: ExactCell, tensors: Tensors, module: object = fastvrf) -> Run:
    """Return a cell's run in fastvrf, or in another ``module`` with the same operators."""
    # A backend that is named lets no other run in its place.
    options = {"backend": tensors["x"].device.type} if module is fastvrf else {}
    _, kind, parameters = COVARIANCES[cell.covariance]

    def function(given: Tensors) -> tuple[Tensor, ...]:
        covariance = kind(*[given[name] for name in parameters])
        x, y = given["x"], given["y"]
        if cell.job == "marginal":
            scaled = given["scale"] * covariance
            return (module.gp_log_marginal(scaled, x, y, NOISE, check=False, **options),)
        if cell.job == "posterior":
            return module.gp_predict(covariance, x, y, given["x2"], NOISE, check=False, **options)
        return (module.gram(covariance, x, given.get("x2"), **options),)

    return _as_run(function, cell, tensors)


def _plain_gram(covariance: str, given: Tensors, x: Tensor, x2: Tensor) -> Tensor:
    """Compute a gram with none of the reference's centering, symmetry or care for zeros."""
    if covariance == "cosine":
        unit = torch.nn.functional.normalize(x, dim=-1)
        return unit @ unit.mT
    if covariance == "mixture":
        return SpectralMixture(given["weights"], given["means"], given["variances"])(x, x2)
    scales = (given["std"] if covariance == "spectrum" else 1 / given["lengthscale"])[..., None, :]
    a = x * scales
    b = a if x2 is x else x2 * scales
    halves = [0.5 * side.square().sum(-1, keepdim=True) for side in (a, b)]
    gram = (a @ b.mT - halves[0] - halves[1].mT).exp()
    if covariance == "rbf":
        return gram
    return gram * (x @ given["mean"][..., None] - (x2 @ given["mean"][..., None]).mT).cos()


def plain(cell: ExactCell, tensors: Tensors) -> Run:
    """Return a cell's run in plain torch."""
    noise = NOISE * torch.eye(cell.n, device=tensors["x"].device)

    def function(given: Tensors) -> tuple[Tensor, ...]:
        x, x2, y = given["x"], given.get("x2", given["x"]), given["y"]
        if cell.job in ("gram", "cross"):
            return (_plain_gram(cell.covariance, given, x, x2),)
        prior = _plain_gram(cell.covariance, given, x, x)
        if "scale" in given:
            prior = given["scale"] * prior
        factor = torch.linalg.cholesky_ex(prior + noise).L
        white = torch.linalg.solve_triangular(factor, y, upper=False)
        if cell.job == "marginal":
            logdet = 2 * factor.diagonal().log().sum() + cell.n * math.log(math.tau)
            return (-0.5 * (white.square().sum() + cell.C * logdet),)
        cross = _plain_gram(cell.covariance, given, x, x2)
        cross = torch.linalg.solve_triangular(factor, cross, upper=False)
        return cross.mT @ white, 1 - cross.square().sum(-2)

    return _as_run(function, cell, tensors)
