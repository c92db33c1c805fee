"""Other iterative solvers of (K + noise I) α = y, for a Matérn gram of lengthscale 1."""

import warnings
from contextlib import ExitStack

import torch
from torch import Tensor

import fastvrf
from bench.rivals.kernel_products import by_tiles
from fastvrf.covariances import Matern

NYSTROM_RANK = 1536
TILE = 1024
GPYTORCH_RANK = 100  # as Wang et al. (2019) use on these sets; the default is 15
GPYTORCH_ITERATIONS = 30


def plain(nu: float, x: Tensor, y: Tensor, noise: float, tolerance: float) -> tuple[Tensor, int]:
    """Iterate on tiles of ``fastvrf.gram``, with Nyström's preconditioner from the first rows."""
    covariance = Matern(1.0, nu=nu)
    centers = x[:NYSTROM_RANK].double()
    identity = torch.eye(len(centers))
    root = torch.linalg.cholesky(fastvrf.gram(covariance, centers) + 1e-8 * identity)
    factor = centers.new_empty(len(x), len(centers))
    for rows, block in zip(x.split(4096), factor.split(4096), strict=True):
        cross = fastvrf.gram(covariance, rows.double(), centers)
        block.copy_(torch.linalg.solve_triangular(root.T, cross, upper=True, left=False))
    shift = noise + float(1 - factor.norm() ** 2 / len(x))
    small = torch.linalg.cholesky(factor.T @ factor + shift * identity)

    def tile(rows: Tensor, columns: Tensor) -> Tensor:
        return fastvrf.gram(covariance, rows, columns)

    residual = y.double()
    alpha, direction = torch.zeros_like(residual), torch.zeros_like(residual)
    energy = residual.new_ones(())
    iterations = 0
    while residual.norm() >= tolerance * y.norm():
        fresh = (residual - factor @ torch.cholesky_solve(factor.T @ residual, small)) / shift
        previous, energy = energy, (residual * fresh).sum()
        direction = fresh + energy / previous * direction
        product = by_tiles(tile, TILE, x, x, direction.float()) + noise * direction
        length = energy / (direction * product).sum()
        alpha += length * direction
        residual = residual - length * product
        iterations += 1
    return alpha, iterations


def gpytorch_keops(
    nu: float, x: Tensor, y: Tensor, noise: float, tolerance: float
) -> tuple[Tensor, int]:
    """Run GPyTorch's solver on its KeOps kernel, and stop it after ``GPYTORCH_ITERATIONS``."""
    from gpytorch import settings
    from gpytorch.kernels.keops import MaternKernel

    kernel = MaternKernel(nu=nu)
    kernel.lengthscale = 1.0
    with ExitStack() as stack, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        stack.enter_context(settings.cg_tolerance(tolerance))
        stack.enter_context(settings.max_cg_iterations(GPYTORCH_ITERATIONS))
        stack.enter_context(settings.max_preconditioner_size(GPYTORCH_RANK))
        system = kernel(x).evaluate_kernel().add_diagonal(torch.tensor(noise))
        return system.solve(y), GPYTORCH_ITERATIONS
