"""Meta-learn a network through ``rff_krr``: ridge regression as a differentiable layer."""

import argparse
import math

import torch
from torch import Tensor, nn

import fastvrf

SHOT = 5
QUERIES = 10


class SineLearner(nn.Module):
    """Embeds points with a small network, and fits each task by ridge regression on them."""

    def __init__(self, width: int = 16, bases: int = 256) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, width))
        self.omega = nn.Buffer(torch.randn(bases, width))
        self.bias = nn.Buffer(2 * math.pi * torch.rand(bases))
        self.log_ridge = nn.Parameter(torch.tensor(-3.0))

    def forward(self, x: Tensor, y: Tensor, query: Tensor) -> Tensor:
        """Fit each task's points (x, y), and predict at its queries."""
        ridge = self.log_ridge.exp()
        return fastvrf.rff_krr(self.embed(x), y, self.embed(query), self.omega, self.bias, ridge)


def squared_error(model: SineLearner, tasks: int) -> Tensor:
    """Draw new sines, and return the model's mean squared error at their queries."""
    x = 10 * torch.rand(tasks, SHOT + QUERIES, 1) - 5
    amplitude = 5 * torch.rand(tasks, 1, 1)
    phase = math.pi * torch.rand(tasks, 1, 1)
    y = amplitude * torch.sin(x + phase)
    predictions = model(x[:, :SHOT], y[:, :SHOT], x[:, SHOT:])
    return (predictions - y[:, SHOT:]).square().mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    model = SineLearner()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    print(f"squared error before: {squared_error(model, 500).item():.3f}")
    for _ in range(steps):
        optimizer.zero_grad()
        squared_error(model, 32).backward()
        optimizer.step()
    print(f"squared error after: {squared_error(model, 500).item():.3f}")
