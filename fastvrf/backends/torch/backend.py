"""The backend for any device, whose products and solves are torch operations."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fastvrf._cholesky import mirrored
from fastvrf.backends import linalg
from fastvrf.backends.torch import products
from fastvrf.backends.torch.features import TorchFeatures
from fastvrf.backends.torch.pairs import TorchPairs
from fastvrf.engine.interface import FeatureMap, Solution
from fastvrf.engine.passes import Pass

CACHED_BYTES = 2 << 20  # for each thread of a CPU: a tile that its caches keep between operations
REFINEMENTS = 2  # each gains the 11 bits of TF32, less what the factor's condition costs


class TorchBackend:
    """Runs every pass step by step. Both precisions are the dtype's own arithmetic."""

    device_type = "any"
    workspace = 128 << 20
    keeps_features = True
    has_float64 = False
    replays_passes = False

    def run(self, job: Pass, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        return job.run_steps(self, tensors)

    def unavailable(self, device: torch.device | None = None) -> str | None:
        return None

    def describe(self) -> str:
        return "torch operations in bounded memory, on any device"

    def chunk_bytes(self) -> int:
        return self.workspace // 2

    def tile_numbers(self, like: Tensor) -> int:
        """The numbers in one tile. A GPU's tiles are large, since each costs several launches."""
        size = self.workspace // 4
        if like.is_cpu:
            size = min(size // 2, CACHED_BYTES * torch.get_num_threads())
        return max(size // like.itemsize, 1)

    def features(
        self, x: Tensor, feature_map: FeatureMap, precision: str, passes: int = 1
    ) -> TorchFeatures:
        return TorchFeatures(x, feature_map, passes, self.tile_numbers(x))

    def pairs(self, x: Tensor, x2: Tensor | None, precision: str) -> TorchPairs:
        return TorchPairs(x, x2, self.tile_numbers(x))

    def inner(self, a: Tensor, b: Tensor | None, precision: str) -> Tensor:
        if b is not None:
            return products.product(a, b.mT)
        lower = a.new_zeros(*a.shape[:2], a.shape[1])
        products.add_lower_gram(lower, a)
        return mirrored(lower)

    def solve(
        self,
        gram: Tensor,
        y: Tensor,
        ridge: Tensor,
        mask: Tensor | None,
        jitter: float,
        keep_factor: bool,
    ) -> Solution:
        return linalg.solve(gram, y, ridge, mask, jitter, self.substitute)

    def substitute(self, factor: Tensor, y: Tensor) -> Tensor:
        half = self.solve_triangular(factor, y, upper=False)
        return self.solve_triangular(factor.mT, half, upper=True)

    def solve_triangular(self, triangle: Tensor, y: Tensor, upper: bool) -> Tensor:
        if y.is_cpu or products.kept_bits(y) is None:  # LAPACK knows nothing of torch's flags
            return torch.linalg.solve_triangular(triangle, y, upper=upper)
        return _refined(triangle, y, upper)


def _refined(triangle: Tensor, y: Tensor, upper: bool) -> Tensor:
    """triangle⁻¹ y, where the products within torch's own triangular solve may be rounded."""
    solution = torch.linalg.solve_triangular(triangle, y, upper=upper)
    for _ in range(REFINEMENTS):
        residual = y - products.product(triangle, solution)
        solution += torch.linalg.solve_triangular(triangle, residual, upper=upper)
    return solution
