"""BoTorch's ``SingleTaskGP``: how it is built and fitted, and its posterior."""

import copy
from typing import Any

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.transforms import Standardize
from botorch.models.transforms.input import InputTransform
from botorch.models.utils import validate_input_scaling
from botorch.posteriors import GPyTorchPosterior, Posterior
from botorch.utils.types import DEFAULT
from gpytorch.mlls import MarginalLogLikelihood
from torch import Tensor

from fastvrf.botorch import checks
from fastvrf.botorch.conditioning import ConditioningModel
from fastvrf.botorch.fitting import NOISE_PRIOR, lengthscale_prior
from fastvrf.botorch.posterior import LazyPosterior, Prediction


class SingleTaskGP(ConditioningModel):
    """BoTorch's default Gaussian process, which comes fitted.

    Each output has a constant mean, an RBF kernel function with a lengthscale for each column, and
    a noise variance. They are fitted under BoTorch's priors, and are the buffers ``constant``
    ``[..., m]``, ``lengthscale`` ``[..., m, d]`` and ``noise`` ``[..., m]``.

    Args:
        train_X: points, ``[..., n, d]``, in the unit cube after any ``input_transform``.
        train_Y: their outcomes, ``[..., n, m]``.
        train_Yvar: the outcomes' known noise variances, ``[..., n, m]``. By default one is learned.
        likelihood: not supported; it must be None.
        covar_module: not supported; it must be None.
        mean_module: not supported; it must be None.
        outcome_transform: by default ``Standardize(m)``; None for none. The model keeps a copy.
        input_transform: such as ``Normalize(d)``, with nothing to learn. The model keeps a copy.

    Example:
        >>> from botorch.acquisition import LogExpectedImprovement
        >>> X = torch.rand(20, 2, dtype=torch.float64)
        >>> Y = (6 * X).sin().sum(1, keepdim=True)
        >>> acquisition = LogExpectedImprovement(SingleTaskGP(X, Y), best_f=Y.max())
        >>> acquisition(torch.rand(100, 1, 2, dtype=torch.float64)).shape
        torch.Size([100])
    """

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        train_Yvar: Tensor | None = None,
        likelihood: None = None,
        covar_module: None = None,
        mean_module: None = None,
        outcome_transform: Any = DEFAULT,
        input_transform: InputTransform | None = None,
    ) -> None:
        super().__init__()
        checks.require_defaults(
            likelihood=likelihood, covar_module=covar_module, mean_module=mean_module
        )
        checks.require_training_data(train_X, train_Y, train_Yvar)
        if outcome_transform is DEFAULT:
            outcome_transform = Standardize(train_Y.shape[-1], batch_shape=train_X.shape[:-2])
        self._has_known_noise = train_Yvar is not None
        with torch.inference_mode(False), torch.no_grad():
            for name, rows in {"_X": train_X, "_Y": train_Y, "_Yvar": train_Yvar}.items():
                kept = None if rows is None else rows.to(train_X, copy=True)
                self.register_buffer(name, kept, persistent=False)
            width = self._adapt_transforms(input_transform, outcome_transform)
            zeros = self._Y.new_zeros(*self.batch_shape, self.num_outputs)
            modes = zeros.new_full((*zeros.shape, width), lengthscale_prior(width).mode)
            self.register_buffer("constant", zeros)
            self.register_buffer("lengthscale", modes)
            self.register_buffer("noise", torch.full_like(zeros, NOISE_PRIOR.mode))
            self._fit()
        self.eval()

    def _adapt_transforms(self, of_inputs: Any, of_outcomes: Any) -> int:
        """Keep transforms that are adapted to the data, and return the transformed width."""
        X = self._X
        Y = self._Y
        if of_inputs is not None:
            checks.require_no_parameters("input_transform", of_inputs)
            self.input_transform = copy.deepcopy(of_inputs).to(X)
            X = self._adapt_input_transform()
        if of_outcomes is not None:
            checks.require_no_parameters("outcome_transform", of_outcomes)
            self.outcome_transform = copy.deepcopy(of_outcomes).to(X).train()
            Y, _ = self.outcome_transform(Y, X=X)
            self.outcome_transform.eval()
        validate_input_scaling(X, Y)
        return X.shape[-1]

    @torch.inference_mode(False)
    @torch.no_grad()
    def _adapt_input_transform(self) -> Tensor:
        """Let it learn any bounds or scales from the points, and return these transformed."""
        X = self.input_transform.train()(self._X)
        self.input_transform.eval()
        return X

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        """Return the joint posterior of each batch of q points, with a ``mean`` of ``[..., q, m]``.

        Args:
            X: the points, ``[..., q, d]``. Gradients reach them.
            output_indices: the outputs to predict; by default all.
            observation_noise: whether to add the learned noise, or the mean of ``train_Yvar``; or
                the variances to add, ``[..., q, m]``, in the units of the transformed outcomes.
            posterior_transform: is applied to the result.
        """
        self._notice_changes()
        query = self._checked_query(X)
        noise = None
        if isinstance(observation_noise, Tensor):
            self._require_noise("observation_noise", observation_noise, query)
            noise = observation_noise.mT.clone()  # the posterior reads it later
        elif observation_noise:
            noise = self._typical_noise()
        outputs = list(output_indices) if output_indices else None
        posterior = self._posterior(query, noise, outputs)
        if posterior_transform is None:
            return posterior
        return posterior_transform(posterior=posterior, X=query)

    def _checked_query(self, X: Tensor) -> Tensor:
        """The transformed points. With ``AppendFeatures``, X is narrower than ``train_X``."""
        has_transform = hasattr(self, "input_transform")
        checks.require_rows("X", X, None if has_transform else self._X.shape[-1])
        checks.require_batch("X", X, self.batch_shape)
        if not has_transform:
            return X
        query = self.input_transform(X)
        width = self.lengthscale.shape[-1]
        if query.shape[-1] != width:
            raise ValueError(
                f"X has {query.shape[-1]} columns after input_transform; it must have {width}"
            )
        return query

    def _posterior(self, X: Tensor, noise: Tensor | None, outputs: list[int] | None) -> Posterior:
        """The posterior at transformed points, in the units of the outcomes."""
        transform: Any = getattr(self, "outcome_transform", None)
        standardization = None
        if type(transform) is Standardize:  # its own way back takes longer than the prediction
            standardization = (transform.means.mT, transform.stdvs.mT)
            transform = None
        query = X.to(torch.float64, copy=True)
        prediction = Prediction(self._conditioned(), query, noise, standardization, outputs)
        posterior = LazyPosterior(prediction, len(outputs or ()) or self.num_outputs, X.dtype)
        if transform is None:
            return posterior
        if outputs is not None:
            transform = transform.subset_output(outputs)
        return transform.untransform_posterior(GPyTorchPosterior(posterior.distribution), X=X)

    def custom_fit(self, mll: MarginalLogLikelihood, **options: Any) -> MarginalLogLikelihood:
        """Fit again if anything has changed since the last fit: ``fit_gpytorch_mll``'s hook.

        Args:
            mll: the marginal log likelihood that was passed, which is returned.
            options: the other arguments of ``fit_gpytorch_mll``, which must be None.
        """
        checks.require_defaults(**options)
        self._notice_changes()
        if not self._is_fitted:
            if hasattr(self, "input_transform"):
                self._adapt_input_transform()
            self._fit()
        return mll.eval()
