"""The CPU's own cosine, sine and exponential, whichever kernels the operators use."""

import math

import torch

import fastvrf
from fastvrf.covariances import RBF

REACHES = [1e-3, 4, 8192, 1e5, 2**22, 1e9, 1e30]


def check_all(dtype):
    for reach in REACHES:
        cosine_and_sine_are_within_two_epsilon(dtype, reach)
    the_exponential_is_within_two_epsilon_and_never_subnormal(dtype)
    a_phase_that_is_not_finite_gives_nan(dtype)


def cosine_and_sine_are_within_two_epsilon(dtype, reach):
    phase = torch.linspace(-reach, reach, 200_001, dtype=dtype, requires_grad=True)
    x, omega = phase.new_zeros(1, 1), phase.new_zeros(len(phase), 1)
    cos = fastvrf.rff_features(x, omega, phase, scale=1)[0]
    (slope,) = torch.autograd.grad(cos.sum(), phase)
    assert (cos - phase.double().cos()).abs().max() <= 2 * torch.finfo(dtype).eps
    assert (slope + phase.double().sin()).abs().max() <= 2 * torch.finfo(dtype).eps


def the_exponential_is_within_two_epsilon_and_never_subnormal(dtype):
    info = torch.finfo(dtype)
    lags = torch.arange(0, 40, 2**-6, dtype=dtype)[:, None]  # whose squares are exact
    values = fastvrf.gram(RBF(1.0), lags[:1], lags)[0]
    truth = (-0.5 * lags[:, 0].double().square()).exp()
    normal = truth > 2 * info.tiny
    assert (values[normal] / truth[normal] - 1).abs().max() <= 2 * info.eps
    assert values[truth < info.tiny].unique().tolist() == [0]


def a_phase_that_is_not_finite_gives_nan(dtype):
    phase = torch.tensor([math.inf, 0, -math.inf, math.nan], dtype=dtype)
    cos = fastvrf.rff_features(phase.new_zeros(1, 1), phase.new_zeros(4, 1), phase, scale=1)
    assert cos[0].nan_to_num(7).tolist() == [7, 1, 7, 7]
