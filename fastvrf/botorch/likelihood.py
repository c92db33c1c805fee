"""A likelihood for scripts that pass one to ``ExactMarginalLogLikelihood``."""

from gpytorch.likelihoods import Likelihood
from gpytorch.likelihoods.gaussian_likelihood import _GaussianLikelihoodBase
from torch import Tensor


class ReadOnlyLikelihood(_GaussianLikelihoodBase):
    """It shows the model's noise variance, and has nothing to set or to learn."""

    def __init__(self, noise: Tensor) -> None:
        Likelihood.__init__(self)
        self._noise = noise.clone()

    @property
    def noise(self) -> Tensor:
        return self._noise

    def _shaped_noise_covar(self, *arguments: object, **options: object) -> Tensor:
        raise NotImplementedError(
            "the likelihood of fastvrf's SingleTaskGP cannot be called; "
            "use model.posterior(X, observation_noise=True)"
        )
