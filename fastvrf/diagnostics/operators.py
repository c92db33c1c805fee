"""Each public operator against the reference on one small problem: ``fastvrf info --check``."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fastvrf
from fastvrf import reference
from fastvrf._accuracy import error_ratio
from fastvrf.covariances import RBF, Cosine, GaussianSpectrum, Matern, SpectralMixture
from fastvrf.diagnostics.problems import RandomTensors, Sizes, Tensors, operator_inputs

# Enough tasks to pool the error over, each 10-way 5-shot with 15 queries a class.
SIZES = Sizes(16, 50, 150, 256, 512, 10)
NARROW = 20  # the width at which every formula is checked: the reference mixture is costly

ARGUMENTS = {
    "rff_features": ("x", "omega", "bias"),
    "rff_gram": ("x", "omega", "bias"),
    "krr_solve": ("gram", "y", "ridge"),
    "krr_solve_ex": ("gram", "y", "ridge"),
    "krr_path": ("gram", "y", "ridge"),
    "rff_fit": ("x", "y", "omega", "bias", "ridge"),
    "rff_predict": ("query", "weights", "omega", "bias"),
    "rff_krr": ("x", "y", "query", "omega", "bias", "ridge"),
    "gram": ("covariance", "x"),
    "gram_matmul": ("covariance", "x", "y"),
    "gp_fit": ("covariance", "x", "y", "ridge"),
    "gp_log_marginal": ("covariance", "x", "y", "ridge"),
    "gp_optimize": ("x", "y", "query"),
    "gp_predict": ("covariance", "x", "y", "query", "ridge"),
}
# The inputs from which ``bind`` builds an argument that is not a tensor.
_MADE_FROM = {"omega": ("omega", "mean", "std"), "covariance": ("std",)}


class Errors(NamedTuple):
    """The largest errors over what the accuracy rule allows: at most 1 passes."""

    values: float
    gradients: float

    @property
    def passed(self) -> bool:
        return max(self) <= 1


def check(operator: str, backend: str, device: torch.device) -> Errors:
    """Compare the values, and the gradient of every input, with the float64 reference."""
    problems = [SIZES]
    if backend == "cuda" and "omega" in ARGUMENTS[operator]:
        problems.append(SIZES._replace(D=8 * SIZES.D))  # enough work for float16 pairs
    errors = [_errors(operator, sizes, backend, device) for sizes in problems]
    return Errors(
        values=max(each.values for each in errors),
        gradients=max(each.gradients for each in errors),
    )


def _errors(operator: str, sizes: Sizes, backend: str, device: torch.device) -> Errors:
    """Return an operator's worst errors in values and in gradients, over what is allowed."""
    ours = _results(operator, sizes, backend, device, torch.float32)
    plain = _results(operator, sizes, "reference", device, torch.float32)
    truth = _results(operator, sizes, "reference", torch.device("cpu"), torch.float64)
    return Errors(
        values=max(map(error_ratio, ours.values, plain.values, truth.values)),
        gradients=max(map(error_ratio, ours.gradients, plain.gradients, truth.gradients)),
    )


class _Results(NamedTuple):
    values: list[Tensor]
    gradients: list[Tensor]


def _results(
    operator: str, sizes: Sizes, backend: str, device: torch.device, dtype: torch.dtype
) -> _Results:
    """Run an operator forward and backward. A gradient that it does not give counts as NaN."""
    inputs = operator_inputs(sizes, device, dtype)
    for tensor in inputs.values():
        tensor.requires_grad_()
    result = bind(operator, inputs)(backend=backend)
    values = [result] if isinstance(result, Tensor) else list(result[:2])  # no reports
    used = [part for name in ARGUMENTS[operator] for part in _MADE_FROM.get(name, [name])]
    if operator in ("gram", "gram_matmul"):
        values += _with_other_covariances(operator, inputs, backend)
        used += ["mean"]
    if operator == "gp_optimize":  # whose search passes on no gradient
        used = ["query"]
    if operator == "gp_fit":
        values.append(_by_conjugate_gradients(inputs, backend))
    random = RandomTensors(seed=1)
    torch.autograd.backward(values, [random.normal(*value.shape).to(value) for value in values])
    gradients = [inputs[name].grad for name in used]
    missing = torch.tensor(math.nan)
    return _Results(values, [missing if grad is None else grad for grad in gradients])


def _with_other_covariances(operator: str, inputs: Tensors, backend: str) -> list[Tensor]:
    """Run an operator on each compiled kernel that the covariance of ``bind`` does not reach."""
    x, mean, std = (inputs[name][..., :NARROW] for name in ("x", "mean", "std"))
    covariances = (
        RBF(std / 4),
        Matern(std / 4, nu=0.5),
        Matern(std / 4, nu=1.5),
        GaussianSpectrum(mean, std),
        Cosine(),
        mixture(mean, std),
    )
    rest = [inputs[name] for name in ARGUMENTS[operator][2:]]
    function = getattr(fastvrf, operator)
    return [function(covariance, x, *rest, backend=backend) for covariance in covariances]


def _by_conjugate_gradients(inputs: Tensors, backend: str) -> Tensor:
    """Predict two tasks' means with the iterative solver, which the reference solves exactly."""
    std, x, y, noise, query = (inputs[name][:2] for name in ("std", "x", "y", "ridge", "query"))
    if backend == "reference" or x.is_mps:
        return reference.gp_predict(Matern(std), x, y, query, noise).mean
    fitted = fastvrf.gp_fit(Matern(std), x, y, noise, solver="cg", tolerance=1e-12, backend=backend)
    return fitted.predict(query, variance=None).mean


def mixture(mean: Tensor, std: Tensor) -> SpectralMixture:
    """Build a spectral mixture of two components from a problem's ``mean`` and ``std``."""
    return SpectralMixture(std[:, :2], torch.stack([mean, std], 1), torch.stack([std, std], 1) / 9)


def bind(operator: str, inputs: Tensors) -> Callable[..., Tensor | tuple[Tensor, ...]]:
    """Give a public operator its arguments from ``operator_inputs``, and leave its options open."""
    given = inputs | {
        "omega": fastvrf.GaussianBases(inputs["mean"], inputs["std"], inputs["omega"]),
        "covariance": Matern(inputs["std"]),
    }
    arguments = [given[name] for name in ARGUMENTS[operator]]
    in_steps = {"gp_fit": _fit_in_two_steps, "gp_optimize": _optimize_and_predict}
    function: Any = in_steps.get(operator, getattr(fastvrf, operator))
    return partial(function, *arguments)


def _optimize_and_predict(
    x: Tensor, y: Tensor, query: Tensor, **options: Any
) -> reference.Posterior:
    """Fit two tasks' hyperparameters to a noisy wave along two columns, and predict."""
    x, query = (points[:2, :, :2] * points.shape[-1] ** 0.5 for points in (x, query))
    targets = x.sin() + 0.1 * y[:2, :, :2]
    return fastvrf.gp_optimize(1.0 * Matern(1.0), x, targets, **options).predict(query)


def _fit_in_two_steps(
    covariance: Matern, x: Tensor, y: Tensor, noise: Tensor, **options: Any
) -> reference.Posterior:
    """Fit half the points, add the rest and leave one out: the steps that ``gp_predict`` lacks."""
    first_x, more_x = x.chunk(2, 1)
    first_y, more_y = y.chunk(2, 1)
    posterior = fastvrf.gp_fit(covariance, first_x, first_y, noise, **options)
    return posterior.update(more_x, more_y).leave_one_out()
