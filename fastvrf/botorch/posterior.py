"""BoTorch's Gaussian posterior, which builds GPyTorch's distribution only if it is asked for."""

from functools import cached_property
from typing import NamedTuple

import torch
from botorch.posteriors import GPyTorchPosterior
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator.operators import BlockDiagLinearOperator, DenseLinearOperator
from torch import Tensor

from fastvrf.botorch.process import Process


class Prediction(NamedTuple):
    """What is asked of a process."""

    process: Process
    query: Tensor  # [..., q, d]
    noise: Tensor | None  # [..., m, q], to add to the variances
    standardization: tuple[Tensor, Tensor] | None  # means and deviations to restore, [..., m, 1]
    outputs: list[int] | None

    def moments(self, joint: bool) -> tuple[Tensor, Tensor]:
        """Means ``[..., m, q]``, with the variances or, if ``joint``, the covariances."""
        mean, spread = self.process.moments(self.query, "full" if joint else "diagonal")
        if self.noise is not None:
            noise = self.noise.expand_as(mean)
            spread = spread + (noise.diag_embed() if joint else noise)
        if self.standardization is not None:
            offset, scale = self.standardization
            mean = torch.addcmul(offset, scale, mean)
            spread = spread * (scale.unsqueeze(-1) if joint else scale).square()
        if self.outputs is not None:
            mean = mean[..., self.outputs, :]
            spread = spread[..., self.outputs, :, :] if joint else spread[..., self.outputs, :]
        return mean, spread


class LazyPosterior(GPyTorchPosterior):
    """Analytic acquisition functions read only ``mean`` and ``variance``, which are cheap."""

    def __init__(self, prediction: Prediction, outputs: int, dtype: torch.dtype) -> None:
        self._prediction = prediction
        self._has_gradients = torch.is_grad_enabled()
        self._is_mt = outputs > 1
        self._device = prediction.query.device
        self._dtype = dtype

    @property
    def mean(self) -> Tensor:
        return self._marginals[0].mT

    @property
    def variance(self) -> Tensor:
        return self._marginals[1].mT

    @cached_property
    def distribution(self) -> MultivariateNormal:
        with torch.set_grad_enabled(self._has_gradients):
            mean, covariance = self._joint
            if not self._is_mt:
                operator = DenseLinearOperator(covariance.squeeze(-3))
                return MultivariateNormal(mean.squeeze(-2), operator)
            blocks = BlockDiagLinearOperator(DenseLinearOperator(covariance))
            return MultitaskMultivariateNormal(mean.mT, blocks, interleaved=False)

    @cached_property
    def _marginals(self) -> tuple[Tensor, Tensor]:
        return self._moments(joint=False)

    @property
    def _joint(self) -> tuple[Tensor, Tensor]:
        if self._prediction.query.shape[-2] > 1:
            return self._moments(joint=True)
        mean, variance = self._marginals
        return mean, variance.unsqueeze(-1)

    def _moments(self, joint: bool) -> tuple[Tensor, Tensor]:
        with torch.set_grad_enabled(self._has_gradients):
            mean, spread = self._prediction.moments(joint)
            return mean.to(self._dtype), spread.to(self._dtype)
