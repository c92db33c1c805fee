"""Fitted models and pickled estimators: of tables, texts, photographs, many rows and a run."""

import pickle
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from fastvrf.cli import main
from fastvrf.estimators import FewShotClassifier, FewShotRegressor, load
from tests.estimators import fixtures
from tests.releases.second import numbers

COMMANDS = {
    "table-classes": "table.csv --label kind --id serial --ignore price --balanced",
    "table-quantity": "table.csv --label price --id serial --ignore kind",
}
PRETRAINED = ["texts", "table-with-text", "photos"]
ROWS = numbers(300, 3).double().numpy()


def table(rows):
    """Numbers with gaps, categories, truth values, dates and times."""
    a, b, c = ROWS[rows].T
    places = np.arange(300)[rows]
    days = pd.Timestamp("2019-01-01") + pd.to_timedelta(places * 37 % 1500, "D")
    return pd.DataFrame(
        {
            "size": np.where(places % 7 == 3, np.nan, (10 * a).round(2)),
            "weight": (100 + 50 * b).round(1),
            "color": np.array(["red", "green", "blå"])[places % 3],
            "new": c > 0,
            "day": days.strftime("%Y-%m-%d"),
            "moment": (days + pd.to_timedelta(places * 5 % 24, "h")).strftime("%Y-%m-%d %H:%M:%S"),
        }
    )


def _table_with_text(count, seed):
    return pd.DataFrame({"note": fixtures.sentences(count, seed)[0], "size": ROWS[: 3 * count, 0]})


def query(name):
    if name == "table-with-text":
        return _table_with_text(2, 1)
    if name == "texts":
        return fixtures.sentences(2, 1)[0]
    if name == "photos":
        return sorted(Path("queries").glob("*.png"))
    if name.startswith("table") or name == "frame":
        return table(slice(60, 68))
    return ROWS[-8:, : 1 if name == "run" else 3] + 0.05


def answer(name, estimator):
    inputs = query(name)
    if hasattr(estimator, "classes_"):
        shares = torch.from_numpy(estimator.predict_proba(inputs))
        return dict(zip(map(str, estimator.classes_), shares.T, strict=True))
    mean, std = map(torch.from_numpy, estimator.predict(inputs, return_std=True))
    return {"mean": mean, "std": std}


def _plain():
    a, b, _ = ROWS.T
    kinds, prices = np.where(a + b > 0, "oak", "łoś"), 20 + 5 * a + np.sin(3 * b)
    labeled = table(slice(60)).assign(kind=kinds[:60], price=prices[:60].round(3))
    labeled.rename_axis("serial").to_csv("table.csv")
    fitted = {
        "frame": FewShotRegressor().fit(table(slice(60)), prices[:60], np.arange(60) % 3 + 1),
        "rows": FewShotClassifier().fit(ROWS[:30], kinds[:30], unlabeled=ROWS[30:60]),
        "run": FewShotRegressor(run="../runs/sine-hadamard").fit(ROWS[:9, :1], a[:9] ** 2),
    }
    core = "fastvrf.estimators.core"
    with (  # so that a few rows are many
        patch(f"{core}.predictor.MAX_EXACT", 100),
        patch.multiple(f"{core}.sparse_process", INDUCING=20, SAMPLED=40),
    ):
        fitted["sparse-classes"] = FewShotClassifier().fit(ROWS, kinds)
        fitted["sparse-quantity"] = FewShotRegressor().fit(ROWS, prices)
    return fitted


def _pretrained():
    """On tiny models with random weights."""
    import transformers

    fixtures.write_sentence_model(Path("sentences"))
    sizes = {"image_size": 16, "patch_size": 8, "initializer_range": 0.3}
    config = transformers.Dinov2Config(**fixtures.TINY, **sizes)
    transformers.Dinov2Model(config).save_pretrained("vision")
    for place, color in enumerate(fixtures.COLORS.values()):
        fixtures.paint(Path(f"queries/{place}.png"), color, 9)
        for seed in range(3):
            fixtures.paint(Path(f"photos/{place}/{seed}.png"), color, seed)
    photos, (texts, topics) = sorted(Path("photos").glob("*/*.png")), fixtures.sentences(4)
    mixed = FewShotClassifier(backbone="sentences", column_kinds={"note": "text"})
    fitted = {
        "texts": FewShotClassifier(backbone="sentences").fit(texts, topics),
        "table-with-text": mixed.fit(_table_with_text(4, 0), topics),
        "photos": FewShotClassifier(backbone="vision").fit(photos, [p.parent.name for p in photos]),
    }
    for folder in ("sentences", "vision", "photos"):
        shutil.rmtree(folder)
    return fitted


def store():
    fitted = _plain() | _pretrained()
    for name, estimator in fitted.items():
        estimator.save(f"{name}.model")
        Path(f"{name}.pickle").write_bytes(pickle.dumps(estimator))
    for name, options in COMMANDS.items():
        assert main(["fit", *options.split(), "--out", f"{name}.model"]) == 0
        fitted[name] = load(f"{name}.model")
    Path("table.csv").unlink()
    torch.save({name: answer(name, estimator) for name, estimator in fitted.items()}, "answers.pt")
