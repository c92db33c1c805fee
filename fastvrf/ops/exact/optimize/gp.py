"""A Gaussian process whose hyperparameters are fitted to its support."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fastvrf.covariances.base import CovarianceLike, Scaled
from fastvrf.covariances.copies import with_tensors
from fastvrf.covariances.hyperparameters import NOISE, learned_among
from fastvrf.engine import arguments
from fastvrf.ops.eager import eagerly
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.gp import for_solver
from fastvrf.ops.exact.optimize.bfgs import TOLERANCE
from fastvrf.ops.exact.optimize.likelihood import Likelihood, LogPrior
from fastvrf.ops.exact.optimize.posterior import OptimizedProcess
from fastvrf.ops.exact.optimize.problem import Problem
from fastvrf.ops.exact.optimize.profiled import SCALE, ProfiledLikelihood
from fastvrf.ops.exact.optimize.radial import ProfiledRadialLikelihood, RadialLikelihood, is_radial
from fastvrf.ops.exact.optimize.search import Search, SearchOptions
from fastvrf.ops.exact.optimize.starts import Guesses
from fastvrf.ops.exact.optimize.ties import checked_groups


@eagerly("gp_optimize", "give it tasks as leading dimensions")
def gp_optimize(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    noise_variance: Tensor | float = 0.1,
    *,
    fixed: Collection[str] = (),
    log_prior: LogPrior | None = None,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    groups: Sequence[int] | Tensor | None = None,
    tolerance: float = TOLERANCE,
    guess: bool = True,
    backend: str | None = None,
    precision: str = "full",
) -> OptimizedProcess:
    """Fit each task's hyperparameters by maximizing its marginal likelihood, and condition on it.

    The search starts from the given values, or from a guess by the spreads of x and y if that is
    more probable, so that the units of the data do not matter. No gradient reaches the arguments.

    Args:
        covariance: a kernel function, whose values' shapes say what is learned:
            ``Matern(torch.ones(d))`` has a lengthscale for each column, and ``1.0 * Matern(...)``
            a scale too. A part that you wrote stays as it is.
        x: support points, ``[..., n, d]``.
        y: their targets, ``[..., n, C]``. The prior mean is 0, so center them.
        noise_variance: a number ≥ 0, or a tensor with one value per task.
        fixed: the names of values that stay, such as ``"noise_variance"`` or ``"lengthscale"``. A
            path of attributes, such as ``"left.scale"``, names the value of one part.
        log_prior: takes a kernel function and a noise variance with values for every task, and
            gives each task's log density, ``[...]``. By default it is maximum likelihood.
        mask: ``[..., n]``, true for real support points. Padding may hold anything.
        sample_weight: ``[..., n]``, ≥ 0. It divides a point's noise variance; 0 masks the point.
        groups: a whole number for each column. Where each column has a learned lengthscale,
            those with the same number share it, as the one-hot columns of a category should.
        tolerance: a task has converged once a step gains less log likelihood than this.
        guess: False searches from the given values alone, which is faster if they are good.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"`` or ``"fast"``, which differ only for random features.

    Returns:
        The posterior of ``gp_fit``, with each task's ``covariance``, ``noise_variance`` and
        ``converged``. A task that cannot be factored at all has not converged, and predicts NaN.

    Example:
        >>> from fastvrf.covariances import Matern
        >>> x = torch.rand(100, 30, 2)  # 100 tasks, in which the second column tells nothing
        >>> y = (6 * x[..., :1]).sin() + 0.1 * torch.randn(100, 30, 1)
        >>> posterior = gp_optimize(1.0 * Matern(torch.ones(2)), x, y)
        >>> first, second = posterior.covariance.covariance.lengthscale.median(0).values
        >>> bool(posterior.converged.all()), bool(second > 10 * first)
        (True, True)
    """
    if log_prior is not None and not callable(log_prior):
        raise TypeError(f"log_prior is of type {type(log_prior).__name__}; it must be a function")
    options = arguments.options(backend=backend, precision=precision)
    system = arguments.system(x, noise_variance, mask, sample_weight, "noise_variance")
    covariance, given = gram.checked(covariance, {"x": x, "y": y} | system, options)
    if not arguments.number("tolerance", tolerance, signed=True) > 0:
        raise ValueError(f"tolerance is {tolerance}; it must be above 0")
    numbers = None if groups is None else checked_groups(groups, x.shape[-1])
    search_options = SearchOptions(numbers, float(tolerance), guess)
    with torch.inference_mode(False), torch.no_grad():
        covariance = with_tensors(covariance, torch.clone)
        tensors = {name: t.clone() for name, t in for_solver(given, check=True).items()}
        problem = Problem(covariance, tensors, options)
        learned = learned_among(problem.fields, fixed)
        _require_valid_start(problem)
        values = problem.start
        converged = torch.ones(math.prod(problem.tasks), dtype=torch.bool)
        if learned and problem.data["y"].numel():
            search = _search(problem, learned, log_prior, search_options)
            with torch.enable_grad():
                values, converged = search.run()
        posterior = problem.posterior(values)
        is_sound = posterior.log_marginal().isfinite()
        if is_sound.all():  # an update that fails is then to raise, as after ``gp_fit``
            posterior = replace(posterior, _options=options)._watching_its_function()
        covariance, noise = problem.as_given(values)
        return OptimizedProcess(
            **vars(posterior),
            converged=converged.to(x.device).view(problem.tasks) & is_sound,
            _given_covariance=with_tensors(covariance, torch.clone),
            _given_noise=noise.clone(),
        )


def _search(
    problem: Problem, learned: list[str], log_prior: LogPrior | None, options: SearchOptions
) -> Search:
    """The search for these hyperparameters, over the fastest likelihood that suits them."""
    guesses = Guesses(problem, learned)
    radial = is_radial(problem, learned)
    learns_both = type(problem.covariance) is Scaled and SCALE in learned and NOISE in learned
    if log_prior is not None or not learns_both:
        whole = RadialLikelihood if radial else Likelihood
        return Search(whole(problem, log_prior), guesses, options)
    profiled = ProfiledRadialLikelihood if radial else ProfiledLikelihood
    likelihood = profiled(problem, guesses.typical()[SCALE])
    guesses.stop_guessing(SCALE)
    return Search(likelihood, guesses, options)


def _require_valid_start(problem: Problem) -> None:
    for path, value in problem.start.items():
        if not problem.fields[path].unit.signed and (value < 0).any():
            raise ValueError(f"{path} has a negative value; it must be ≥ 0")
