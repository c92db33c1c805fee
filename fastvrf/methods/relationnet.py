"""RelationNet: Sung et al., "Learning to Compare: Relation Network for Few-Shot Learning", 2018."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastvrf.data.episodes import Episode, TaskShape
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.losses import one_hot
from fastvrf.methods.method import Method, Outcome
from fastvrf.nn.class_means import class_means

CHANNELS = 64
HIDDEN = 32


class RelationNet(Method):
    """Two convolution blocks and a small MLP score each pair of a class's mean map and a query's.

    The logits are the scores before their sigmoid. Features that are no map count as one of 1 × 1.

    Args:
        backbone: any module from ``[N, *input]`` to features ``[N, ...]``.
    """

    method_name = "relationnet"
    regresses = False

    def build(self, data: DataSpec) -> None:
        self.map_shape = data.feature_shape if len(data.feature_shape) == 3 else (data.width, 1, 1)
        channels, *sides = self.map_shape
        # The first convolution of a stacked pair is a sum of two, so each map passes it only once.
        self.of_mean = _convolution(channels, max(sides))
        self.of_query = _convolution(channels, max(sides))
        with torch.no_grad():  # the score starts as a function of the pair's difference
            self.of_query.weight.copy_(-self.of_mean.weight)
        self.score = nn.Sequential(
            _block_ending(),
            _convolution(CHANNELS, math.ceil(max(sides) / 2)),
            _block_ending(),
            nn.Flatten(),
            nn.Linear(CHANNELS * math.prod(math.ceil(side / 4) for side in sides), HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, 1),
        )

    def forward_embedded(self, embedded: Episode) -> Outcome:
        logits = self.predict_embedded(*embedded[:3])
        targets = one_hot(embedded.query_y, embedded.support_y)
        return Outcome(logits, {"prediction": F.mse_loss(logits.sigmoid(), targets)})

    def predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        means = self._convolved(self.of_mean, class_means(support, support_y))
        pairs = self._convolved(self.of_query, query)[:, :, None] + means[:, None]  # [T, m, C, ...]
        return self.score(pairs.flatten(0, 2)).view(pairs.shape[:3])

    def _convolved(self, convolution: nn.Module, features: Tensor) -> Tensor:
        maps = convolution(features.reshape(-1, *self.map_shape))
        return maps.unflatten(0, features.shape[:2])

    def floats_per_task(self, shape: TaskShape) -> int:
        pairs = shape.way**2 * shape.queries
        points = shape.way * (shape.shot + shape.queries)
        channels, rows, columns = self.map_shape
        return (4 * CHANNELS * pairs + 2 * channels * points) * rows * columns


def _convolution(inputs: int, side: int) -> nn.Conv2d:
    size = 3 if side > 1 else 1  # on one pixel, all but a filter's center meets padding
    return nn.Conv2d(inputs, CHANNELS, size, padding=size // 2, bias=False)


def _block_ending() -> nn.Module:
    return nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(CHANNELS), nn.ReLU())
