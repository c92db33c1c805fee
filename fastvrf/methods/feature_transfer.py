"""Feature Transfer: the "Baseline" of Chen et al., "A Closer Look at Few-shot Classification"."""

import torch
from torch import Tensor

from fastvrf.data.episodes import Episode
from fastvrf.errors import InputError
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.losses import prediction_loss
from fastvrf.methods.maml import MAML
from fastvrf.methods.method import Outcome
from fastvrf.methods.transfer import Classifier, Transfer, TransferOptions


class FeatureTransfer(Transfer):
    """Trains a classifier of all classes, then fits a linear head to each task's frozen features.

    For regression, one network is fitted to all tasks at once, and then adapts as MAML's does.

    Args:
        backbone: any module from ``[N, *input]`` to features ``[N, ...]``.
        inner_steps: the steps of gradient descent on each task's support; by default the recipe's.
        inner_rate: their size; by default the recipe's.
    """

    method_name = "feature-transfer"

    def build(self, data: DataSpec) -> None:
        if data.has_classes:
            return super().build(data)
        if type(self) is not FeatureTransfer:
            raise InputError(
                "a subclass of FeatureTransfer needs classes, but the data are regression"
            )
        self.__class__ = FineTunedNetwork  # type: ignore[assignment]  # as torch's lazy modules do
        return self.build(data)

    def _logits(self, head: Classifier, features: Tensor) -> Tensor:
        weight, bias = head
        return features @ weight.mT + bias[..., None, :]

    def _first_head(self, support: Tensor, support_y: Tensor) -> Classifier:
        tasks, _, classes = support_y.shape
        return support.new_zeros(tasks, classes, self.width), support.new_zeros(tasks, classes)

    def predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        center = support.mean(-2, keepdim=True)  # the same heads, but a far easier descent
        return super().predict_embedded(support - center, support_y, query - center)


class FineTunedNetwork(MAML):
    """For regression: one network is fitted to all tasks at once, then adapts as MAML's does."""

    Options = TransferOptions
    method_name = FeatureTransfer.method_name
    takes_turns = False

    def forward_embedded(self, embedded: Episode) -> Outcome:
        assert self.head is not None
        for norm in self.norms:
            norm.points = None
        support, support_y, query, query_y = embedded
        x = torch.cat([support, query], 1)
        y = torch.cat([support_y, query_y], 1)
        features = self.backbone(x.flatten(0, 1)).flatten(1)
        fitted = self.head(features).unflatten(0, x.shape[:2])
        return Outcome(fitted[:, support.shape[1] :], {"prediction": prediction_loss(fitted, y)})
