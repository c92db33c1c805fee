"""Deep Kernel Transfer from Omniglot to EMNIST: its recipes, kernel functions and baselines."""

from pathlib import Path

from experiments.harness.lab import Lab
from experiments.harness.tables import Table, with_interval
from fastvrf.evaluation.calibration import calibrate

EPISODES = 3000
COLUMNS = ["1-shot", "ECE", "5-shot", "ECE"]
AUGMENTED = (
    "--augment --backbone res6 --way 20 --queries 3 --optimizer muon --schedule one-cycle "
    "--learning-rate 4e-3 --weight-decay 0.1 --steps 1600 --validations 2"
)
RECIPES = {
    "plain": "--method dkt",
    "dkt": f"--method dkt {AUGMENTED}",
    "protonet": f"--method protonet {AUGMENTED}",
}

# The paper's network, optimizer and tasks, for a twentieth of its steps.
ONE_BUDGET = "omniglot-emnist --preset paper --steps 3000 --validations 6 --bf16"
# Each row's name in the command, and the paper's accuracy at one shot and at five.
KERNELS = {
    "linear": "75.97 / 89.51",
    "rbf": "74.46 / 88.38",
    "matern": "75.46 / 88.04",
    "poly1": "74.33 / 90.72",
    "poly2": "75.58 / 88.06",
    "cossim": "73.06 / 88.10",
    "bncossim": "75.40 / 90.30",
}


def _run(lab: Lab, recipe: str) -> Path:
    return lab.train(f"emnist/{recipe}", f"omniglot-emnist {RECIPES[recipe]}")


def _at_one_budget(lab: Lab, method: str, covariance: str = "bncossim") -> Path:
    flags = f"--method {method}"
    if method == "dkt":
        flags += f" --covariance {covariance}"
    return lab.train_variant("emnist", ONE_BUDGET, flags)


def _cells(lab: Lab, run: Path) -> list[str]:
    """Score a run for ``COLUMNS``. The temperature is fitted on the validation classes."""
    evaluator = lab.evaluator(run, EPISODES)
    cells = []
    for shot in (1, 5):
        shape = evaluator.shape(5, shot)
        score = evaluator.score(shape)
        calibration = calibrate(evaluator, evaluator.model, shape, len(score.each))
        cells += [with_interval(score), f"{calibration.after.ece:.1f}"]
    return cells


def recipes(lab: Lab) -> Table:
    """Score the default recipe, and a shorter one with augmentation for DKT and ProtoNet."""
    labels = {
        "plain": "the default: `conv4`, Adam, 5-way tasks, no augmentation, 6,000 steps",
        "dkt": "`--augment`, `res6`, Muon, 20-way tasks, 1,600 steps",
        "protonet": "the same with `--method protonet`",
    }
    rows = [[label, *_cells(lab, _run(lab, recipe))] for recipe, label in labels.items()]
    rows.append(["the paper", "75.4 ± 1.1", "", "90.3 ± 0.5", ""])
    return Table(["training", *COLUMNS], rows)


def kernels(lab: Lab) -> Table:
    """Score DKT with each kernel function, beside the paper's Table 9."""
    rows = [
        [f"`{name}`", *_cells(lab, _at_one_budget(lab, "dkt", name)), published]
        for name, published in KERNELS.items()
    ]
    return Table(["`--covariance`", *COLUMNS, "the paper"], rows)


def draw(lab: Lab) -> None:
    """Draw the reliability diagrams."""
    runs = [("DKT", _run(lab, "dkt")), ("ProtoNet", _run(lab, "protonet"))]
    lab.plot("reliability --way 5 --shot 1", runs, "reliability", episodes=EPISODES)


TABLES = [recipes, kernels]
