"""Against implementations that share nothing with ours, in float64, to 1e-8."""

import itertools
import math

import pytest
import torch

import fastvrf
from fastvrf.covariances import (
    RBF,
    Cosine,
    GaussianSpectrum,
    Linear,
    Matern,
    Polynomial,
    SpectralMixture,
)
from tests.covariances.examples import Leaves

NOISE, LENGTHS = 0.05, [0.5, 1.0, 2.0]
_generator = torch.Generator().manual_seed(0)
X, Y, QUERY = (torch.randn(n, 3, generator=_generator, dtype=torch.float64) for n in (20, 20, 7))
EACH = X.new_tensor(LENGTHS)
each_backend = pytest.mark.parametrize("backend", [None, "reference"])


def assert_agrees(actual, expected):
    expected = [torch.as_tensor(value, dtype=torch.float64) for value in expected]
    torch.testing.assert_close(list(actual), expected, rtol=0, atol=1e-8)


def results(covariance, backend):
    """The mean, the variances, the covariance between queries and the likelihood."""
    return [
        *fastvrf.gp_predict(covariance, X, Y, QUERY, NOISE, backend=backend),
        fastvrf.gp_predict(covariance, X, Y, QUERY, NOISE, variance="full", backend=backend)[1],
        fastvrf.gp_log_marginal(covariance, X, Y, NOISE, backend=backend),
    ]


SCIKIT_LEARN = {
    "linear": (Linear(), lambda k: k.DotProduct(0, "fixed")),
    "cosine": (Cosine(), lambda k: k.PairwiseKernel(metric="cosine")),
    "polynomial": (Polynomial(3, 0.25), lambda k: k.DotProduct(0.5) ** 3),
    "rbf": (RBF(EACH), lambda k: k.RBF(LENGTHS)),
    "matern12": (Matern(EACH, nu=0.5), lambda k: k.Matern(LENGTHS, nu=0.5)),
    "matern32": (Matern(1.3, nu=1.5), lambda k: k.Matern(1.3, nu=1.5)),
    "matern52": (Matern(EACH), lambda k: k.Matern(LENGTHS, nu=2.5)),
    "combined": (
        2.0 * RBF(1.0) + Linear() * Matern(2.0),
        lambda k: 2.0 * k.RBF(1.0) + k.DotProduct(0, "fixed") * k.Matern(2.0, nu=2.5),
    ),
}


@each_backend
@pytest.mark.parametrize(("ours", "theirs"), SCIKIT_LEARN.values(), ids=SCIKIT_LEARN)
def test_scikit_learn(ours, theirs, backend):
    gp = pytest.importorskip("sklearn.gaussian_process")
    model = gp.GaussianProcessRegressor(theirs(gp.kernels), alpha=NOISE, optimizer=None)
    mean, spread = model.fit(X.numpy(), Y.numpy()).predict(QUERY.numpy(), return_cov=True)
    deviation = model.predict(QUERY.numpy(), return_std=True)[1][:, 0]
    expected = mean, deviation**2, spread[..., 0], model.log_marginal_likelihood_value_
    assert_agrees(results(ours, backend), expected)


def _with(kernel, **values):
    return kernel.double().initialize(**{key: X.new_tensor(v) for key, v in values.items()})


GPYTORCH = {
    "linear": (Linear(), lambda k: _with(k.LinearKernel(), variance=1)),
    "polynomial": (Polynomial(2, 0.5), lambda k: _with(k.PolynomialKernel(2), offset=[0.5])),
    "rbf": (RBF(EACH), lambda k: _with(k.RBFKernel(ard_num_dims=3), lengthscale=LENGTHS)),
    "matern32": (Matern(1.3, nu=1.5), lambda k: _with(k.MaternKernel(1.5), lengthscale=1.3)),
    "scaled matern52": (
        3.0 * Matern(0.8),
        lambda k: _with(k.ScaleKernel(_with(k.MaternKernel(), lengthscale=0.8)), outputscale=3),
    ),
}


@each_backend
@pytest.mark.parametrize(("ours", "theirs"), GPYTORCH.values(), ids=GPYTORCH)
def test_gpytorch(ours, theirs, backend):
    gpytorch = pytest.importorskip("gpytorch")
    kernel = theirs(gpytorch.kernels)

    class Process(gpytorch.models.ExactGP):
        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), kernel(x))

    likelihood = _with(gpytorch.likelihoods.GaussianLikelihood(), noise=[NOISE])
    models = [Process(X, y, likelihood) for y in Y.mT]
    total = sum(likelihood(model(X)).log_prob(model.train_targets) for model in models)
    posteriors = [model.eval()(QUERY) for model in models]
    mean, first = torch.stack([posterior.mean for posterior in posteriors], 1), posteriors[0]
    assert_agrees(results(ours, backend), [mean, first.variance, first.covariance_matrix, total])


@each_backend
def test_the_spectral_mixture_is_its_equation_written_out(backend):
    """GPyTorch's is a product of sums, and so no oracle for this sum of products."""
    p = Leaves()
    weights, means, variances = p(4)[0], p(4, 3)[0], p(4, 3)[0] / 100
    expected = X.new_zeros(len(X), len(QUERY))
    for i, j, q in itertools.product(range(len(X)), range(len(QUERY)), range(4)):
        lags = zip(
            (X[i] - QUERY[j]).tolist(), means[q].tolist(), variances[q].tolist(), strict=True
        )
        expected[i, j] += weights[q].item() * math.prod(
            math.exp(-2 * math.pi**2 * tau**2 * v) * math.cos(2 * math.pi * tau * mu)
            for tau, mu, v in lags
        )
    gram = fastvrf.gram(SpectralMixture(weights, means, variances), X, QUERY, backend=backend)
    assert_agrees([gram], [expected])


def test_random_features_tend_to_the_gaussian_spectrum():
    p, count = Leaves(), 100_000
    x, mean, std = p(6, 3), p(3), p(3)
    draws = torch.randn(count, 3, generator=p.generator, dtype=x.dtype)
    bias = math.tau * torch.rand(count, generator=p.generator, dtype=x.dtype)
    estimate = fastvrf.rff_gram(x, fastvrf.GaussianBases(mean, std, draws), bias)
    error = estimate - fastvrf.gram(GaussianSpectrum(mean, std), x)
    assert error.abs().max() < 5 / count**0.5  # five standard errors
