"""Baseline++: Chen et al., "A Closer Look at Few-shot Classification", 2019."""

from torch import Tensor
from torch.nn import functional as F

from fastvrf.methods.transfer import Classifier, Transfer
from fastvrf.nn.class_means import class_means


class BaselinePlusPlus(Transfer):
    """A weight-normalized cosine head: each class has a direction, and the logarithm of a length.

    A task's directions start at its class means.

    Args:
        backbone: any module from ``[N, *input]`` to features ``[N, ...]``.
        inner_steps: the steps of gradient descent on each task's support; by default the recipe's.
        inner_rate: their size; by default the recipe's.
    """

    method_name = "baseline++"
    regresses = False

    def _logits(self, head: Classifier, features: Tensor) -> Tensor:
        directions, log_lengths = head
        cosines = F.normalize(features, dim=-1) @ F.normalize(directions, dim=-1).mT
        scale = 2 if log_lengths.shape[-1] <= 200 else 10
        return scale * log_lengths.exp()[..., None, :] * cosines

    def _first_head(self, support: Tensor, support_y: Tensor) -> Classifier:
        means = F.normalize(class_means(F.normalize(support, dim=-1), support_y), dim=-1)
        return means, means.new_zeros(means.shape[:-1])
