"""The variances and samples of ``solver="cg"``, by each route, against the Cholesky posterior."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

import fastvrf
from fastvrf.covariances import RBF, Matern
from fastvrf.ops.exact.iterative import preconditioner, variances
from tests.covariances.examples import WIDTH, Leaves, every_example

DOUBLE = torch.float64


@pytest.fixture
def as_if_large(monkeypatch):
    """Small problems take the routes of large ones."""
    monkeypatch.setattr(variances, "FACTORED", 16)
    monkeypatch.setattr(variances, "NEIGHBORS", {4: 0.0, 8: 0.98, 16: 0.85})
    monkeypatch.setattr(preconditioner, "BLOCK", 4)
    monkeypatch.setattr(preconditioner, "MOST_RANK", 8)


def both(*arguments, tolerance=1e-3, **rows):
    iterative = fastvrf.gp_fit(*arguments, solver="cg", tolerance=tolerance, **rows)
    return iterative, fastvrf.gp_fit(*arguments, **rows)


def line(n, m):
    x = torch.rand(n, 1, generator=torch.Generator().manual_seed(0), dtype=DOUBLE)
    return 4 * x, (4 * x).sin(), torch.linspace(-1, 5, m, dtype=DOUBLE)[:, None]


@every_example
def test_every_covariance_has_the_means_and_joint_variances(example, as_if_large):
    p = Leaves()
    posteriors = both(
        example(p), p(30, WIDTH), p(30, 2), p() / 9, sample_weight=p(30), tolerance=1e-10
    )
    query = p(5, WIDTH)
    found, expected = (posterior.predict(query, "full") for posterior in posteriors)
    close = {"rtol": 1e-5, "atol": 1e-6}
    torch.testing.assert_close(found, expected, **close)
    torch.testing.assert_close(p.gradients(*found), p.gradients(*expected), **close)


@every_example
@pytest.mark.filterwarnings("ignore:the variances of")
@pytest.mark.parametrize("solvable", [0, 100], ids=["neighbors alone", "with solves"])
def test_no_variance_is_too_small(example, solvable, as_if_large, monkeypatch):
    monkeypatch.setattr(variances, "SOLVABLE", solvable)
    p = Leaves()
    covariance = example(p)
    rows = {"mask": p(40) > 0.4, "sample_weight": p(40) ** 8}
    posteriors = both(covariance, p(40, WIDTH), p(40, 1), 0.01, **rows)
    query = 3 * p(20, WIDTH) - 1
    found, exact = (posterior.predict(query).variance for posterior in posteriors)
    assert (found >= exact * (1 - 1e-9)).all()
    assert (found < covariance(query, query).diagonal(dim1=-2, dim2=-1)).all()


def test_a_function_with_tasks_of_its_own_has_each_ones_variance(as_if_large):
    scales = torch.tensor([1.0, 5.0, 9.0], dtype=DOUBLE)[:, None, None]
    x, y, query = line(60, 7)
    posteriors = both(lambda a, b: scales * Matern(0.3, nu=0.5)(a, b), x, y, 1e-3)
    found, exact = (posterior.predict(query).variance for posterior in posteriors)
    torch.testing.assert_close(found, exact, rtol=0.01, atol=0)


def test_variances_from_neighbors_have_their_own_gradients(as_if_large):
    x, y, query = line(40, 3)

    def variance(lengthscale, x, query, noise):
        posterior = fastvrf.gp_fit(Matern(lengthscale, nu=0.5), x, y, noise, solver="cg")
        return posterior.predict(query).variance

    inputs = torch.ones(1, dtype=DOUBLE), x, query, torch.tensor(0.01, dtype=DOUBLE)
    inputs = [tensor.requires_grad_() for tensor in inputs]
    assert torch.autograd.gradcheck(
        variance, inputs, eps=1e-4, rtol=0.02, atol=1e-3, fast_mode=True
    )


def test_crowded_queries_are_solved_for_or_warned_of(as_if_large, monkeypatch):
    x, y, query = line(500, 9)
    iterative, exact = both(RBF(1.0), x, y, 0.5)
    expected = exact.predict(query[2:-2]).variance
    torch.testing.assert_close(iterative.predict(query[2:-2]).variance, expected, rtol=0.01, atol=0)
    monkeypatch.setattr(variances, "SOLVABLE", 499)
    with pytest.warns(UserWarning, match="5 queries may be much too large"):
        assert (iterative.predict(query[2:-2]).variance > expected).all()


@pytest.mark.parametrize("covariance", [RBF(2.0), Matern(2.0), RBF(0.5)])
def test_copies_of_the_nearest_point_do_not_hide_the_others(covariance):
    sites = torch.arange(7, dtype=DOUBLE)[:, None]
    x, query = sites.repeat(600, 1), torch.tensor([[0.4], [2.4], [3.3], [7.0]], dtype=DOUBLE)
    found = fastvrf.gp_fit(covariance, x, x.sin(), 0.01, solver="cg").predict(query).variance
    exact = fastvrf.gp_predict(covariance, sites, sites.sin(), query, 0.01 / 600).variance
    torch.testing.assert_close(found.sqrt(), exact.sqrt(), rtol=0.1, atol=0)


def test_a_function_is_never_given_no_points(as_if_large):
    def covariance(a, b):
        assert a.numel() > 0
        return Matern(0.01, nu=0.5)(a, b)

    x, y, query = line(60, 3)
    iterative, exact = both(covariance, x, y, 1e-3)
    torch.testing.assert_close(iterative.predict(query)[1], exact.predict(query)[1])


def test_a_bad_query_spoils_no_other(as_if_large):
    x, y, query = line(60, 6)
    posterior = fastvrf.gp_fit(Matern(0.3), x, y, 0.01, solver="cg")
    bad = torch.tensor([[torch.nan], [1e30]], dtype=DOUBLE)
    found = posterior.predict(torch.cat([bad, query]))
    for part, expected in zip(found, posterior.predict(query), strict=True):
        assert part[0].isnan().all()
        torch.testing.assert_close(part[2:], expected)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("noise", [0.1, 1e-7])
def test_samples_have_the_posteriors_mean_and_covariance(exact, noise, monkeypatch):
    monkeypatch.setattr(variances, "FACTORED", 16)
    monkeypatch.setattr(preconditioner, "MOST_RANK", 32)
    x, y, query = line(80, 12)
    iterative, factored = both(2.0 * Matern(1.0) + 0.5, x, y, noise, tolerance=1e-6)
    mean, spread = factored.predict(query, "full")
    draws = iterative.sample(query, 2000, torch.Generator().manual_seed(0), exact=exact)[..., 0]
    scaled = (draws - mean.T) / spread.diagonal().sqrt()
    correlations = spread / spread.diagonal().sqrt() / spread.diagonal().sqrt()[:, None]
    assert scaled.mean(0).abs().max() < 0.1
    assert (scaled.T.cov() - correlations).abs().max() < 0.15


@pytest.mark.parametrize("exact", [True, False])
def test_samples_are_differentiable(exact, as_if_large):
    x, y, query = line(20, 3)

    def draws(lengthscale, y, query, noise):
        posterior = fastvrf.gp_fit(RBF(lengthscale), x, y, noise, solver="cg", tolerance=1e-12)
        return posterior.sample(query, 2, torch.Generator().manual_seed(0), exact=exact)

    inputs = torch.ones(1, dtype=DOUBLE), y, query, torch.tensor(0.1, dtype=DOUBLE)
    assert torch.autograd.gradcheck(draws, [t.requires_grad_() for t in inputs], fast_mode=True)


@pytest.mark.skipif("FASTVRF_DATA" not in os.environ, reason="needs FASTVRF_DATA")
@pytest.mark.parametrize(
    ("name", "covariance", "noise"),
    [("kin40k", Matern(3.5), 1e-3), ("protein", Matern(2.0, nu=0.5), 0.06)],
)
def test_standard_deviations_are_within_a_tenth_on_real_data(name, covariance, noise):
    path = Path(os.environ["FASTVRF_DATA"], "uci", name, "data.csv.gz")
    table = torch.from_numpy(np.loadtxt(path, delimiter=",", max_rows=5030))
    seen, new = ((table - table.mean(0)) / table.std(0)).split(5000)
    posteriors = both(covariance, seen[:, :-1], seen[:, -1:], noise)
    found, exact = (posterior.predict(new[:, :-1]).variance.sqrt() for posterior in posteriors)
    assert ((exact <= found) & (found < 1.1 * exact)).all()
