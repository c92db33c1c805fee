"""All that ridge regression needs of its rows, in a size that does not depend on their number."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ROWS = 1024  # to add at a time: enough for a product at full speed
BANDS, NARROWEST, WIDEST = 8, 128, 512  # of the rows of the lower triangle


class RidgeSums(nn.Module):
    """Sums over rows of features z, targets y and weights w. They stay in float64."""

    moments: Tensor  # Σ w z zᵀ, [D, D]; only the lower triangle counts
    targets: Tensor  # Σ w z yᵀ, [D, C]
    squares: Tensor  # Σ w ‖y‖²
    count: Tensor  # of the rows

    @torch.inference_mode(False)  # the buffers must outlive it
    def __init__(self, features: int, device: torch.device | None = None) -> None:
        super().__init__()
        shapes = {"moments": (features, features), "targets": (features, 0)}
        for name, shape in (shapes | {"squares": (), "count": ()}).items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64, device=device))

    def add(self, z: Tensor, y: Tensor, weights: Tensor | None) -> None:
        """Rows ``[n, D]`` and ``[n, C]``, in place and in half the work of a full product."""
        z, y = z.double(), y.double()
        if weights is not None:
            roots = weights.double().sqrt()[:, None]
            z, y = z * roots, y * roots
        self.grow(z.shape[1], y.shape[1])
        band = min(max(z.shape[1] // BANDS, NARROWEST), WIDEST)
        for start in range(0, z.shape[1], band):
            stop = start + band
            self.moments[start:stop, :stop].addmm_(z[:, start:stop].T, z[:, :stop])
        self.targets[:, : y.shape[1]].addmm_(z.T, y)
        self.squares += y.square().sum()
        self.count += len(y)

    def absorb(self, other: "RidgeSums") -> None:
        """Add the other's rows."""
        self.grow(*other.targets.shape)
        for name, theirs in other.named_buffers():
            ours = self.get_buffer(name)
            ours[tuple(map(slice, theirs.shape))].add_(theirs.to(ours.device))

    @torch.inference_mode(False)
    def grow(self, features: int, outputs: int) -> None:
        """To at least these sizes. A new feature or output was 0 in every row so far."""
        rows, columns = features - len(self.targets), outputs - self.targets.shape[1]
        if rows > 0:
            self.moments = F.pad(self.moments, (0, rows, 0, rows))
        if rows > 0 or columns > 0:
            self.targets = F.pad(self.targets, (0, max(columns, 0), 0, max(rows, 0)))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """``to`` moves the sums, and leaves their dtype."""

        def moved(sums: Tensor) -> Tensor:
            probe = fn(sums.new_empty(0))
            return fn(sums) if probe.dtype == sums.dtype else sums.to(probe.device)

        return super()._apply(moved, recurse)

    @torch.inference_mode(False)
    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, ours in list(self.named_buffers()):
            theirs = state.get(prefix + name)
            if isinstance(theirs, Tensor) and theirs.dim() == 2 and theirs.shape != ours.shape:
                setattr(self, name, ours.new_zeros(theirs.shape))
        super()._load_from_state_dict(state, prefix, *rest)
