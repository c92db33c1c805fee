"""The four jobs in NumPy, with our algebra, elementwise work in place, and gradients by hand.

Each function takes some of a job's tasks, along the first axis of the arrays that have tasks.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy import ndarray
from scipy.linalg import lapack

Solve = Callable[[ndarray], ndarray]  # from right-hand sides [T, n, C] to solutions
Solver = Callable[[ndarray], Solve]  # takes symmetric systems [T, n, n], and may overwrite them


def by_cholesky(systems: ndarray) -> Solve:
    """Factor each system with LAPACK. Its transpose is in Fortran's order, and is not copied."""
    factors = [lapack.spotrf(each.T, lower=1, clean=0, overwrite_a=1)[0] for each in systems]

    def solve(sides: ndarray) -> ndarray:
        solutions = np.empty_like(sides)
        for task, factor in enumerate(factors):
            solutions[task] = lapack.spotrs(factor, sides[task], lower=1)[0]
        return solutions

    return solve


def by_batched_lu(systems: ndarray) -> Solve:
    """Solve all the systems in one call, which saves Python's time on small ones."""
    return partial(np.linalg.solve, systems)


def gram(x: ndarray, omega: ndarray, bias: ndarray) -> tuple[ndarray]:
    z = x @ omega.swapaxes(1, 2)
    z += bias
    np.cos(z, out=z)
    return (_scaled_gram(z),)


def solve(solver: Solver, gram: ndarray, y: ndarray, ridge: ndarray) -> tuple[ndarray]:
    return (solver(_add_ridge(gram.copy(), ridge))(y),)


def joined_columns(draws: ndarray, bias: ndarray) -> ndarray:
    """Join what all tasks share, so that one product also adds both shifts: ``[D, d + 2]``."""
    return np.column_stack([draws, np.ones_like(bias), bias])


def predict(solver: Solver, x: ndarray, query: ndarray, **rest: ndarray) -> tuple[ndarray]:
    z = _phases(np.concatenate([x, query], 1), rest["mean"], rest["std"], rest["columns"])
    np.cos(z, out=z)
    support = z[:, : x.shape[1]]
    alpha = solver(_add_ridge(_scaled_gram(support), rest["ridge"]))(rest["y"])
    weights = _squared_scale(z) * alpha.swapaxes(1, 2) @ support  # [T, C, D]
    return (z[:, x.shape[1] :] @ weights.swapaxes(1, 2),)


def train(solver: Solver, x: ndarray, query: ndarray, **rest: ndarray) -> tuple[ndarray, ...]:
    """Return the predictions, and the gradients of x, query, mean and std.

    The formulas are those of the dual fit in ``docs/architecture.md``.
    """
    mean, std, columns, grad = (rest[name] for name in ("mean", "std", "columns", "grad"))
    n = x.shape[1]
    points = np.concatenate([x, query], 1)
    phases = _phases(points, mean, std, columns)
    z = np.cos(phases)
    support, queries = z[:, :n], z[:, n:]
    solved = solver(_add_ridge(_scaled_gram(support), rest["ridge"]))
    alpha = _squared_scale(z) * solved(rest["y"])
    weights = alpha.swapaxes(1, 2) @ support  # [T, C, D]
    predictions = queries @ weights.swapaxes(1, 2)

    weights_grad = grad.swapaxes(1, 2) @ queries
    beta = _squared_scale(z) * solved(support @ weights_grad.swapaxes(1, 2))
    weights_grad -= beta.swapaxes(1, 2) @ support
    # z is overwritten with minus its gradient, and then with the gradient of the phases.
    left = np.concatenate([-alpha, beta], 2)
    np.matmul(left, np.concatenate([weights_grad, weights], 1), out=support)
    np.matmul(-grad, weights, out=queries)
    z *= np.sin(phases, out=phases)

    rows_grad = _times_shared(z, columns[:, :-1])
    scaled_grad, shift_grad = rows_grad[..., :-1], rows_grad[..., -1:]
    points_grad = scaled_grad * std[:, None] + shift_grad * mean[:, None]
    mean_grad = (shift_grad.swapaxes(1, 2) @ points)[:, 0]
    std_grad = np.einsum("tpd,tpd->td", scaled_grad, points)
    return predictions, points_grad[:, :n], points_grad[:, n:], mean_grad, std_grad


def _phases(points: ndarray, mean: ndarray, std: ndarray, columns: ndarray) -> ndarray:
    """Compute (points ⊙ std) drawsᵀ + points · mean + bias."""
    shifts = points @ mean[..., None]
    rows = np.concatenate([points * std[:, None], shifts, np.ones_like(shifts)], 2)
    return _times_shared(rows, columns.T)


def _times_shared(rows: ndarray, matrix: ndarray) -> ndarray:
    """Multiply every task's rows by one matrix, in one product."""
    return (rows.reshape(-1, rows.shape[2]) @ matrix).reshape(*rows.shape[:2], -1)


def _squared_scale(z: ndarray) -> float:
    return 2 / z.shape[2]


def _scaled_gram(z: ndarray) -> ndarray:
    products = z @ z.swapaxes(1, 2)  # NumPy sees the transpose, and computes one triangle
    products *= _squared_scale(z)
    return products


def _add_ridge(grams: ndarray, ridge: ndarray) -> ndarray:
    """Add the ridge to each gram's diagonal, in place."""
    diagonals = np.einsum("tii->ti", grams)
    diagonals += ridge
    return grams
