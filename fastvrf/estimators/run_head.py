"""The head of a trained run: what solves a task from its backbone's features."""

import torch
from torch import Tensor

from fastvrf.methods.method import BayesianMethod, Method

MAX_FOR_HEAD = 10_000  # examples, all of which a head solves for each block of queries


class RunHead:
    """Calls a trained method on one task, with flat float64 features on the CPU.

    Args:
        model: the run's method.
        feature_shape: the shape in which it takes one input's features.
        device: where the model is.
        regression: whether it was trained on real targets.
    """

    def __init__(
        self, model: Method, feature_shape: torch.Size, device: torch.device, regression: bool
    ) -> None:
        self.model = model
        self.feature_shape = feature_shape
        self.device = device
        self.has_variance = regression and isinstance(model, BayesianMethod)

    @torch.no_grad()
    def predict(self, points: Tensor, targets: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """The means ``[m, C]`` and the variances ``[m]``, which are 1 if the head has none."""
        points = points.unflatten(1, self.feature_shape)
        query = query.unflatten(1, self.feature_shape)
        task = [part[None].float().to(self.device) for part in (points, targets, query)]
        if self.has_variance:
            assert isinstance(self.model, BayesianMethod)
            mean, variance = self.model.moments_from_features(*task)
        else:
            mean = self.model.predict_from_features(*task)
            variance = torch.ones_like(mean)
        return mean[0].cpu().double(), variance[0, :, 0].cpu().double()
