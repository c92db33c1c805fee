"""MetaVRF on sines: against two baselines, with noise in the support, and in its variants."""

from pathlib import Path

import torch

from experiments.harness.lab import Lab
from experiments.harness.tables import Table, paired_rows, with_interval
from experiments.sine_limits import bayes_optimal, score_of, true_covariance
from fastvrf.data import Episode, TaskShape, load_dataset
from fastvrf.training import evaluate, load_model

TASKS = 10_000
SHOTS = (3, 5, 10)
NOISES = (0.0, 0.01, 0.1, 0.3)  # standard deviations
METHODS = {"metavrf": "**MetaVRF**", "r2d2": "`--method r2d2`", "maml": "`--method maml`"}
VARIANTS = {
    "the default": "",
    "`--seed 1`": "--seed 1",
    "`--context cell`": "--context cell",
    "`--spectra 1`": "--spectra 1",
    "`--no-see-targets`": "--no-see-targets",
    "the same with `--no-infer`: an exact RBF kernel": "--no-see-targets --no-infer",
    "`--method r2d2`": "--method r2d2",
}


def _run(lab: Lab, method: str, shot: int) -> Path:
    steps = 20_000 if method == "maml" else 10_000  # so that MAML has no less time than MetaVRF
    return lab.train(
        f"sine/{method}-{shot}", f"sine --method {method} --shot {shot} --steps {steps}"
    )


def _test_tasks(lab: Lab, shot: int) -> Episode:
    return load_dataset("sine", "test").sample(
        TaskShape(1, shot, 15), 0, range(lab.episodes(TASKS))
    )


def shots(lab: Lab) -> Table:
    """Score one model for each method and shot, beside the least errors that are possible."""

    def cell(run: Path, shot: int) -> str:
        (score,) = lab.scores(run, [(1, shot)], TASKS)
        return with_interval(score)

    rows = [
        [label, *(cell(_run(lab, method, shot), shot) for shot in SHOTS)]
        for method, label in METHODS.items()
    ]
    paper = lab.train("sine/paper", "sine --preset paper")
    rows.append(["MetaVRF with `--preset paper`, 20,000 steps", "", cell(paper, 5), ""])
    limits = {
        "a Gaussian process with the true kernel function": true_covariance,
        "the Bayes-optimal predictor": bayes_optimal,
    }
    for label, predictor in limits.items():
        rows.append([label, with_interval(score_of(predictor, _test_tasks(lab, 3))), "", ""])
    return Table(["method", *(f"{shot}-shot" for shot in SHOTS)], rows)


def noise(lab: Lab) -> Table:
    """Score the 10-shot models, which were trained without noise, on noisy supports."""
    exact = _test_tasks(lab, 10)
    unit_noise = torch.randn(exact.support_y.shape, generator=torch.Generator().manual_seed(0))
    noisy = [exact._replace(support_y=exact.support_y + size * unit_noise) for size in NOISES]
    one_ridge = load_model(_run(lab, "metavrf", 10))
    one_ridge.head.weigh_ridges = False
    models = {
        METHODS["metavrf"]: load_model(_run(lab, "metavrf", 10)),
        "the same weights without `weigh_ridges`": one_ridge,
        METHODS["r2d2"]: load_model(_run(lab, "r2d2", 10)),
    }
    rows = [
        [label, *(with_interval(evaluate(model, [tasks])) for tasks in noisy)]
        for label, model in models.items()
    ]
    return Table(["method", *(f"noise {size:g}" for size in NOISES)], rows)


def variants(lab: Lab) -> Table:
    """Score short trainings at 5 shots, each with one part changed."""
    scores = {}
    for label, flags in VARIANTS.items():
        run = lab.train_variant("sine-variants", "sine --steps 1500", flags)
        scores[label] = lab.scores(run, [(1, 5)], TASKS)
    return Table(["model", "mean squared error"], paired_rows(scores))


def draw(lab: Lab) -> None:
    """Draw the fits at each shot."""
    labels = {"metavrf": "MetaVRF", "r2d2": "R2-D2"}
    runs = [(label, _run(lab, method, shot)) for method, label in labels.items() for shot in SHOTS]
    lab.plot("fits", runs, "sines")


TABLES = [shots, noise, variants]
