"""Changes to points x and dense draws that make it hard to multiply them in few bits."""

import torch


def far_from_the_origin(t):
    return {"x": 30 + 0.04 * t["x"]}


def spread_widely(t):
    return {"x": 1e3 * t["x"]}


def just_short_of_full_precision(t):
    """One column makes each whole phase, so no estimate of the error has room to spare."""
    x, draws = 0 * t["x"], 0 * t["draws"]
    x[..., 0], draws[..., 0] = 2.7 + 0.1 * t["x"][..., 0].tanh(), 2.7 + 0.1 * t["bias"].tanh()
    return {"x": x, "draws": draws}


def terms_that_round_alike(t):
    """Pixels that are 0 or 0.3, under frequencies of one sign."""
    return {"x": 0.3 * (t["x"] > 0), "draws": 1 + 0.1 * t["draws"]}


def heavy_tailed_draws(t):
    return {"draws": t["draws"] / t["draws"][..., :1] ** 2}


def draws_beyond_float16(t):
    return {"x": 1e-6 * t["x"], "draws": 1e6 * t["draws"]}


def draws_below_float16(t):
    return {"x": 1e7 * t["x"], "draws": 1e-7 * t["draws"]}


def columns_in_any_units(t):
    units = torch.logspace(-30, 30, t["x"].shape[2], device=t["x"].device)
    return {"x": t["x"] * units, "draws": t["draws"] / units}


HARD_POINTS = [
    far_from_the_origin,
    spread_widely,
    just_short_of_full_precision,
    heavy_tailed_draws,
    draws_beyond_float16,
    draws_below_float16,
    columns_in_any_units,
]
