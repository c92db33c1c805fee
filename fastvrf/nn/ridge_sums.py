"""All that ridge regression needs of its rows, in a size that does not depend on their number."""

import hashlib
import operator
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ROWS = 1024  # to add at a time: enough for a product at full speed
BANDS, NARROWEST, WIDEST = 8, 128, 512  # of the rows of the lower triangle
Step = Callable[[], object]  # a call of compiled code


def at_once(steps: list[Step]) -> None:
    """Take all the steps, with no Ctrl-C between them.

    Python handles signals only between its own instructions, and this runs none.
    """
    with torch.DisableTorchFunction():  # a default device would run Python in every step
        deque(map(operator.call, steps), maxlen=0)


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
        """Add rows ``[n, D]`` and ``[n, C]``, in place."""
        at_once(self.adding(z, y, weights))

    def adding(self, z: Tensor, y: Tensor, weights: Tensor | None) -> list[Step]:
        """The steps that add the rows, in half the work of a full product."""
        z, y = z.double(), y.double()
        if weights is not None:
            roots = weights.double().sqrt()[:, None]
            z, y = z * roots, y * roots
        self.grow(z.shape[1], y.shape[1])
        band = min(max(z.shape[1] // BANDS, NARROWEST), WIDEST)
        steps: list[Step] = [
            partial(self.targets[:, : y.shape[1]].addmm_, z.T, y),
            partial(self.squares.add_, y.square().sum()),
            partial(self.count.add_, len(y)),
        ]
        for start in range(0, z.shape[1], band):
            stop = start + band
            moments = self.moments[start:stop, :stop]
            steps.append(partial(moments.addmm_, z[:, start:stop].T, z[:, :stop]))
        return steps

    def absorb(self, other: "RidgeSums") -> None:
        """Add the other's rows."""
        at_once(self.absorbing(other))

    def absorbing(self, other: "RidgeSums", sign: int = 1) -> list[Step]:
        """The steps that add the other's rows, or take them off. The sums grow at once."""
        self.grow(*other.targets.shape)
        steps: list[Step] = []
        for name, theirs in other.named_buffers():
            ours = self.get_buffer(name)[tuple(map(slice, theirs.shape))]
            steps.append(partial(ours.add_, theirs.to(ours.device), alpha=sign))
        return steps

    @torch.inference_mode(False)
    def grow(self, features: int, outputs: int) -> None:
        """To at least these sizes. A new feature or output was 0 in every row so far."""
        rows, columns = features - len(self.targets), outputs - self.targets.shape[1]
        grown = {}
        if rows > 0:
            grown["moments"] = F.pad(self.moments, (0, rows, 0, rows))
        if rows > 0 or columns > 0:
            grown["targets"] = F.pad(self.targets, (0, max(columns, 0), 0, max(rows, 0)))
        self._buffers.update(grown)

    @torch.inference_mode(False)
    def copy(self, device: str | None = None) -> "RidgeSums":
        """The same sums in memory of their own; by default on the same device."""
        other = RidgeSums(0)
        for name, sums in self.named_buffers():
            setattr(other, name, sums.to(device or sums.device, copy=True))
        return other

    def digest(self) -> int:
        """48 bits that tell these rows from others. With no rows it is 0."""
        if not self.count:
            return 0
        parts = self.count, self.squares, self.moments.diagonal(), self.targets[self.targets != 0]
        numbers = torch.cat([part.flatten() for part in parts]).cpu().numpy()
        return int.from_bytes(hashlib.blake2b(numbers.tobytes(), digest_size=6).digest())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """``to`` moves the sums, and leaves their dtype."""

        def moved(sums: Tensor) -> Tensor:
            probe = fn(sums.new_empty(0))
            return fn(sums) if probe.dtype == sums.dtype else sums.to(probe.device)

        return super()._apply(moved, recurse)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Copies, since another thread may add rows while they are written."""
        for name, sums in self.named_buffers():
            destination[prefix + name] = sums if keep_vars else sums.clone()

    @torch.inference_mode(False)
    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, ours in list(self.named_buffers()):
            theirs = state.get(prefix + name)
            if isinstance(theirs, Tensor) and theirs.dim() == 2 and theirs.shape != ours.shape:
                setattr(self, name, ours.new_zeros(theirs.shape))
        super()._load_from_state_dict(state, prefix, *rest)
