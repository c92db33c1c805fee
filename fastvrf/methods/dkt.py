"""DKT: Patacchiola et al., "Bayesian Meta-Learning for the Few-Shot Setting via Deep Kernels"."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from fastvrf.data.episodes import Episode, Tasks, TaskShape
from fastvrf.errors import InputError, named
from fastvrf.methods.data_spec import DataSpec, like_weights
from fastvrf.methods.method import BayesianMethod, Outcome, one_hot
from fastvrf.methods.own_parts import name_of
from fastvrf.nn.gp_head import GPHead
from fastvrf.nn.learned_covariances import COMPONENTS, Choice, require_covariance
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
            support fits. On by default; False gives the Gaussian process's own, as in the paper.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the fastest.
    """

    _takes_turns = False
    _adapt_variance: bool | None = None
    _stored = True  # its weights were loaded; if they were trained without units, they stay so

    def __init__(
        self,
        backbone: nn.Module,
        covariance: Choice | None = None,
        *,
        adapt_variance: bool | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(backbone)
        if covariance is not None:
            require_covariance(covariance)
        self._choices = (covariance, backend)  # in a tuple, so that a module is not yet a child
        self._adapt_variance = adapt_variance
        self._stored = False

    def build(self, data: DataSpec) -> None:
        if self._adapt_variance and data.has_classes:
            raise InputError(f"{named('adapt_variance')} is for regression; leave it out")
        chosen, backend = self._choices
        covariance = default_covariance(data.has_classes) if chosen is None else chosen
        self.width, self.has_classes = data.width, data.has_classes
        self.norm = nn.BatchNorm1d(self.width) if covariance == "bncossim" else nn.Identity()
        noise = CLASS_NOISE if data.has_classes else None
        self.head = GPHead(covariance, noise, backend, width=self.width)
        self.mean = None if data.has_classes else nn.Parameter(torch.zeros(()))
        if not data.has_classes:
            nn.init.constant_(self.head.raw_noise, math.log(math.expm1(FIRST_NOISE)))
            if self._adapt_variance is not False:
                self.task_scale = TaskScale()
        # For each pair of points: the reference builds the mixture's every factor.
        self.pair_floats = 3 * COMPONENTS * self.width if covariance == "spectral" else 4

    def encode(self, inputs: Tensor) -> Tensor:
        return self.norm(super().encode(inputs))

    def forward_embedded(self, embedded: Episode) -> Outcome:
        """The likelihood is of support and queries together, for each point and output."""
        support, support_y, query, query_y = embedded
        strength = 1.0
        if self.has_classes:
            query_y = one_hot(query_y, support_y)
            strength = math.sqrt(support_y.shape[-1] / PAPERS_WAY)
        y, _ = self._centred(torch.cat([support_y, query_y], 1))
        evidence = self.head.log_marginal(torch.cat([support, query], 1), strength * y)
        losses = {"marginal": -evidence.sum() / y.numel()}
        if not (scale := self._task_scale()):
            with torch.no_grad():
                return Outcome(self.predict_embedded(support, support_y, query), losses)
        with torch.no_grad():  # the queries' likelihood has a gradient for the scale alone
            mean, variance = self._gaussian(support, support_y, query)
            fit = self._misfit(support, support_y)
        variance = variance * scale(fit, support_y)
        losses["variance"] = ((query_y - mean).square() / variance + variance.log()).mean() / 2
        return Outcome(mean, losses)

    def predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        y, mean = self._centred(support_y)
        return mean + self.head(support, y, query)[0]

    def predict_embedded_variance(
        self, support: Tensor, support_y: Tensor, query: Tensor
    ) -> tuple[Tensor, Tensor]:
        mean, variance = self._gaussian(support, support_y, query)
        if scale := self._task_scale():
            variance = variance * scale(self._misfit(support, support_y), support_y)
        return mean, variance

    def sample(
        self,
        support_x: Tensor,
        support_y: Tensor,
        query_x: Tensor,
        count: int,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Draws of the function whose mean ``predict`` gives, without noise: ``[count, T, m, C]``.

        Args:
            support_x: each task's support inputs, ``[T, n, *input]``.
            support_y: their one-hot or real targets, ``[T, n, C]``.
            query_x: the inputs that each draw is joint over, ``[T, m, *input]``.
            count: the number of draws.
            generator: the source of randomness; by default torch's own.
        """
        support, query = self._embed(support_x, support_y, query_x)
        units = self._standardizer()
        y, mean = self._centred(units.targets(support_y) if units else support_y)
        draws = self.head.sample(support, y, query, count, generator)
        if scale := self._task_scale():
            fitted = self.head(support, y, query)[0]
            draws = fitted + (draws - fitted) * scale(misfit(self.head, support, y), y).sqrt()
        return units.restore(mean + draws) if units else mean + draws

    def _gaussian(self, support: Tensor, support_y: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        y, mean = self._centred(support_y)
        fitted, latent = self.head(support, y, query, "diagonal")
        return mean + fitted, (latent + self.head.noise_variance)[..., None].expand_as(fitted)

    def _misfit(self, support: Tensor, support_y: Tensor) -> Tensor:
        return misfit(self.head, support, self._centred(support_y)[0])

    def _task_scale(self) -> TaskScale | None:
        return getattr(self, "task_scale", None)

    def _centred(self, y: Tensor) -> tuple[Tensor, Tensor | float]:
        """The targets less their prior mean, and that mean. For classes it follows from the way."""
        if self.mean is not None:
            return y - self.mean, self.mean
        mean = 2 / y.shape[-1] - 1
        return 2 * y - 1 - mean, mean

    def _scales_targets(self) -> bool:
        return self.mean is not None and (not self._stored or self._is_untrained())

    def _is_untrained(self) -> bool:
        """The prior mean starts at 0, and any step of an optimizer moves it."""
        mean = getattr(self, "mean", None)  # absent until it is built
        return mean is not None and (mean.is_meta or (mean.requires_grad and bool(mean == 0)))

    def _meet_targets(self, tasks: Tasks) -> None:
        if self.mean is None or not (self._scales_targets() or self._standardizer()):
            return
        units = self._standardizer() or self._standardize()
        if not units.fitted and self.mean.requires_grad:
            nn.init.zeros_(self.mean)  # whatever it has learned is in the raw units
        if self._is_untrained():
            units.fitted.fill_(False)
        units.fit_targets(tasks)

    def learning_rate_factor(self, parameter: str) -> float:
        if self.has_classes:
            return CLASS_RATE if parameter.startswith("head.") else 1.0
        return VARIANCE_RATE if parameter.startswith(VARIANCES) and self._standardizer() else 1.0

    def floats_per_task(self, shape: TaskShape) -> int:
        support, points = shape.way * shape.shot, shape.way * (shape.shot + shape.queries)
        return points * (3 * self.width + shape.way + support * self.pair_floats)

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        """Weights that were trained without units or a task scale must go on without.

        A trained model keeps both when it is given a bare dict, which may hold only some weights.
        """
        parts = {key.removeprefix(prefix).split(".")[0] for key in state if key.startswith(prefix)}
        if "task_scale" in parts and self._built and not self._task_scale():
            with like_weights(self):
                self.task_scale = TaskScale()
        untrained = self._is_untrained()
        super()._load_from_state_dict(state, prefix, metadata, *rest)
        if "mean" in parts and (untrained or metadata):
            self._stored = True
            for absent in {"standardizer", "task_scale"} - parts:
                self._modules.pop(absent, None)

    def _given_state(self) -> dict[str, Any]:
        state = super()._given_state()
        if not self._built and isinstance(covariance := self._choices[0], nn.Module):
            state |= covariance.state_dict(prefix="covariance.", keep_vars=True)
        return state

    def _options(self) -> dict[str, Any] | None:
        if not hasattr(self, "_choices"):  # as release 0.1.0 pickled it
            return None
        covariance = self._choices[0] or default_covariance(self.has_classes)
        name = covariance if isinstance(covariance, str) else name_of(covariance)
        return {"covariance": name, "adapt_variance": self._task_scale() is not None}


def default_covariance(has_classes: bool) -> str:
    return "bncossim" if has_classes else "spectral"
