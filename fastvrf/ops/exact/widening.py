"""A float32 posterior in float64, for samples: its variance may be below float32's rounding."""

from dataclasses import replace

import torch
from torch import Tensor

from fastvrf._torch_compat import is_traced, read_unless_zero
from fastvrf.covariances.base import CovarianceLike
from fastvrf.covariances.copies import custom_parts, with_custom_parts, with_tensors
from fastvrf.engine.options import Options
from fastvrf.ops.cholesky import factored
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.conditioned import Conditioned
from fastvrf.ops.exact.promotion import Promoted

SOUND_NOISE = 1e-5  # times √n and the prior variance; a float32 factor errs by a hundredth of that
JITTER = 1e-12  # for a system without noise that float32 factored by luck


def widened(posterior: Conditioned, queries: int) -> Conditioned:
    """The posterior in float64, or itself if its device or its kernel function has no float64."""
    if posterior._x.dtype == torch.float64 or posterior._x.is_mps:
        return posterior
    covariance = covariance_in_float64(posterior._covariance, posterior._x, posterior._options)
    if covariance is None:
        return posterior
    names = ("_x", "_y", "_ridge", "_noise", "_alpha")
    tensors = {name: getattr(posterior, name).double() for name in names}
    wide = replace(posterior, _covariance=covariance, **tensors)
    if _factor_will_do(posterior, queries):
        return replace(wide, _factor=posterior._factor.double())
    system = {"ridge": wide._x.new_zeros(())}
    if wide._mask is not None:
        system["mask"] = wide._mask
    noisy = wide._gram(wide._x) + torch.diag_embed(wide._noise)
    solved = factored(noisy, wide._y, system, wide._options._replace(jitter=JITTER))
    return replace(wide, _alpha=solved.alpha, _factor=solved.factor)


def covariance_in_float64(
    covariance: CovarianceLike, x: Tensor, options: Options
) -> CovarianceLike | None:
    """The kernel function for float64 points, or None if a user's refuses them at the first x."""
    wide = with_custom_parts(with_tensors(covariance, _double), Promoted)
    if not custom_parts(covariance):
        return wide
    if is_traced():  # where its error could not be caught
        return None
    try:
        gram.evaluate(wide, {"x": x[..., :2, :].double()}, options)
    except Exception:  # it worked in float32, so whatever it raises is about the dtype
        return None
    return wide


def _double(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor


def _factor_will_do(posterior: Conditioned, queries: int) -> bool:
    """Whether the noise is known to dwarf the factor's rounding, so that no new one is needed."""
    x = posterior._x
    n = x.shape[-2]
    if is_traced():
        return False
    if not x.is_cpu and (n <= queries or not posterior._options.check):  # not worth a wait
        return False
    sound = posterior._noise >= SOUND_NOISE * n**0.5 * posterior._prior_variances(x)
    return bool(read_unless_zero(sound.all()))
