"""The solved system of a stream, and when a batch changes its factor in place of a new one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fastvrf.engine.options import Options
from fastvrf.nn.ridge_sums import RidgeSums
from fastvrf.nn.solution_error import relative_error
from fastvrf.ops import panel_factor
from fastvrf.ops.cholesky import factored

MANY_FEATURES = 2048  # below this, factoring again takes little longer than the smallest change
BATCH_OVERHEAD = 128  # what a change costs beyond its rows, in rows
FEATURES_PER_ROW = 9  # a new factor takes as long as a change by D/9 rows; D/6 in operations

# Limits on float32 products. The second is for the variances, of which the weights tell nothing.
MOST_ERROR = 2e-6  # of the weights, relatively; an ordinary stage errs by 1e-7
MOST_CONDITION = 1e7  # ZᵀZ's trace over the ridge


@dataclass(frozen=True, eq=False)
class RidgeSolution:
    """The solution of (ZᵀZ + ridge I) W = ZᵀY. It holds no row.

    Attributes:
        factor: the panels of the system's Cholesky factor L.
        ridge: the system's.
        trace: of ZᵀZ.
        weights: W, ``[D, C]``; None from a change of the factor until ``with_weights``.
        whitened: L⁻¹ ZᵀY, ``[D, C]``; None until the first change of the factor.
        unused_work: the cost, in rows, of the changes since the weights were last known.
        is_rounded: whether float32 products have changed the factor.
        needs_float64: whether such products have spoiled an earlier solution of this stream.
    """

    factor: list[Tensor]
    ridge: float
    trace: Tensor
    weights: Tensor | None
    whitened: Tensor | None = None
    unused_work: int = 0
    is_rounded: bool = False
    needs_float64: bool = False

    def copy(self) -> "RidgeSolution":
        """Return a solution that shares the panels, and may be used up while others read this."""
        return replace(self, factor=list(self.factor))

    def is_worth_changing(self, z: Tensor) -> bool:
        """Tell whether to add these rows to the factor, rather than drop it.

        Changes that no prediction has used may cost as much as one new factor, and no more. A
        GPU factors again, which is one call in place of thousands of small ones.
        """
        rows, features = z.shape
        work = self.unused_work + rows + BATCH_OVERHEAD
        return z.is_cpu and features >= MANY_FEATURES and work <= features // FEATURES_PER_ROW

    @torch.inference_mode(False)  # the solution must outlive it
    @torch.no_grad()
    def with_rows(
        self, z: Tensor, y: Tensor, dtype: torch.dtype, options: Options
    ) -> "RidgeSolution":
        """Add weighted rows to the factor. The weights wait until a prediction needs them.

        The products are in ``dtype``, in which the features were computed, unless the ridge is
        tiny or their rounding has shown before. This solution is used up; see ``copy``.
        """
        trace = self.trace + z.square().sum()
        if not self.needs_float64 and trace <= MOST_CONDITION * self.ridge:
            z = z.to(dtype)
        whitened = self.whitened
        if whitened is None:
            assert self.weights is not None
            whitened = panel_factor.multiply_upper(self.factor, self.weights, options)
        whitened = panel_factor.add_rows(self.factor, whitened, z, y, options)
        return replace(
            self,
            trace=trace,
            weights=None,
            whitened=whitened,
            unused_work=self.unused_work + len(z) + BATCH_OVERHEAD,
            is_rounded=self.is_rounded or z.dtype != torch.float64,
        )

    @torch.inference_mode(False)
    def with_weights(self, options: Options) -> "RidgeSolution":
        """Solve for the weights, if the factor has changed since they were known."""
        if self.weights is not None:
            return self
        assert self.whitened is not None
        weights = panel_factor.solve_upper(self.factor, self.whitened, options)
        return replace(self, weights=weights, unused_work=0)

    def is_accurate(self, parts: Sequence[RidgeSums]) -> bool:
        """Tell whether the weights solve the system of these sums, in spite of float32 products."""
        if not self.is_rounded:
            return True
        assert self.weights is not None
        return relative_error(self.weights, self.factor, self.ridge, parts) <= MOST_ERROR


@torch.inference_mode(False)
def solution_of(sums: RidgeSums, ridge: float, options: Options) -> RidgeSolution:
    """Factor the system of these sums, and solve it."""
    system = {"ridge": sums.moments.new_full((), ridge)}
    solved = factored(sums.moments, sums.targets, system, options)
    trace = sums.moments.trace()
    return RidgeSolution([solved.factor], ridge, trace, solved.alpha)
