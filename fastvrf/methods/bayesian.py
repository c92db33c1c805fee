"""Methods that say how sure they are of a real prediction."""

from abc import abstractmethod

from torch import Tensor

from fastvrf.methods.method import Method


class BayesianMethod(Method):
    def predict_with_variance(
        self, support_x: Tensor, support_y: Tensor, query_x: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What ``predict`` gives, and the variance of an observation: both ``[T, m, C]``."""
        support, query = self._embed(support_x, query_x)
        return self._predictive(support, support_y, query)

    @abstractmethod
    def _predictive(
        self, support: Tensor, support_y: Tensor, query: Tensor
    ) -> tuple[Tensor, Tensor]:
        """``predict_with_variance`` from what ``_encode`` gave."""
