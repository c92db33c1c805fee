"""ProtoNet: Snell, Swersky and Zemel, "Prototypical Networks for Few-shot Learning", 2017."""

import math

import torch
from torch import Tensor, nn

from fastvrf.data.episodes import TaskShape
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.method import Method
from fastvrf.nn.class_means import class_means


class ProtoNet(Method):
    """A query's logits are its negative squared distances to the class means, times a scale.

    Args:
        backbone: any module from ``[N, *input]`` to features ``[N, ...]``.
    """

    method_name = "protonet"
    regresses = False

    def build(self, data: DataSpec) -> None:
        self.width = data.width
        # Squared distances grow with the width, and from 1 the softmax would start saturated.
        self.log_scale = nn.Parameter(torch.tensor(-math.log(data.width) / 2))

    def predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        center = support.mean(-2, keepdim=True)
        means = class_means(support - center, support_y)
        query = query - center
        lengths = query.square().sum(-1, keepdim=True) + means.square().sum(-1)[..., None, :]
        return self.log_scale.exp() * (2 * query @ means.mT - lengths)

    def floats_per_task(self, shape: TaskShape) -> int:
        return 3 * shape.way * (shape.shot + shape.queries) * (self.width + shape.way)
