"""Ridge regression on random features, solved afresh for each task."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fastvrf._legacy import heads as legacy
from fastvrf.engine.autograd import is_plain_eager
from fastvrf.nn.arguments import log_of_positive
from fastvrf.nn.half_precision import at_least_float32, match_half_precision
from fastvrf.nn.random_features import RandomFeatures
from fastvrf.nn.settings import SavedSettings
from fastvrf.ops.rff.ridge import rff_krr

RIDGE_FLOOR = 1e-4  # above the rounding of a float32 gram of some hundreds of points


class RidgeRegression(SavedSettings):
    """What the heads share: a ridge that stays above its floor, and a scale for the logits."""

    log_ridge: Tensor  # of the part above the floor
    log_scale: Tensor | None
    _settings: ClassVar[dict[str, Any]] = {"ridge_floor": RIDGE_FLOOR}
    _checks_solves = True  # a whole evaluation turns it off, and looks for NaN at its end

    def __init__(
        self, ridge: float, learn_ridge: bool, logit_scale: float | None, floor: float = RIDGE_FLOOR
    ) -> None:
        super().__init__()
        log_of_positive("ridge_floor", floor)
        if not floor < ridge < torch.inf:
            raise ValueError(f"ridge is {ridge!r}; it must be finite and above {floor}")
        self.ridge_floor = floor
        log_ridge = torch.tensor(ridge - floor).log()
        self.log_ridge = nn.Parameter(log_ridge) if learn_ridge else nn.Buffer(log_ridge)
        self.register_parameter("log_scale", None)
        if logit_scale is not None:
            self.log_scale = nn.Parameter(torch.tensor(log_of_positive("logit_scale", logit_scale)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        legacy.upgrade_pickled_ridge(state)
        super().__setstate__(state)

    @property
    def ridge(self) -> Tensor:
        """The ridge as it now stands."""
        return self.ridge_floor + self.log_ridge.exp()

    def _solver_options(self) -> dict[str, Any]:
        """Return the ``ridge``, ``jitter`` and ``check`` to give an operator."""
        jitter = self.ridge_floor if self.ridge_floor < RIDGE_FLOOR else 0.0
        # A training step never waits for the device: there, a failed task shows as a NaN loss.
        check = self._checks_solves and not self.training
        return {"ridge": self.ridge, "jitter": jitter, "check": check}

    def _scaled(self, fitted: Tensor) -> Tensor:
        """Multiply new predictions by the logit scale, if any, and give them the head's dtype."""
        if self.log_scale is not None:
            scale = at_least_float32(self.log_scale).exp()
            # At many ways, a copy of the logits would be a large share of an episode.
            fitted = fitted.mul_(scale) if is_plain_eager([fitted, scale]) else scale * fitted
        return match_half_precision(fitted, self.log_ridge)


class RidgeHead(RidgeRegression):
    """Fits each task's support points by ridge regression on random features, then predicts.

    Args:
        features: the random features; their ``backend`` and ``precision`` are used.
        ridge: the ridge, or its first value if it is learned. It stays above 1e-4.
        learn_ridge: make the ridge a parameter.
        logit_scale: the first value of a learned factor on the predictions, which makes them
            logits for one-hot targets; 10 suits. None for regression.

    Example:
        >>> head = RidgeHead(RandomFeatures(8, 256))
        >>> head(torch.randn(4, 10, 8), torch.randn(4, 10, 1), torch.randn(4, 30, 8)).shape
        torch.Size([4, 30, 1])
    """

    def __init__(
        self,
        features: RandomFeatures,
        *,
        ridge: float = 0.1,
        learn_ridge: bool = True,
        logit_scale: float | None = None,
    ) -> None:
        super().__init__(ridge, learn_ridge, logit_scale)
        if not isinstance(features, RandomFeatures):
            raise TypeError(
                f"features is of type {type(features).__name__}; it must be a RandomFeatures"
            )
        self.features = features

    def forward(
        self,
        x: Tensor,
        y: Tensor,
        query: Tensor,
        mask: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        """Return predictions, ``[..., m, C]``.

        Args:
            x: support points, ``[..., n, d]``.
            y: their targets, ``[..., n, C]``.
            query: the points to predict at, ``[..., m, d]``.
            mask: ``[..., n]``, true for real support points. Padding may hold anything.
            sample_weight: ``[..., n]``, ≥ 0. It divides a support point's ridge; 0 masks the point.
        """
        features = self.features
        options = features._options() | self._solver_options()
        options["sample_weight"] = sample_weight
        fitted = rff_krr(x, y, query, features.omega, features.bias, mask=mask, **options)
        return self._scaled(fitted)

    def extra_repr(self) -> str:
        learned = isinstance(self.log_ridge, nn.Parameter)
        return f"learn_ridge={learned}, logits={self.log_scale is not None}"
