"""DKT: Patacchiola et al., "Bayesian Meta-Learning for the Few-Shot Setting via Deep Kernels"."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from fastvrf.data.episodes import Episode, Tasks, TaskShape
from fastvrf.errors import InputError, named
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.losses import one_hot
from fastvrf.methods.method import BayesianMethod, Outcome
from fastvrf.methods.options import MethodOptions, Values, option
from fastvrf.methods.placement import like_weights
from fastvrf.nn.gp_head import GPHead
from fastvrf.nn.learned_covariances import COMPONENTS, COVARIANCES, Choice, require_covariance
from fastvrf.nn.task_scale import TaskScale, misfit

CLASS_NOISE = 0.1  # the variance about the targets ±1
CLASS_RATE = 0.1  # of the process's parameters, over the backbone's
# Among more classes, targets ±1 vary so little beside the noise that the likeliest features are
# of low rank. So training scales them to be as strong as at this way.
PAPERS_WAY = 5
FIRST_NOISE = 0.1  # in regression, as a share of the targets' variance
VARIANCE_RATE = 10.0  # of the noise and the output scale, which must keep up with the backbone
# Not a mixture's weights: its components would die before they had found their frequencies.
VARIANCES = ("head.raw_noise", "head.covariance.raw_scale", "task_scale.")


def default_covariance(has_classes: bool) -> str:
    """Return the name of the paper's best kernel function for this kind of task."""
    return "bncossim" if has_classes else "spectral"


def _checked_covariance(choice: Choice | None) -> Choice | None:
    if choice is not None:
        require_covariance(choice)
    return choice


@dataclass(frozen=True, kw_only=True)
class DKTOptions(MethodOptions):
    covariance: Choice | None = option(  # noqa: RUF009
        "The kernel function, or module:Name; by default bncossim or spectral.",
        None,
        choices=COVARIANCES,
        parse=_checked_covariance,
    )
    adapt_variance: bool = option(
        "Regression: scale each task's variance by its fit.", False, example="sine"
    )

    def implied(self, data: DataSpec, backbone: nn.Module) -> Values:
        if self.covariance is None:
            return {"covariance": default_covariance(data.has_classes)}
        return {}


