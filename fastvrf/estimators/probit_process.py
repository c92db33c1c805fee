"""Gaussian process classification with a probit likelihood, as one member of an average.

Two classes need one latent function. More need one each, against the rest, as tasks of a batch.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from fastvrf import gp_fit, gp_optimize
from fastvrf.covariances import Covariance
from fastvrf.estimators import priors
from fastvrf.estimators.hyperparameters import COVARIANCES, LINEAR, Hyperparameters
from fastvrf.estimators.input_transform import fit_input_transform
from fastvrf.estimators.propagation import Labels, Latent, Sites, left_out, matched_sites
from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.samples import rows_to_search, searched_points
from fastvrf.estimators.search import SEARCH_TOLERANCE, varying_columns
from fastvrf.estimators.solver import Prediction
from fastvrf.estimators.support_set import SupportSet
from fastvrf.ops.exact.posterior import GaussianProcess

ROUNDS = 2  # of finding the sites, and then the hyperparameters that suit them
SWEEPS_IN_A_ROUND = 3
MOST_SWEEPS = 12
VARIANCE_POINTS = 256  # points that stand for all in the variance of a query
OFFSET_VARIANCE = 1.0  # of a latent function's constant part


class ProbitSettings(NamedTuple):
    """All that defines the latent functions' priors."""

    shared: Hyperparameters  # of which the scaling, the warp and the covariance's name count
    variances: Tensor  # [T]
    lengthscales: Tensor  # [T, d'], of the warped features
    guess: Callable[[Tensor], Latent] | None = None  # at warped points; the sites start from it

    def kernel_function(self) -> Covariance:
        """The covariance of the latent functions, without their constant parts."""
        return self.variances * COVARIANCES[self.shared.covariance](self.lengthscales)


class ProbitProcess:
    """A ``Member`` whose means are the classes' probabilities.

    Attributes:
        variance_posterior: gives the variances. It is on ``VARIANCE_POINTS`` points at most.
    """

    KIND = "probit"

    def __init__(
        self, support: SupportSet, settings: ProbitSettings, sites: Sites | None = None
    ) -> None:
        self.support = support
        self.settings = settings
        self.hyperparameters = settings.shared
        self.transform = fit_input_transform(settings.shared, support)
        self.points = self.transform(support.points)
        self.labels = _labels(support)
        kernel = settings.kernel_function() + OFFSET_VARIANCE
        if sites is None:
            assert settings.guess is not None
            start = matched_sites(settings.guess(self.points), self.labels.signs)
            sites = self.labels.propagate(kernel, self.points, start, MOST_SWEEPS)
        self.sites = sites
        self.posterior = self.labels.posterior(kernel, self.points, sites)
        self.variance_posterior = self.posterior
        if len(support) > VARIANCE_POINTS:
            weights = sites.precisions * self.labels.counts
            self.variance_posterior = _thinned_posterior(kernel, self.points, weights)

    def refitted(self, support: SupportSet) -> Self:
        return type(self)(support, self.settings)

    def predict(self, query: Tensor) -> Prediction:
        points = self.transform(query)
        mean = self.posterior.predict(points, None).mean[..., 0]
        return _as_prediction(Latent(mean, self._variance(points)))

    def mean(self, query: Tensor) -> Tensor:
        return self.predict(query).mean

    def hold_out(self) -> Prediction:
        return self._held_out

    def keep_means_only(self) -> None:
        self.posterior = self.posterior._for_means()
        self.settings = self.settings._replace(guess=None)  # which holds the search's factors

    def describe(self) -> str:
        return f"probit, {self.hyperparameters.describe()}"

    def to_record(self) -> ModelRecord:
        tensors = {"variances": self.settings.variances, "lengthscales": self.settings.lengthscales}
        return self.hyperparameters.to_record() | ModelRecord(
            {"kind": self.KIND}, tensors | self.sites._asdict()
        )

    @classmethod
    def from_record(cls, record: ModelRecord, support: SupportSet) -> Self:
        tensors = record.tensors
        shared = Hyperparameters.from_record(record)
        settings = ProbitSettings(shared, tensors["variances"], tensors["lengthscales"])
        return cls(support, settings, Sites(tensors["precisions"], tensors["shifts"]))

    @cached_property
    def _held_out(self) -> Prediction:
        """The result of ``hold_out``, which both the shares and the temperature are fitted to."""
        kept = self.labels.counts * (1 - 1 / self.support.copies)
        mean, variance = left_out(self.posterior, self.sites, kept)
        if self.variance_posterior is not self.posterior:
            # Calibration has to see the variances that queries will get.
            variance = variance.maximum(self._variance(self.points))
        return _as_prediction(Latent(mean, variance))

    def _variance(self, points: Tensor) -> Tensor:
        """The latent functions' variances at warped points, ``[T, m]``."""
        variance = self.variance_posterior.predict(points).variance
        assert variance is not None
        return variance


