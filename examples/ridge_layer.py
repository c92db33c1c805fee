"""Meta-learn a network through ``rff_krr``: ridge regression as a differentiable layer."""

import argparse
import math

import torch
from torch import Tensor, nn

import fastvrf


class SineLearner(nn.Module):
    def __init__(self, width: int = 16, bases: int = 256) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, width))
        self.omega = nn.Buffer(torch.randn(bases, width))
        self.bias = nn.Buffer(2 * math.pi * torch.rand(bases))
        self.log_ridge = nn.Parameter(torch.tensor(-3.0))

    def forward(self, x: Tensor, y: Tensor, query: Tensor) -> Tensor:
        x, query, ridge = self.embed(x), self.embed(query), self.log_ridge.exp()
        return fastvrf.rff_krr(x, y, query, self.omega, self.bias, ridge)


def error(model: SineLearner, tasks: int) -> Tensor:
    """On new sines, each known at 5 points and asked at 10."""
    x = 10 * torch.rand(tasks, 15, 1) - 5
    y = 5 * torch.rand(tasks, 1, 1) * torch.sin(x + math.pi * torch.rand(tasks, 1, 1))
    return (model(x[:, :5], y[:, :5], x[:, 5:]) - y[:, 5:]).square().mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    model = SineLearner()
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    print(f"squared error before: {error(model, 500).item():.3f}")
    for _ in range(steps):
        optimiser.zero_grad()
        error(model, 32).backward()
        optimiser.step()
    print(f"squared error after: {error(model, 500).item():.3f}")
