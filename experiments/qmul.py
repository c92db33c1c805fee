"""Deep Kernel Transfer and Feature Transfer on QMUL's head poses."""

from experiments.harness.lab import Lab
from experiments.harness.tables import REGRESSION_COLUMNS, Table, regression_cells

MODELS = {
    "spectral": ("**DKT**, spectral mixture", "--method dkt"),
    "rbf": ("DKT, `--covariance rbf`", "--method dkt --covariance rbf"),
    "feature-transfer": ("Feature Transfer", "--method feature-transfer"),
}


def methods(lab: Lab) -> Table:
    """Score each model's default recipe on the five test subjects."""
    rows = []
    for name, (label, flags) in MODELS.items():
        run = lab.train(f"qmul/{name}", f"qmul --bf16 {flags}")
        rows.append([label, *regression_cells(lab.evaluator(run, 1000))])
    return Table(["model", *REGRESSION_COLUMNS], rows)


TABLES = [methods]
