"""Deep Kernel Transfer on periodic functions, inside and outside the training's range."""

from pathlib import Path

from experiments.harness.lab import Lab
from experiments.harness.tables import REGRESSION_COLUMNS, Table, regression_cells

SPECTRAL = {
    f"spectral-{seed}": (f"spectral mixture, `--seed {seed}`", f"--method dkt --seed {seed}")
    for seed in range(5)
}
RBF_FLAGS = "--covariance rbf --no-skip --weight-decay 0"
MODELS = SPECTRAL | {
    "rbf": (f"`{RBF_FLAGS}`", f"--method dkt {RBF_FLAGS}"),
    "feature-transfer": ("Feature Transfer, 3,000 steps", "--method feature-transfer"),
}


def _run(lab: Lab, name: str) -> Path:
    _, flags = MODELS[name]
    return lab.train(f"periodic/{name}", f"periodic {flags}")


def methods(lab: Lab) -> Table:
    """Score the spectral mixture with five seeds, the RBF kernel and Feature Transfer."""
    rows = []
    for name, (label, _) in MODELS.items():
        run = _run(lab, name)
        inside = lab.evaluator(run, 1000)
        outside = lab.evaluator(run, 1000, dataset="periodic-out-of-range")
        rows.append([label, *regression_cells(inside), *regression_cells(outside)])
    _, *band = REGRESSION_COLUMNS
    return Table(["model", "MSE in range", *band, "MSE out of range", *band], rows)


def draw(lab: Lab) -> None:
    """Draw the fits with their bands."""
    names = {
        "Feature Transfer": "feature-transfer",
        "DKT, RBF": "rbf",
        "DKT, spectral mixture": "spectral-0",
    }
    lab.plot("bands", [(label, _run(lab, name)) for label, name in names.items()], "bands")


TABLES = [methods]
