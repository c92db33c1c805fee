"""Posteriors and ridge paths against the libraries that keep what they have fitted."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fastvrf
from bench.harness.case import Case, Part, Prepare, Target, timing_only
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import against_target, by_case, milliseconds, ratio, table, times_as_fast
from fastvrf.covariances import RBF, Linear
from fastvrf.diagnostics.problems import RandomTensors
from fastvrf.diagnostics.timer import Call

NOISE, WIDTH = 0.01, 8
Runs = tuple[Call, Call]  # ours and the rival's, whose answers have been compared


def _fit_both(random: RandomTensors, n: int) -> tuple[Any, Any]:
    """Fit one Gaussian process as our posterior, and as BoTorch's model, which is GPyTorch's."""
    import gpytorch
    from botorch.models import SingleTaskGP

    x = random.points(n, WIDTH)
    y = (3 * x).sin().sum(1, keepdim=True)
    model = SingleTaskGP(
        x,
        y,
        likelihood=gpytorch.likelihoods.GaussianLikelihood(),
        covar_module=gpytorch.kernels.RBFKernel(),
        mean_module=gpytorch.means.ZeroMean(),
        outcome_transform=None,
    )
    model.likelihood.noise = NOISE
    model.covar_module.lengthscale = 1.0
    return fastvrf.gp_fit(RBF(1.0), x, y, NOISE), model.eval()


def _predictions(n: int, queries: tuple[int, ...], variance: str, shrink: int) -> Runs:
    """Predict again from a fitted process. GPyTorch keeps an exact root, as BoTorch has it do."""
    from gpytorch import settings

    n //= shrink
    random = RandomTensors()
    query = random.points(*queries, WIDTH)
    posterior, model = _fit_both(random, n)
    ours = partial(posterior.predict, query, variance)

    def theirs() -> tuple[Tensor, Tensor]:
        with settings.fast_pred_var(), settings.max_cholesky_size(n), settings.debug(False):
            normal = model(query)
            spread = normal.covariance_matrix if variance == "full" else normal.variance
            return normal.mean[..., None], spread

    torch.testing.assert_close(tuple(ours()), theirs(), atol=5e-3, rtol=0)
    return ours, theirs


def _samples(exact: bool | None, shrink: int) -> Runs:
    """Sample functions at many points. Both sides' spread must be near the posterior's variance."""
    from botorch.sampling.pathwise import draw_matheron_paths

    random = RandomTensors()
    posterior, model = _fit_both(random, 100)
    query = random.points(20_000 // shrink, WIDTH)

    def ours() -> Tensor:
        return posterior.sample(query, 64, exact=exact)[..., 0]

    def theirs() -> Tensor:
        return draw_matheron_paths(model, torch.Size([64]))(query)

    mean, variance = posterior.predict(query)
    for run in (ours, theirs):
        assert 0.7 < ((run() - mean[:, 0]).square() / variance).mean() < 1.4
    return ours, theirs


def _few_shot_ridges(shrink: int) -> Runs:
    """Predict at 300 queries for each of 16 ridges. Ours also makes its leave-one-out."""
    random = RandomTensors()
    bases = 4096 // shrink
    x = random.points(100, 256)
    query = random.points(300, 256)
    y = torch.eye(20).repeat(5, 1)
    omega = random.normal(bases, 256)
    bias = random.phases(bases)
    ridges = torch.logspace(-3, 1, 16)

    def ours() -> Tensor:
        z = fastvrf.rff_features(torch.cat([x, query]), omega, bias)
        grams = fastvrf.gram(Linear(), z, z[:100])
        return grams[100:] @ fastvrf.krr_path(grams[:100], y, ridges).alpha

    def theirs() -> Tensor:
        z, z_query = (math.sqrt(2 / bases) * torch.cos(p @ omega.T + bias) for p in (x, query))
        factors = torch.linalg.cholesky(z @ z.T + ridges[:, None, None] * torch.eye(100))
        return (z_query @ z.T) @ torch.cholesky_solve(y, factors)

    torch.testing.assert_close(ours(), theirs(), atol=1e-2, rtol=0)
    return ours, theirs


def _choice_of_ridge(shrink: int) -> Runs:
    """Go from the gram to the coefficients at the best ridge; himalaya by its five folds."""
    from himalaya.backend import set_backend
    from himalaya.kernel_ridge import KernelRidgeCV

    random = RandomTensors()
    x = random.points(3000 // shrink, 64)
    y = (x @ random.normal(64, 100)).sin() + random.normal(len(x), 100)
    gram = fastvrf.gram(RBF(1.0), x)
    ridges = torch.logspace(-3, 2, 20)
    set_backend("torch")

    def ours() -> tuple[Tensor, Tensor]:
        path = fastvrf.krr_path(gram, y, ridges)
        best = (path.leave_one_out - y).square().mean((1, 2)).argmin()
        return ridges[best], path.alpha[best]

    def theirs() -> tuple[Tensor, Tensor]:
        options = {"kernel": "precomputed", "solver_params": {"local_alpha": False}}
        model = KernelRidgeCV(ridges, **options).fit(gram, y)
        return model.best_alphas_[0], model.dual_coef_

    ridge, alpha = ours()
    their_ridge, _ = theirs()
    assert 0.5 < ridge / their_ridge < 2  # the same or the next
    torch.testing.assert_close(gram @ alpha + ridge * alpha, y, atol=1e-3, rtol=0)
    return ours, theirs


class Job(NamedTuple):
    """A row of the table."""

    title: str
    rival: str
    runs: Callable[[int], Runs]  # given what to divide its largest size by
    target: float | None = None


JOBS = {
    "more-queries": Job(
        "10 more queries with variances, n = 1,000",
        "GPyTorch",
        partial(_predictions, 1000, (10,), "diagonal"),
        target=2,
    ),
    "pairs-of-queries": Job(
        "256 pairs of queries with their joint variance, n = 200",
        "GPyTorch",
        partial(_predictions, 200, (256, 2), "full"),
    ),
    "default-samples": Job(
        "64 samples at 20,000 points, n = 100", "BoTorch, pathwise", partial(_samples, None)
    ),
    "estimated-samples": Job(
        "the same with `exact=False`", "BoTorch, pathwise", partial(_samples, False), target=15
    ),
    "few-shot-ridges": Job(
        "16 ridges, 20-way 5-shot, D = 4,096",
        "plain PyTorch, features once",
        _few_shot_ridges,
        target=1,
    ),
    "choice-of-ridge": Job(
        "choosing among 20 ridges, n = 3,000, C = 100", "himalaya", _choice_of_ridge, target=5
    ),
}


def cases(options: Options) -> Iterator[Case]:
    for name, job in JOBS.items():
        set_up = partial(_set_up, job, 10 if options.smoke else 1)
        yield Case(f"fit-once {name}", ["fastvrf", job.rival], set_up, _quiet_inference)


def _set_up(job: Job, shrink: int) -> Prepare:
    ours, theirs = job.runs(shrink)
    return timing_only({"fastvrf": ours, job.rival: theirs})


@contextmanager
def _quiet_inference(contender: str) -> Iterator[None]:
    """Turn off gradients, and BoTorch's warnings that it would rather have float64."""
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        yield


def tables(results: Results) -> list[str]:
    rows = []
    for name, found in by_case(results, "fit-once").items():
        job = JOBS[name]
        ours = milliseconds(found.get("fastvrf"))
        theirs = milliseconds(found.get(job.rival))
        rows.append([job.title, ours, job.rival, theirs, times_as_fast(ratio(found, job.rival))])
    head = ["job", "ms", "baseline", "its ms", "speed-up"]
    return [table("Milliseconds, once fitted", head, rows)]


def targets(results: Results) -> Iterator[Target]:
    for name, found in by_case(results, "fit-once").items():
        job = JOBS[name]
        if job.target and (speed_up := ratio(found, job.rival)):
            yield f"{name}, over {job.rival}", against_target(speed_up, job.target)


PART = Part(cases, tables, targets, cpu_only=True)
