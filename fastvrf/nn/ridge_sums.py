"""The sufficient statistics of ridge regression, whose size does not grow with the rows."""

import hashlib
import operator
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastvrf._legacy import streams as legacy
from fastvrf.nn.row_sketches import merged_sketches, sketch_size

BLOCK_ROWS = 1024  # to add at a time: enough for a product at full speed

# The lower triangle of zᵀ z is computed in about this many bands of rows, within these heights.
BANDS = 8
MIN_BAND_ROWS = 128
MAX_BAND_ROWS = 512

SUMS = ("moments", "targets", "squares", "count")  # the buffers that merge by addition

NativeCall = Callable[[], object]  # a call of compiled code, with its arguments bound


def run_uninterrupted(calls: list[NativeCall]) -> None:
    """Make all the calls in order, so that Ctrl-C cannot come between two of them.

    Python handles signals only between its own instructions, and this loop runs none.
    """
    with torch.DisableTorchFunction():  # a default device would run Python in every call
        deque(map(operator.call, calls), maxlen=0)


def weighted_rows(z: Tensor, y: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return features and targets in float64, times the roots of their rows' weights."""
    z = z.double()
    y = y.double()
    if weights is None:
        return z, y
    roots = weights.double().sqrt()[:, None]
    return z * roots, y * roots


class RidgeSums(nn.Module):
    """Sums over rows of features z, targets y and weights w. They stay in float64.

    A change takes several operations. The ``calls_to_`` methods return them without making them,
    so that a caller can run them together with its own.
    """

    moments: Tensor  # Σ w z zᵀ, [D, D]; only the lower triangle counts
    targets: Tensor  # Σ w z yᵀ, [D, C]
    squares: Tensor  # Σ w ‖y‖²
    count: Tensor  # of the rows
    sketches: Tensor  # of the rows' hashes, which show copies; int64 [2, k, 2]

    @torch.inference_mode(False)  # the buffers must outlive it
    def __init__(self, features: int, device: torch.device | None = None) -> None:
        super().__init__()
        shapes = {
            "moments": (features, features),
            "targets": (features, 0),
            "squares": (),
            "count": (),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64, device=device))
        sketches = torch.zeros(2, sketch_size(features), 2, dtype=torch.int64, device=device)
        self.register_buffer("sketches", sketches)

    def add(self, z: Tensor, y: Tensor, weights: Tensor | None) -> None:
        """Add rows of features ``[n, D]``, targets ``[n, C]`` and weights ``[n]``, in place."""
        run_uninterrupted(self.calls_to_add(*weighted_rows(z, y, weights)))

    def calls_to_add(self, z: Tensor, y: Tensor) -> list[NativeCall]:
        """Make room for rows from ``weighted_rows``, and return the calls that add them."""
        features = z.shape[1]
        outputs = y.shape[1]
        self.grow(features, outputs)
        calls: list[NativeCall] = [
            partial(self.targets[:, :outputs].addmm_, z.T, y),
            partial(self.squares.add_, y.square().sum()),
            partial(self.count.add_, len(y)),
        ]
        # Bands that end at the diagonal take half the work of the full product.
        band_rows = min(max(features // BANDS, MIN_BAND_ROWS), MAX_BAND_ROWS)
        for start in range(0, features, band_rows):
            stop = start + band_rows
            band = self.moments[start:stop, :stop]
            calls.append(partial(band.addmm_, z[:, start:stop].T, z[:, :stop]))
        return calls

    def call_to_sketch(self, entries: Tensor, sign: int = 1) -> NativeCall:
        """Return the call that adds ``row_entries``, or other sketches, ``sign`` times."""
        return partial(self.sketches.copy_, merged_sketches(self.sketches, entries, sign))

    def add_sums(self, other: "RidgeSums") -> None:
        """Add the sums of other rows, in place."""
        run_uninterrupted(self.calls_to_add_sums(other))

    def calls_to_add_sums(self, other: "RidgeSums", sign: int = 1) -> list[NativeCall]:
        """Make room for other sums, and return the calls that add them times ``sign``."""
        self.grow(*other.targets.shape)
        calls = [self.call_to_sketch(other.sketches, sign)]
        for name in SUMS:
            theirs = other.get_buffer(name)
            corner = tuple(slice(size) for size in theirs.shape)
            ours = self.get_buffer(name)[corner]
            calls.append(partial(ours.add_, theirs.to(ours.device), alpha=sign))
        return calls

    def calls_to_clear(self) -> list[NativeCall]:
        """Return the calls that set every sum to 0."""
        return [sums.zero_ for sums in self.buffers()]

    @torch.inference_mode(False)
    def grow(self, features: int, outputs: int) -> None:
        """Pad the sums with zeros, to at least this many features and outputs."""
        new_features = max(features - self.targets.shape[0], 0)
        new_outputs = max(outputs - self.targets.shape[1], 0)
        grown = {}
        if new_features:
            grown["moments"] = F.pad(self.moments, (0, new_features, 0, new_features))
            new_entries = sketch_size(features) - self.sketches.shape[1]
            grown["sketches"] = F.pad(self.sketches, (0, 0, 0, new_entries))
        if new_features or new_outputs:
            grown["targets"] = F.pad(self.targets, (0, new_outputs, 0, new_features))
        self._buffers.update(grown)

    @torch.inference_mode(False)
    def copy(self, device: str | None = None) -> "RidgeSums":
        """Copy the sums to memory of their own, by default on the same device."""
        other = RidgeSums(0)
        for name, sums in self.named_buffers():
            setattr(other, name, sums.to(device or sums.device, copy=True))
        return other

    def digest(self) -> int:
        """Hash the sums to 48 bits, which tell these rows from others. No rows give 0."""
        if not self.count:
            return 0
        parts = self.count, self.squares, self.moments.diagonal(), self.targets[self.targets != 0]
        numbers = torch.cat([part.flatten() for part in parts]).cpu().numpy()
        return int.from_bytes(hashlib.blake2b(numbers.tobytes(), digest_size=6).digest())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Let ``to`` move the sums to another device, but not change their dtype."""

        def move_only(sums: Tensor) -> Tensor:
            probe = fn(sums.new_empty(0))
            return fn(sums) if probe.dtype == sums.dtype else sums.to(probe.device)

        return super()._apply(move_only, recurse)

    @torch.inference_mode(False)
    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore pickled sums. If they have no sketches, their rows count as distinct."""
        super().__setstate__(state)
        for name, sums in list(self.named_buffers()):
            if sums.is_inference():  # which could not be added to outside that mode
                setattr(self, name, sums.clone())
        legacy.add_sketches(self._buffers, "")

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Store copies of the sums, since another thread may add rows while they are written."""
        for name, sums in self.named_buffers():
            destination[prefix + name] = sums if keep_vars else sums.clone()

    @torch.inference_mode(False)
    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Resize the sums to the stored ones, and load those."""
        for name, ours in list(self.named_buffers()):
            stored = state.get(prefix + name)
            if isinstance(stored, Tensor) and stored.dim() >= 2 and stored.shape != ours.shape:
                setattr(self, name, ours.new_zeros(stored.shape))
        super()._load_from_state_dict(state, prefix, *rest)