def latent_functions(support: SupportSet) -> int:
    """How many latent functions the classes need."""
    classes = len(support.prior_mean)
    return 1 if classes == 2 else classes


def tune_probit(start: Hyperparameters, support: SupportSet, groups: Tensor) -> ProbitSettings:
    """The most probable variances and lengthscales, by turns with the sites.

    At the right sites, their regression's marginal likelihood has the slopes of the labels' own.
    """
    tasks = latent_functions(support)
    most = int(searched_points(support) / tasks ** (1 / 3))
    rows = rows_to_search(support, torch.arange(len(support)), most)
    transform = fit_input_transform(start, support)
    x = transform(support.points[rows])
    warped_groups = groups[transform.warp.sources]
    signs, counts = _labels(support)
    labels = Labels(signs[:, rows], counts[rows])
    is_linear = start.covariance == LINEAR
    columns = varying_columns(x, warped_groups)

    def log_prior(kernel: Any, noise: Tensor) -> Tensor:
        if is_linear:
            return priors.PROBIT_VARIANCE(kernel.scale)
        lengthscales = kernel.covariance.lengthscale[..., columns]
        return priors.PROBIT_VARIANCE(kernel.scale) + priors.of_lengthscales(lengthscales)

    variances = x.new_full((tasks,), priors.PROBIT_VARIANCE.median)
    settings = ProbitSettings(start, variances, x.new_full((tasks, x.shape[1]), start.bandwidth))
    sites = labels.first_sites()
    for _ in range(ROUNDS):
        kernel = settings.kernel_function()
        sites = labels.propagate(kernel + OFFSET_VARIANCE, x, sites, SWEEPS_IN_A_ROUND)
        posterior = labels.posterior(kernel + OFFSET_VARIANCE, x, sites)
        offsets = OFFSET_VARIANCE * posterior._alpha.sum(-2, keepdim=True)
        best = gp_optimize(
            kernel,
            x,
            sites.means[..., None] - offsets,
            1.0,
            fixed=["noise_variance"],
            log_prior=log_prior,
            sample_weight=sites.precisions * labels.counts,
            groups=warped_groups,
            tolerance=SEARCH_TOLERANCE,
            guess=False,
        )
        found: Any = best.covariance
        settings = settings._replace(variances=found.scale, guess=partial(_latent, best, offsets))
        if not is_linear:
            settings = settings._replace(lengthscales=found.covariance.lengthscale)
    return settings


def _labels(support: SupportSet) -> Labels:
    """The support's labels, for each latent function."""
    signs = 2 * support.targets.T[-latent_functions(support) :] - 1
    return Labels(signs, support.counts)


def _thinned_posterior(kernel: Covariance, x: Tensor, weights: Tensor) -> GaussianProcess:
    """A small posterior with about the same variances: points are drawn by their weights."""
    shares = weights.sum(1, keepdim=True) / VARIANCE_POINTS
    marks = shares * (torch.arange(VARIANCE_POINTS) + 0.5)
    points = x[torch.searchsorted(weights.cumsum(1), marks)]
    return gp_fit(kernel, points, x.new_zeros(VARIANCE_POINTS, 1), 1 / shares[:, 0])


def _latent(posterior: GaussianProcess, offsets: Tensor, points: Tensor) -> Latent:
    """The posterior at these points, with constants ``[T, 1, 1]`` added to its means."""
    mean, variance = posterior.predict(points)
    assert variance is not None
    return Latent((mean + offsets)[..., 0], variance)


def _as_prediction(latent: Latent) -> Prediction:
    """The classes' probabilities, which add up to 1. They have no variance of their own."""
    probits = latent.probit.T
    if probits.shape[1] == 1:
        probits = torch.cat([-probits, probits], 1)
    probabilities = torch.special.log_ndtr(probits).softmax(1)
    return Prediction(probabilities, probabilities.new_ones(len(probabilities)))
