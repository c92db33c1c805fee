"""The checks of a batch of rows, before a ``StreamingRidge`` adds it to its sums."""

from typing import Any

from torch import Tensor

from fastvrf.engine import arguments
from fastvrf.engine.autograd import layout_of
from fastvrf.nn.half_precision import compute_dtype

MAX_MAGNITUDE = 1e18  # of a point or a target; its square is still finite in float32


def checked_batch(
    x: Tensor, y: Tensor, sample_weight: Any, draws: Tensor
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Check a batch, and return its points, real targets and weights, without rows of weight 0.

    Values that are not finite are refused, since one NaN would spoil the sums forever. The
    batch must have the width, dtype and device of the features' ``draws``.
    """
    given = {"x": x, "y": y} | arguments.mask_and_weights(x, None, sample_weight)
    if isinstance(y, Tensor) and not y.is_floating_point() and not y.is_complex():
        y = y.to(draws.dtype)
        given["y"] = y
    _require_fitting(given, draws)
    masked = arguments.absent_rows_masked(given, check=True)
    weights = masked.get("sample_weight")
    if weights is not None:
        present = masked["mask"]
        x = x[present]
        y = y[present]
        weights = weights[present]
    _require_summable("x", x)
    _require_summable("y", y)
    return x, y, weights


def _require_fitting(batch: dict[str, Tensor], draws: Tensor) -> None:
    """Refuse a batch with task dimensions, or unlike the features in width, dtype or device."""
    layout = layout_of(batch, ())
    x = batch["x"]
    if layout.batch:
        raise ValueError(
            f"x has shape {list(x.shape)} and y has shape {list(batch['y'].shape)}; "
            "they must be [n, d] and [n, C]"
        )
    expected = (compute_dtype(draws.dtype), draws.device, draws.shape[1])
    if (layout.dtype, layout.device, x.shape[1]) != expected:
        raise ValueError(
            f"x is {x.dtype} {list(x.shape)} on {x.device}; like the features, it must be "
            f"{draws.dtype} [n, {draws.shape[1]}] on {draws.device}"
        )


def _require_summable(name: str, values: Tensor) -> None:
    """Refuse values that are not finite, or whose squares could overflow."""
    if values.numel() and not all(abs(float(end)) < MAX_MAGNITUDE for end in values.aminmax()):
        raise ValueError(f"{name} must be finite, and below 1e18; the batch was not added")
