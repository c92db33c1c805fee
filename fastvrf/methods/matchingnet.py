"""MatchingNet: Vinyals et al., "Matching Networks for One Shot Learning", 2016."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastvrf.data.episodes import TaskShape
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.method import Method

READS = 2  # of the support, by the LSTM


class MatchingNet(Method):
    """A softmax over the support of scaled cosines, summed by class; its logarithm is the logits.

    The paper gives the support its context by a bidirectional LSTM, which depends on the order.
    Here the support gets the queries' context, an LSTM that reads the support by attention.

    Args:
        backbone: any module from ``[N, *input]`` to features ``[N, ...]``.
    """

    method_name = "matchingnet"
    regresses = False

    def build(self, data: DataSpec) -> None:
        self.width = data.width
        self.cell = nn.LSTMCell(2 * self.width, self.width)
        self.log_scale = nn.Parameter(torch.tensor(math.log(20.0)))

    def predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        with torch.autocast(support.device.type, enabled=False):
            n = support.shape[1]
            points = torch.cat([support, query], 1).to(self.log_scale.dtype)
            points = F.normalize(self._in_context(points, points[:, :n]), dim=-1)
            attention = (self.log_scale.exp() * points[:, n:] @ points[:, :n].mT).softmax(-1)
            return (attention @ support_y + torch.finfo(points.dtype).tiny).log()

    def _in_context(self, points: Tensor, support: Tensor) -> Tensor:
        """Return the points after the LSTM has read the support for each."""
        hidden = points
        memory = torch.zeros_like(points).flatten(0, 1)
        for _ in range(READS):
            read = (hidden @ support.mT / math.sqrt(self.width)).softmax(-1) @ support
            inputs = torch.cat([points, read], -1).flatten(0, 1)
            change, memory = self.cell(inputs, (hidden.flatten(0, 1), memory))
            hidden = points + change.view_as(points)
        return hidden

    def floats_per_task(self, shape: TaskShape) -> int:
        points = shape.way * (shape.shot + shape.queries)
        return points * (16 * self.width + 3 * shape.way * shape.shot)
