"""Bayesian optimization by Thompson sampling, with a DKT meta-trained on similar curves."""

import torch
from torch import nn

from fastvrf.data import RegressionTasks
from fastvrf.methods import DKT
from fastvrf.training import train


def curves(count):
    """Each has a peak of its own, and is known on one grid: ``[count, 200, 1]`` twice."""
    grid = torch.linspace(-3, 3, 200).expand(count, -1)[..., None]
    peak = 4 * torch.rand(count, 1, 1) - 2
    return grid, (2 * (grid - peak)).cos() - 0.2 * (grid - peak).square()


torch.manual_seed(0)
x, y = curves(200)
past = RegressionTasks(x.flatten(0, 1), y.flatten(), torch.arange(200).repeat_interleave(200))
backbone = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 8))
model = train(DKT(backbone, covariance="rbf"), past, steps=300, shot=5, queries=10).eval()

x, y = curves(100)  # new ones, all optimized at once
tried = torch.randint(200, (100, 1, 1))
for _ in range(7):
    with torch.no_grad():
        [draw] = model.sample(x.gather(1, tried), y.gather(1, tried), x, count=1)
    tried = torch.cat([tried, draw.argmax(1, keepdim=True)], 1)  # where that draw is highest

for name, places in [("Thompson sampling", tried), ("random", torch.randint_like(tried, 200))]:
    regret = (y.amax(1) - y.gather(1, places).amax(1)).mean()
    print(f"{name}: {regret:.3f} below the peak after 8 trials")
