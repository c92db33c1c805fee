"""Posteriors and ridge paths against the libraries that keep what they have fitted."""

import argparse
import math
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import gpytorch
import torch
from botorch.models import SingleTaskGP
from botorch.sampling.pathwise import draw_matheron_paths
from himalaya.backend import set_backend
from himalaya.kernel_ridge import KernelRidgeCV
from torch import Tensor

import fastvrf
from bench import machine
from fastvrf.covariances import RBF, Linear
from fastvrf.diagnostics.memory import warm_allocator
from fastvrf.ops.exact.posterior import GaussianProcess

NOISE, WIDTH = 0.01, 8
Run = Callable[[], object]


class Race(NamedTuple):
    """Both sides have been run once, and their answers compared."""

    job: str
    ours: Run
    rival: str
    theirs: Run
    target: float | None = None


def points(*shape: int, width: int = WIDTH) -> Tensor:
    return torch.randn(*shape, width) / math.sqrt(width)


def processes(n: int) -> tuple[GaussianProcess, SingleTaskGP]:
    """The same one twice. BoTorch's model is GPyTorch's ``ExactGP``."""
    x = points(n)
    y = (3 * x).sin().sum(1, keepdim=True)
    model = SingleTaskGP(
        x,
        y,
        likelihood=gpytorch.likelihoods.GaussianLikelihood(),
        covar_module=gpytorch.kernels.RBFKernel(),
        mean_module=gpytorch.means.ZeroMean(),
        outcome_transform=None,
    )
    model.likelihood.noise, model.covar_module.lengthscale = NOISE, 1.0
    return fastvrf.gp_fit(RBF(1.0), x, y, NOISE), model.eval()


def prediction(job: str, n: int, query: Tensor, variance: str, target: float | None) -> Race:
    """GPyTorch keeps an exact root of the inverse, as BoTorch has it do."""
    posterior, model = processes(n)

    def theirs() -> tuple[Tensor, Tensor]:
        settings = gpytorch.settings
        with settings.fast_pred_var(), settings.max_cholesky_size(n), settings.debug(False):
            normal = model(query)
            spread = normal.covariance_matrix if variance == "full" else normal.variance
            return normal.mean[..., None], spread

    torch.testing.assert_close(
        tuple(posterior.predict(query, variance)), theirs(), atol=5e-3, rtol=0
    )
    return Race(job, lambda: posterior.predict(query, variance), "GPyTorch", theirs, target)


def repeated_prediction(shrink: int) -> Race:
    job = "10 more queries with variances, n = 1,000"
    return prediction(job, 1000 // shrink, points(10), "diagonal", 2)


def pairs_of_queries(shrink: int) -> Race:
    job = "256 pairs of queries with their joint variance, n = 200"
    return prediction(job, 200 // shrink, points(256, 2), "full", None)


def samples(job: str, exact: bool | None, target: float | None, shrink: int) -> Race:
    (posterior, model), query = processes(100), points(20_000 // shrink)
    runs = (
        lambda: posterior.sample(query, 64, exact=exact)[..., 0],
        lambda: draw_matheron_paths(model, torch.Size([64]))(query),
    )
    mean, variance = posterior.predict(query)
    for run in runs:
        assert 0.7 < ((run() - mean[:, 0]).square() / variance).mean() < 1.4
    return Race(job, runs[0], "BoTorch, pathwise", runs[1], target)


def default_samples(shrink: int) -> Race:
    """Ours are in float64 and have each query's exact variance, which BoTorch's only estimate."""
    return samples("64 samples at 20,000 points, n = 100", None, None, shrink)


def unscaled_samples(shrink: int) -> Race:
    return samples("the same with `exact=False`", False, 15, shrink)


def few_shot_ridges(shrink: int) -> Race:
    """Predictions at 300 queries for each ridge. Ours also makes its leave-one-out."""
    x, query, y = points(100, width=256), points(300, width=256), torch.eye(20).repeat(5, 1)
    bases, ridges = 4096 // shrink, torch.logspace(-3, 1, 16)
    omega, bias = torch.randn(bases, 256), math.tau * torch.rand(bases)

    def ours() -> Tensor:
        z = fastvrf.rff_features(torch.cat([x, query]), omega, bias)
        grams = fastvrf.gram(Linear(), z, z[:100])
        return grams[100:] @ fastvrf.krr_path(grams[:100], y, ridges).alpha

    def theirs() -> Tensor:
        z, z_query = (math.sqrt(2 / bases) * torch.cos(p @ omega.T + bias) for p in (x, query))
        factors = torch.linalg.cholesky(z @ z.T + ridges[:, None, None] * torch.eye(100))
        return (z_query @ z.T) @ torch.cholesky_solve(y, factors)

    torch.testing.assert_close(ours(), theirs(), atol=1e-2, rtol=0)
    return Race(
        "16 ridges, 20-way 5-shot, D = 4,096", ours, "plain torch, features once", theirs, 1
    )


def choice_of_ridge(shrink: int) -> Race:
    """From the gram to the coefficients at the best ridge; himalaya's by its default five folds."""
    x, ridges = points(3000 // shrink, width=64), torch.logspace(-3, 2, 20)
    gram, y = fastvrf.gram(RBF(1.0), x), (x @ torch.randn(64, 100)).sin() + torch.randn(len(x), 100)
    set_backend("torch")

    def ours() -> tuple[Tensor, Tensor]:
        path = fastvrf.krr_path(gram, y, ridges)
        best = (path.leave_one_out - y).square().mean((1, 2)).argmin()
        return ridges[best], path.alpha[best]

    def theirs() -> tuple[Tensor, Tensor]:
        options = {"kernel": "precomputed", "solver_params": {"local_alpha": False}}
        model = KernelRidgeCV(ridges, **options).fit(gram, y)
        return model.best_alphas_[0], model.dual_coef_

    (ridge, alpha), (their_ridge, _) = ours(), theirs()
    assert 0.5 < ridge / their_ridge < 2  # the same or the next
    torch.testing.assert_close(gram @ alpha + ridge * alpha, y, atol=1e-3, rtol=0)
    return Race("choosing among 20 ridges, n = 3,000, C = 100", ours, "himalaya", theirs, 5)


RACES = {  # and their turns
    repeated_prediction: 200,
    pairs_of_queries: 50,
    default_samples: 7,
    unscaled_samples: 7,
    few_shot_ridges: 50,
    choice_of_ridge: 3,
}


@torch.no_grad()
def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.fit_once", description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="small problems, to test the harness")
    args = parser.parse_args(arguments)
    torch.manual_seed(0)
    warm_allocator()
    print(f"torch {torch.__version__}, threads: {torch.get_num_threads()}\n")
    print("| job | ms | rival | its ms | speed-up |\n" + "| --- " * 5 + "|")
    for prepare, turns in RACES.items():
        with warnings.catch_warnings(action="ignore"):  # BoTorch would rather have float64
            job, ours, rival, theirs, target = prepare(10 if args.smoke else 1)
            own, other = machine.in_turns(
                [ours, theirs], 1 if args.smoke else turns, time.perf_counter
            )
        ratio = f"{other / own:.1f}×{machine.verdict(target, other >= (target or 0) * own)}"
        print(f"| {job} | {1e3 * own:,.2f} | {rival} | {1e3 * other:,.2f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
