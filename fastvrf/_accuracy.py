"""The accuracy rule that every backend is held to: by the tests, the benchmarks and the CLI."""

import math

import torch
from torch import Tensor

FAST_ERROR = 2**-8  # what precision="fast" may add, as a share of the truth's root mean square


def rms(values: Tensor) -> float:
    """The root mean square; 0 for an empty tensor."""
    return values.detach().double().square().mean().sqrt().item() if values.numel() else 0.0


def error_ratio(ours: Tensor, plain: Tensor, truth: Tensor, precision: str = "full") -> float:
    """The error of ``ours`` over what the rule allows: at most 1 passes, and a NaN is infinite.

    A float32 result may have 4 times the root-mean-square error of plain torch, plus 8 epsilon of
    the truth's root mean square. A float64 result may be off by 1e-10 of it. Pool small outputs
    over 16 draws first: on a single number, plain torch fails the rule against itself.

    Args:
        ours: the value or gradient under test.
        plain: the same from the reference, in the same dtype.
        truth: the same from the reference in float64.
        precision: with ``"fast"``, a float32 result may also be off by ``FAST_ERROR``.
    """
    if ours.shape != truth.shape or ours.dtype != plain.dtype:
        return math.inf
    truth = truth.detach().cpu()
    error = rms(ours.cpu() - truth)
    if ours.dtype == torch.float64:
        allowed = 1e-10 * rms(truth)
    else:
        allowed = 4 * rms(plain.cpu() - truth) + 8 * torch.finfo(ours.dtype).eps * rms(truth)
        if precision == "fast":
            allowed += FAST_ERROR * rms(truth)
    if error == 0:
        return 0.0
    return error / allowed if allowed > 0 and not math.isnan(error) else math.inf
