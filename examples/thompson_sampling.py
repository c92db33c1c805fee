"""Bayesian optimization by Thompson sampling, with a DKT meta-trained on similar curves."""

import torch
from torch import nn

from fastvrf.data import RegressionTasks
from fastvrf.methods import DKT
from fastvrf.training import train

GRID_POINTS = 200
PAST_CURVES = 200
NEW_CURVES = 100
TRIALS = 8


def random_curves(count):
    """Draw curves with random peaks: x and y on one grid, each ``[count, GRID_POINTS, 1]``."""
    grid = torch.linspace(-3, 3, GRID_POINTS).expand(count, -1)[..., None]
    peak = 4 * torch.rand(count, 1, 1) - 2
    return grid, (2 * (grid - peak)).cos() - 0.2 * (grid - peak).square()


torch.manual_seed(0)
x, y = random_curves(PAST_CURVES)
curve_of_row = torch.arange(PAST_CURVES).repeat_interleave(GRID_POINTS)
past = RegressionTasks(x.flatten(0, 1), y.flatten(), curve_of_row)
backbone = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 8))
model = train(DKT(backbone, covariance="rbf"), past, steps=300, shot=5, queries=10).eval()

x, y = random_curves(NEW_CURVES)  # all optimized at once
tried = torch.randint(GRID_POINTS, (NEW_CURVES, 1, 1))  # indices into the grid
for _ in range(TRIALS - 1):
    with torch.no_grad():
        [draw] = model.sample(x.gather(1, tried), y.gather(1, tried), x, count=1)
    tried = torch.cat([tried, draw.argmax(1, keepdim=True)], 1)  # where that draw is highest

at_random = torch.randint_like(tried, GRID_POINTS)
for name, indices in [("Thompson sampling", tried), ("random", at_random)]:
    regret = (y.amax(1) - y.gather(1, indices).amax(1)).mean()
    print(f"{name}: {regret:.3f} below the peak after {TRIALS} trials")
