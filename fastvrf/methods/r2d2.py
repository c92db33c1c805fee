"""R2-D2: Bertinetto et al., "Meta-learning with Differentiable Closed-form Solvers", 2019."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastvrf.data.episodes import TaskShape
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.method import Method
from fastvrf.nn.ridge_head import RidgeRegression
from fastvrf.ops.solve import krr_solve


class R2D2(Method):
    """Linear ridge regression with a constant feature; the ridge and a logit scale are learned.

    Args:
        backbone: any module from ``[N, *input]`` to features ``[N, ...]``.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the fastest.
    """

    method_name = "r2d2"

    def __init__(self, backbone: nn.Module, *, backend: str | None = None) -> None:
        super().__init__(backbone)
        self.backend = backend

    def build(self, data: DataSpec) -> None:
        self.width = data.width
        self.head = RidgeRegression(
            ridge=0.1, learn_ridge=True, logit_scale=10.0 if data.has_classes else None
        )

    def predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        with torch.autocast(support.device.type, enabled=False):
            x = self._with_constant(support)
            query = self._with_constant(query)
            solving = self.head._solver_options()
            alpha = krr_solve(x @ x.mT, support_y, backend=self.backend, **solving)
            return self.head._scaled(query @ (x.mT @ alpha))

    def _with_constant(self, points: Tensor) -> Tensor:
        """Append a 1 to each point, and divide by √d, so that one ridge suits every width."""
        return F.pad(points.to(self.head.log_ridge.dtype), (0, 1), value=1) / self.width**0.5

    def floats_per_task(self, shape: TaskShape) -> int:
        support = shape.way * shape.shot
        queries = shape.way * shape.queries
        return 2 * (support + queries) * (self.width + shape.way) + 2 * support**2
