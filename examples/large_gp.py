"""An exact Gaussian process on many rows: tune it on a subset, then solve for all of them."""

import argparse

import torch

import fastvrf
from fastvrf.covariances import Matern

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=50_000)
parser.add_argument("--subset", type=int, default=2000)
parser.add_argument("--queries", type=int, default=200)
sizes = parser.parse_args()

torch.manual_seed(0)
x, query = torch.randn(sizes.rows, 8), torch.randn(sizes.queries, 8)
directions = torch.randn(8, 16) / 2
y = (x @ directions).sin().mean(1, keepdim=True) + 0.01 * torch.randn(sizes.rows, 1)
truth = (query @ directions).sin().mean(1, keepdim=True)
some_x, some_y = x[: sizes.subset], y[: sizes.subset]

logs = torch.tensor([-2.0, 1.0, -6.0], requires_grad=True)
optimizer = torch.optim.Adam([logs], lr=0.1)
for _ in range(40):
    scale, lengthscale, noise = logs.exp()
    optimizer.zero_grad()
    fastvrf.gp_log_marginal(scale * Matern(lengthscale), some_x, some_y, noise).neg().backward()
    optimizer.step()
scale, lengthscale, noise = logs.detach().exp()
covariance = scale * Matern(lengthscale)

mean, _ = fastvrf.gp_predict(covariance, some_x, some_y, query, noise)
print(f"{sizes.subset:,} rows: RMSE {(mean - truth).square().mean().sqrt():.4f}")

posterior = fastvrf.gp_fit(covariance, x, y, noise, solver="cg")
mean, variance = posterior.predict(query)
covered = ((mean - truth)[:, 0].abs() < 2 * variance.sqrt()).float().mean()
print(f"{sizes.rows:,} rows: RMSE {(mean - truth).square().mean().sqrt():.4f}")
print(f"{covered:.0%} within two standard deviations")
print(f"residual {posterior.residual:.1e} after {posterior.iterations} iterations")
