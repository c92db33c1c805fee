"""Is DKT's band honest, in any unit? QMUL's protocol and recipe, on heads that are drawn here."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fastvrf.data import Episode
from fastvrf.data.datasets.qmul import TILTS, YAWS, PoseTasks
from fastvrf.data.episodes import TaskShape
from fastvrf.evaluation.uncertainty import coverage_and_nll
from fastvrf.methods import DKT
from fastvrf.nn.backbones import conv3
from fastvrf.training import train

SIDE = 48
SHAPE = TaskShape(way=1, shot=5, queries=14)
RECIPE = {"steps": 2000, "batch_size": 2, "learning_rate": 1e-3, "weight_decay": 0.05}
SPOTS = torch.tensor(  # on the unit sphere: right, up and forward; then darkness and radius
    [
        [-0.35, 0.25, 0.9, 0.6, 0.15],  # the eyes
        [0.35, 0.25, 0.9, 0.6, 0.15],
        [0.0, -0.05, 1.0, -0.3, 0.15],  # the nose
        [0.0, -0.45, 0.9, 0.5, 0.2],  # the mouth
        [-1.0, 0.0, 0.0, 0.3, 0.2],  # the ears
        [1.0, 0.0, 0.0, 0.3, 0.2],
        [0.0, 1.0, -0.3, 0.7, 0.8],  # the hair
    ]
)


def about(mean: Tensor | float, spread: float, *shape: int) -> Tensor:
    """Draw normal numbers about a mean."""
    return mean + spread * torch.randn(shape)


def turned(first: Tensor, second: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
    """Rotate points in the plane of two of their coordinates."""
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    return first * cos - second * sin, first * sin + second * cos


def subject() -> Tensor:
    """Draw every view of a new head, each 3° off its nominal pose: ``[views, 1, SIDE, SIDE]``."""
    poses = torch.cartesian_prod(torch.tensor(TILTS), torch.tensor(YAWS)) - 90.0
    tilt, yaw = about(poses, 3, *poses.shape).T[..., None, None]
    across = torch.linspace(-1.2, 1.2, SIDE)
    x = about(across, 0.04, len(poses), 1, 1) / about(0.8, 0.05)
    y = about(-across[:, None], 0.04, len(poses), 1, 1) / about(1, 0.05)
    depth = (1 - x.square() - y.square()).clamp(min=0).sqrt()
    x, z = turned(x, depth, yaw)
    surface = torch.stack([x, *turned(y, z, tilt)], -1)
    places, darkness, radii = SPOTS[:, :3], SPOTS[:, 3], SPOTS[:, 4]
    distances = torch.cdist(surface, about(places, 0.07, *places.shape))
    spots = (-(distances / radii).square()).exp() @ (darkness * about(1, 0.2, len(SPOTS)))
    skin = about(0.7, 0.1) * (1 - spots) * (1 + depth) / 2
    picture = torch.where(depth > 0, skin, about(0.2, 0.05))
    return about(picture, 0.02, *picture.shape).clamp(0, 1)[:, None]


@dataclass(frozen=True)
class Heads(PoseTasks):
    unit: float = 1.0

    def sample(self, shape: TaskShape, seed: int, indices: range, augment: bool = False) -> Episode:
        x, y, query, targets = super().sample(shape, seed, indices)
        return Episode(x, self.unit * y, query, self.unit * targets)


def heads(split: str, count: int) -> Heads:
    views = torch.cat([subject() for _ in range(count)])
    return Heads(split, [f"{split} {number}" for number in range(count)], views)


def report(seen: Heads, unseen: Heads, unit: float, adapt_variance: bool) -> None:
    """Train DKT on targets in this unit, and print its scores in the original one."""
    torch.manual_seed(0)
    model = DKT(conv3((1, SIDE, SIDE)), adapt_variance=adapt_variance)
    train(model, replace(seen, unit=unit), shot=5, queries=14, progress=False, **RECIPE)
    *task, targets = replace(unseen, unit=unit).sample(SHAPE, 0, range(500))
    with torch.no_grad():
        mean, variance = model.predict_with_variance(*task)
    mean, variance, targets = mean / unit, variance / unit**2, targets / unit
    covered, nll = coverage_and_nll(mean, variance, targets)
    print(
        f"{adapt_variance=}, targets × {unit}: MSE {(targets - mean).square().mean():.4f}, "
        f"coverage {covered.mean():.1%}, NLL {nll.mean():.3f}; "
        f"the targets' variance is {targets.var():.3f}"
    )


if __name__ == "__main__":
    torch.manual_seed(2)
    splits = heads("train", 24), heads("test", 20)
    for settings in [(1, True), (0.01, True), (100, True), (1, False)]:
        report(*splits, *settings)