class DKT(BayesianMethod):
    """An exact Gaussian process on a backbone's features, trained on its marginal likelihood.

    Classes are regression on targets ±1, one against the rest; the posterior means are the logits.
    In regression the process works in units of the training targets' spread, so yours may be any.

    Args:
        backbone: any module from ``[N, *input]`` to features ``[N, ...]``.
        covariance: the kernel function. One of ``"rbf"``, ``"matern"``, ``"matern-1.5"``,
            ``"matern-0.5"``, ``"linear"``, ``"poly1"``, ``"poly2"``, ``"cossim"``, ``"bncossim"``
            and ``"spectral"``, or your own ``k(x, x2)``, which may be a module with parameters.
            By default ``"bncossim"`` for classes and ``"spectral"`` for regression.
        adapt_variance: for regression, widen or narrow each task's variance by how well its
            support fits. On in the default recipes; False gives the Gaussian process's own, as in
            the paper.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the fastest.
    """

    Options = DKTOptions
    method_name = "dkt"
    takes_turns = False

    def __init__(
        self,
        backbone: nn.Module,
        covariance: Choice | None = None,
        *,
        adapt_variance: bool | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(backbone, covariance=covariance, adapt_variance=adapt_variance)
        self._backend = backend
        self._was_loaded = False  # loaded weights keep their units, even the raw ones
        self.task_scale: TaskScale | None = None

    def build(self, data: DataSpec) -> None:
        covariance = self.options.covariance
        if self.options.adapt_variance and data.has_classes:
            raise InputError(f"{named('adapt_variance')} is for regression; leave it out")
        self.width = data.width
        self.has_classes = data.has_classes
        self.norm = nn.BatchNorm1d(self.width) if covariance == "bncossim" else nn.Identity()
        noise = CLASS_NOISE if data.has_classes else None
        self.head = GPHead(covariance, noise, self._backend, width=self.width)
        self.mean = None if data.has_classes else nn.Parameter(torch.zeros(()))
        if not data.has_classes:
            nn.init.constant_(self.head.raw_noise, math.log(math.expm1(FIRST_NOISE)))
        if self.options.adapt_variance:
            self.task_scale = TaskScale()
        # For each pair of points: the reference builds the mixture's every factor.
        self.pair_floats = 3 * COMPONENTS * self.width if covariance == "spectral" else 4

    def encode(self, inputs: Tensor) -> Tensor:
        return self.norm(super().encode(inputs))

    def forward_embedded(self, embedded: Episode) -> Outcome:
        """Return the negative log-likelihood of support and queries, per point and output."""
        support, support_y, query, query_y = embedded
        strength = 1.0
        if self.has_classes:
            query_y = one_hot(query_y, support_y)
            strength = math.sqrt(support_y.shape[-1] / PAPERS_WAY)
        y, _ = self._centered(torch.cat([support_y, query_y], 1))
        evidence = self.head.log_marginal(torch.cat([support, query], 1), strength * y)
        losses = {"marginal": -evidence.sum() / y.numel()}
        if self.task_scale is None:
            with torch.no_grad():
                return Outcome(self.predict_embedded(support, support_y, query), losses)
        with torch.no_grad():  # the queries' likelihood has a gradient for the scale alone
            mean, variance = self._gaussian(support, support_y, query)
            support_misfit = self._misfit(support, support_y)
        variance = variance * self.task_scale(support_misfit, support_y)
        losses["variance"] = ((query_y - mean).square() / variance + variance.log()).mean() / 2
        return Outcome(mean, losses)

    def predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        y, mean = self._centered(support_y)
        return mean + self.head(support, y, query)[0]

    def predict_embedded_variance(
        self, support: Tensor, support_y: Tensor, query: Tensor
    ) -> tuple[Tensor, Tensor]:
        mean, variance = self._gaussian(support, support_y, query)
        if self.task_scale:
            variance = variance * self.task_scale(self._misfit(support, support_y), support_y)
        return mean, variance

    def sample(
        self,
        support_x: Tensor,
        support_y: Tensor,
        query_x: Tensor,
        count: int,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Draw the function whose mean ``predict`` gives, without noise: ``[count, T, m, C]``.

        Args:
            support_x: each task's support inputs, ``[T, n, *input]``.
            support_y: their one-hot or real targets, ``[T, n, C]``.
            query_x: the inputs that each draw is joint over, ``[T, m, *input]``.
            count: the number of draws.
            generator: the source of randomness; by default torch's own.
        """
        support, query = self.task_features(support_x, support_y, query_x)
        y, mean = self._centered(self._standardized(support_y))
        draws = self.head.sample(support, y, query, count, generator)
        if self.task_scale:
            fitted = self.head(support, y, query)[0]
            spread = self.task_scale(misfit(self.head, support, y), y).sqrt()
            draws = fitted + (draws - fitted) * spread
        return self._in_users_units(mean + draws)

    def learning_rate_factor(self, parameter: str) -> float:
        if self.has_classes:
            return CLASS_RATE if parameter.startswith("head.") else 1.0
        return VARIANCE_RATE if parameter.startswith(VARIANCES) and self.standardizer else 1.0

    def floats_per_task(self, shape: TaskShape) -> int:
        if self.head.backend == "reference":  # the others never hold the queries' gram whole
            return self.cost_per_task(shape)
        support = shape.way * shape.shot
        points = shape.way * (shape.shot + shape.queries)
        return points * (3 * self.width + 2 * shape.way) + support**2 * self.pair_floats

    def cost_per_task(self, shape: TaskShape) -> int:
        support = shape.way * shape.shot
        points = shape.way * (shape.shot + shape.queries)
        return points * (3 * self.width + shape.way + support * self.pair_floats)

    def scales_targets(self) -> bool:
        return not self.has_classes and (not self._was_loaded or self._is_untrained())

    def fit_target_units(self, tasks: Tasks) -> None:
        if self.mean is None or not (self.scales_targets() or self.standardizer):
            return
        standardizer = self.add_standardizer()
        if not standardizer.fitted and self.mean.requires_grad:
            nn.init.zeros_(self.mean)  # whatever it has learned is in the raw units
        if self._is_untrained():
            standardizer.fitted.fill_(False)
        standardizer.fit_targets(tasks)

    def _is_untrained(self) -> bool:
        """Return whether the prior mean is still 0. Any step of an optimizer moves it."""
        if not self.is_built or self.mean is None:
            return False
        return self.mean.is_meta or (self.mean.requires_grad and bool(self.mean == 0))

    def _match_parts(self, parts: set[str], is_state_dict: bool) -> None:
        """Take on the weights' ``adapt_variance``, and their units, which may be the raw ones."""
        super()._match_parts(parts, is_state_dict)
        if not self.is_built:
            return
        if "task_scale" in parts and self.task_scale is None:
            with like_weights(self):
                self.task_scale = TaskScale()
        if "mean" in parts and (is_state_dict or self._is_untrained()):
            self._was_loaded = True
            if "standardizer" not in parts:
                self.standardizer = None
            if "task_scale" not in parts:
                self.task_scale = None
        self.options = replace(self.options, adapt_variance=self.task_scale is not None)

    def _gaussian(self, support: Tensor, support_y: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """Return the process's own mean and variance of an observation, before any task scale."""
        y, mean = self._centered(support_y)
        fitted, latent = self.head(support, y, query, "diagonal")
        return mean + fitted, (latent + self.head.noise_variance)[..., None].expand_as(fitted)

    def _misfit(self, support: Tensor, support_y: Tensor) -> Tensor:
        """Return how surprising each task's support is to the process."""
        return misfit(self.head, support, self._centered(support_y)[0])

    def _centered(self, y: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return the targets less their prior mean, and that mean."""
        if self.mean is not None:
            return y - self.mean, self.mean
        mean = 2 / y.shape[-1] - 1  # of targets ±1, when one class in `way` has +1
        return 2 * y - 1 - mean, mean
