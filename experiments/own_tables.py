"""The estimators on tidy tables: scikit-learn's data sets, and three of UCI's."""

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from experiments.data_files import data_path
from experiments.harness.lab import Lab
from experiments.harness.tables import Table
from experiments.own_scoring import LabeledTask, accuracy_and_ece, draw_count, draw_tasks, percent
from fastvrf.estimators import FewShotRegressor

EXAMPLES = (10, 30, 100)
FIRST_UCI_SEED = 10


def classes(lab: Lab) -> Table:
    """Score five shots of scikit-learn's tables, beside a tuned SVC."""
    rows = []
    for name in ("digits", "wine", "iris", "breast_cancer"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        tasks = list(draw_tasks(x, y, draw_count(lab, 10), shot=5))
        baselines = [
            percent([_svc(task, standardize) for task in tasks]) for standardize in (False, True)
        ]
        rows.append([name.replace("_", " "), *accuracy_and_ece(tasks), *baselines])
    return Table(["data", "fastvrf", "ECE", "SVC, raw", "SVC, standardized"], rows)


def regression(lab: Lab) -> Table:
    """Measure R² and the coverage of the 95% band, from 10 to 100 examples."""
    sets = {
        "diabetes": datasets.load_diabetes(return_X_y=True, scaled=False),
        "Friedman 1": datasets.make_friedman1(500, noise=1, random_state=1),
    }
    rows = []
    for name, (x, y) in sets.items():
        for examples in EXAMPLES:
            scores = [_r2_and_coverage(x, y, examples, seed) for seed in range(draw_count(lab, 10))]
            r2, covered = np.mean(scores, 0)
            rows.append([name, str(examples), f"{r2:.2f}", f"{covered:.1%}"])
    return Table(["data", "examples", "R²", "targets within 1.96 `std`"], rows)


def uci(lab: Lab) -> Table:
    """Measure the error on three UCI regression sets, from 1,000 examples."""
    examples = 30 if lab.smoke else 1000
    rows = []
    for name in ("pol", "kin40k", "protein"):
        train, test = _uci_split(lab, name)
        errors = []
        for seed in range(FIRST_UCI_SEED, FIRST_UCI_SEED + draw_count(lab, 5)):
            seen = np.random.default_rng(seed).choice(train, examples, replace=False)
            mean = FewShotRegressor().fit(seen[:, :-1], seen[:, -1]).predict(test[:, :-1])
            errors.append(np.sqrt(np.mean((mean - test[:, -1]) ** 2)) / train[:, -1].std())
        rows.append([name, f"{np.mean(errors):.3f}", f"{max(errors):.3f}"])
    return Table(["data", "mean RMSE", "RMSE of the worst draw"], rows)


def _svc(task: LabeledTask, standardize: bool) -> float:
    scaler = StandardScaler(with_std=standardize).fit(task.x)
    x = scaler.transform(task.x)
    grid = {"C": [0.1, 1, 10, 100, 1000], "gamma": np.logspace(-2, 1, 4) / x.var(0).sum()}
    model = GridSearchCV(SVC(), grid, cv=5).fit(x, task.y)
    return model.score(scaler.transform(task.query), task.truth)


def _r2_and_coverage(x: np.ndarray, y: np.ndarray, examples: int, seed: int) -> tuple[float, float]:
    seen, new = np.split(np.random.default_rng(seed).permutation(len(y)), [examples])
    model = FewShotRegressor().fit(x[seen], y[seen])
    mean, std = model.predict(x[new], return_std=True)
    return model.score(x[new], y[new]), np.mean(abs(mean - y[new]) < 1.96 * std)


def _uci_split(lab: Lab, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the training rows and the test rows of split 0. The target is the last column."""

    def read(part: str) -> np.ndarray:
        path = data_path(lab, "uci", name, f"{part}.csv.gz")
        return pd.read_csv(path, header=None, nrows=500 if lab.smoke else None).to_numpy()

    rows = read("data")
    mask = read("test_mask")[:, 0]
    return rows[mask == 0], rows[mask == 1]


TABLES = [classes, regression, uci]
