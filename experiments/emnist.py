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


def _run(lab: Lab, recipe: str) -> Path:
    return lab.train(f"emnist/{recipe}", f"omniglot-emnist {RECIPES[recipe]}")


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


def draw(lab: Lab) -> None:
    """Draw the reliability diagrams."""
    runs = [("DKT", _run(lab, "dkt")), ("ProtoNet", _run(lab, "protonet"))]
    lab.plot("reliability --way 5 --shot 1", runs, "reliability", episodes=EPISODES)


TABLES = [recipes]
