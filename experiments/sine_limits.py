"""The least errors on 3-shot sines: with the true covariance, and with the Bayes-optimal predictor.

y = a sin(w x) + c cos(w x) is linear in (a, c), so three points without noise leave only those w
at which det[sin(w x), cos(w x), y] = 0. Each such root is weighted by its prior density over the
Jacobian determinant of (a, c, w) → y.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import brentq

from fastvrf.data import Episode
from fastvrf.evaluation.scoring import Score, mean_and_ci95

SLACK = 1e-3  # on the prior's bounds, as the tasks are rounded to float32
FREQUENCIES = np.linspace(0.8 - SLACK, 1.2 + SLACK, 2001)

Predictor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # of x, y and the queries


def waves(w: np.ndarray | float, x: np.ndarray) -> np.ndarray:
    """Return sin(w x) and cos(w x), stacked last."""
    angles = np.multiply.outer(w, x)
    return np.stack([np.sin(angles), np.cos(angles)], -1)


def true_covariance(x: np.ndarray, y: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Predict by a Gaussian process with the covariance that the sines really have."""

    def gram(first: np.ndarray) -> np.ndarray:
        lag = first[:, None] - x
        return np.cos(lag) * np.sinc(0.2 * lag / np.pi)

    return gram(query) @ np.linalg.solve(gram(x) + 1e-9 * np.eye(len(x)), y)


def bayes_optimal(x: np.ndarray, y: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Predict by the posterior mean over the sines that pass through the three points."""

    def determinant(w: np.ndarray | float) -> np.ndarray:
        return np.cross(*np.moveaxis(waves(w, x), -1, 0)) @ y

    fits, weights = [], []
    for left in np.flatnonzero(np.diff(np.sign(determinant(FREQUENCIES)))):
        w = brentq(determinant, *FREQUENCIES[left : left + 2])
        basis = waves(w, x)
        a, c = np.linalg.lstsq(basis, y, rcond=None)[0]
        amplitude = np.hypot(a, c)
        if 0.1 - SLACK <= amplitude <= 5 + SLACK and c >= -SLACK:  # the phase is in [0, π]
            jacobian = np.linalg.det(np.column_stack([basis, x * (basis @ [-c, a])]))
            fits.append(waves(w, query) @ [a, c])
            weights.append(1 / (amplitude * abs(jacobian)))
    if not fits:  # rounding has lost the root
        return true_covariance(x, y, query)
    return np.average(fits, 0, weights)


def score_of(predictor: Predictor, episode: Episode) -> Score:
    """Return a predictor's mean squared error on the episode's tasks."""
    tasks = zip(*(part[..., 0].double().numpy() for part in episode), strict=True)
    errors = torch.tensor([np.square(predictor(*task) - truth).mean() for *task, truth in tasks])
    return Score("mse", *mean_and_ci95(errors), math.nan, errors)
