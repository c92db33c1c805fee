"""Models that are derived from a fitted one, and keep its hyperparameters."""

from typing import Any, Self

import torch
from botorch.models.model import FantasizeMixin
from botorch.sampling import MCSampler
from torch import Tensor

from fastvrf.botorch import checks
from fastvrf.botorch.state import ModelState
from fastvrf.reference import joined


class ConditioningModel(ModelState, FantasizeMixin):
    """Adds observations, real or sampled, and selects outputs."""

    def condition_on_observations(self, X: Tensor, Y: Tensor, noise: Tensor | None = None) -> Self:
        """Return a model with k more observations, in time n² k. Gradients reach them.

        Args:
            X: the new points, ``[..., k, d]``.
            Y: their outcomes, ``[..., k, m]``, which may have more leading dimensions.
            noise: their noise variances, ``[..., k, m]``, in the units of the transformed outcomes.
                A model with ``train_Yvar`` needs them.
        """
        self._require_observations(X, Y, noise)
        self._notice_changes()
        X = X.to(self._X.dtype)
        Y = Y.to(self._Y.dtype)
        Yvar = None if noise is None else self._untransformed(noise.to(Y.dtype), X, Y)
        model = self._copy()
        model._X = joined([self._X, X], -2)
        model._Y = joined([self._Y, Y.expand(*_batch(X, Y), -1, -1)], -2)
        if Yvar is not None:
            earlier = self._Yvar
            if earlier is None:
                earlier = Y.new_full(self._Y.shape[-2:], torch.nan)
            model._Yvar = joined([earlier, Yvar], -2)
        elif self._Yvar is not None:
            model._Yvar = joined([self._Yvar, Y.new_full(Y.shape[-2:], torch.nan)], -2)
        model._process = self._conditioned().update(self._tasks(X, Y, Yvar))
        model._is_fitted = False
        return model

    def fantasize(
        self, X: Tensor, sampler: MCSampler, observation_noise: Tensor | None = None, **kwargs: Any
    ) -> Self:
        """Return a batch of models, each conditioned on one sample of the outcomes at X.

        Args:
            X: the points, ``[..., k, d]``. Gradients reach them.
            sampler: draws the outcomes. Its sample shape leads the new ``batch_shape``.
            observation_noise: variances ``[..., k, m]``, in the units of the transformed outcomes.
                By default they are the learned noise, or the mean of ``train_Yvar``.
            kwargs: BoTorch's ``propagate_grads``, which changes nothing: gradients always pass.
        """
        if observation_noise is None and self._has_known_noise:
            observation_noise = self._typical_noise().mT
        return super().fantasize(X, sampler, observation_noise, **kwargs)

    def subset_output(self, idcs: list[int]) -> Self:
        """Return a model of some of the outputs.

        Args:
            idcs: the indices of those outputs.
        """
        model = self._copy()
        model._Y = self._Y[..., idcs]
        if self._Yvar is not None:
            model._Yvar = self._Yvar[..., idcs]
        model.constant = self.constant[..., idcs]
        model.lengthscale = self.lengthscale[..., idcs, :]
        model.noise = self.noise[..., idcs]
        if hasattr(self, "outcome_transform"):
            model.outcome_transform = self.outcome_transform.subset_output(idcs)
        return model

    def _typical_noise(self) -> Tensor:
        """The noise variance of a new observation, ``[..., m, 1]``."""
        if self._has_known_noise:
            return self._known_noise().mean(-1, keepdim=True)
        return self.noise[..., None]

    def _untransformed(self, noise: Tensor, X: Tensor, Y: Tensor) -> Tensor:
        """Variances in the units of the outcomes, with a row for each point."""
        noise = noise.expand(*noise.shape[:-2], X.shape[-2], -1)
        if not hasattr(self, "outcome_transform"):
            return noise
        transformed, _ = self.outcome_transform(Y, X=X)
        return self.outcome_transform.untransform(transformed, noise, X=X)[1]

    def _require_observations(self, X: Tensor, Y: Tensor, noise: Tensor | None) -> None:
        checks.require_rows("X", X, self._X.shape[-1])
        checks.require_rows("Y", Y, self.num_outputs)
        checks.require_batch("X", X, self.batch_shape)
        checks.require_batch("Y", Y, _batch(X, self._Y))
        if X.shape[-2] != Y.shape[-2]:
            raise ValueError(f"Y has {Y.shape[-2]} rows; it must have X's {X.shape[-2]}")
        if noise is not None:
            self._require_noise("noise", noise, X)
        elif self._has_known_noise:
            raise ValueError("noise is missing; a model with train_Yvar needs it for new points")

    def _require_noise(self, name: str, noise: Tensor, X: Tensor) -> None:
        checks.require_variances(name, noise, self.num_outputs)
        if noise.shape[-2] not in (1, X.shape[-2]):
            raise ValueError(f"{name} has {noise.shape[-2]} rows; it must have X's {X.shape[-2]}")


def _batch(first: Tensor, second: Tensor) -> torch.Size:
    return torch.broadcast_shapes(first.shape[:-2], second.shape[:-2])
