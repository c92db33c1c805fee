"""One ``fastvrf eval`` at several shapes and numbers of features, and its ways to save time."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

from fastvrf.data import load_dataset
from fastvrf.evaluation import scoring
from fastvrf.nn import MetaVRFHead
from fastvrf.runs.folder import load_run
from fastvrf.training import evaluate, load_model
from tests.data import layouts
from tests.training.test_runs import FORMAT_1

SINE = f"eval '{FORMAT_1}/sine' --episodes 20"
TIMES = ("episodes_per_second", "embedding_seconds")


def untimed(result):
    return {name: value for name, value in result.items() if name not in TIMES}


def test_every_combination_is_scored_as_alone_from_one_embedding(fastvrf, monkeypatch):
    name = layouts.embeddings(Path("sets"))
    fastvrf(f"train {name} --out run --steps 1 --way 2 --queries 1 --no-validate --json").json()
    splits, embed_inputs = [], scoring.embed_inputs

    def counted(model, tasks):
        splits.append(tasks.split)
        return embed_inputs(model, tasks)

    monkeypatch.setattr(scoring, "embed_inputs", counted)
    command = "eval run --episodes 5 --calibrate --json"
    sweep = "--way 2 --way 3 --shot 1 --shot 2 --bases 8 --bases exact --hadamard"
    results = fastvrf(f"{command} {sweep}").json()["results"]
    assert splits == ["test", "val"]
    assert [result["embedding_seconds"] > 0 for result in results] == [True] + [False] * 7
    alone = [
        fastvrf(f"{command} --bases {bases} --way {way} --shot {shot}").json()
        for bases, way, shot in product(["8 --hadamard", "exact"], [2, 3], [1, 2])
    ]
    assert list(map(untimed, results)) == list(map(untimed, alone))
    status, out, err = fastvrf("eval run --way 2 --way 999")
    assert (status, out, "--way is 999" in err) == (1, "", True)


def test_a_shape_that_cannot_be_calibrated_is_refused_before_any_score(fastvrf):
    features, labels = layouts.labeled_features(classes=30)
    np.savez("set.npz", features=features, labels=labels)
    fastvrf("train set.npz --out run --steps 1 --way 2 --queries 1 --no-validate --json").json()
    status, out, err = fastvrf("eval run --split train --way 2 --way 9 --episodes 2 --calibrate")
    assert (status, out, "the val split has" in err) == (1, "", True)


def test_one_score_is_one_flat_object_with_the_released_keys(fastvrf):
    released = "mse ci95 dataset split way shot queries bases samples transductive hadamard"
    released += " episodes seed episodes_per_second embedding_seconds device backend"
    assert set(fastvrf(f"{SINE} --json").json()) >= set(released.split())
    lines = fastvrf(f"{SINE} --shot 2 --shot 4").out.splitlines()
    assert [line.split(", ")[1] for line in lines[::2]] == ["2-shot", "4-shot"]


def test_python_draws_the_features_that_the_command_does(fastvrf):
    fastvrf("train sine --out run --steps 1 --tasks 2 --no-validate --seed 3")
    ours = evaluate(load_model("run"), load_dataset("sine", "test"), bases=8, episodes=9)
    assert fastvrf("eval run --bases 8 --episodes 9 --json").json()["mse"] == ours.mean


def test_precision_reaches_the_head_in_training_and_in_evaluation(fastvrf, monkeypatch):
    seen, predict = [], MetaVRFHead._predict

    def noted(head, *task):
        seen.append(head.precision)
        return predict(head, *task)

    monkeypatch.setattr(MetaVRFHead, "_predict", noted)
    fastvrf("train sine --out run --steps 1 --tasks 2 --bases 8 --validations 1 --precision fast")
    assert load_run(Path("run")).config.training.precision == "fast"
    assert "fast precision" in fastvrf("eval run --episodes 2 --bases 9 --precision fast").out
    assert set(seen) == {"fast"}
    fastvrf("eval run --episodes 2")
    assert seen[-1] == "full"


def test_bfloat16_moves_a_score_a_little(fastvrf):
    exact, rounded = (fastvrf(f"{SINE} --json {flag}").json() for flag in ("", "--bf16"))
    assert (exact["bf16"], rounded["bf16"]) == (False, True)
    assert 0 < abs(rounded["mse"] - exact["mse"]) < 0.05 * exact["mse"]
    assert not torch.is_autocast_enabled("cpu")


def test_an_interval_ends_the_uncertaintys_episodes_too(fastvrf):
    fastvrf("train sine --out run --steps 1 --tasks 2 --method dkt --no-validate")
    early = fastvrf("eval run --interval 50 --json").json()
    whole = fastvrf("eval run --episodes 100 --json").json()
    assert untimed(early) == untimed(whole) | {"interval": 50}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--interval 0", "--interval is 0.0"),
        ("--interval nan", "--interval is nan"),
        ("--precision half", "--precision is 'half'"),
        ("--bases 8 --bases none", "--bases is 'none'"),
        ("--bases exact --hadamard", "the exact limit draws nothing"),
        ("--samples 0", "--samples is 0"),
    ],
)
def test_a_mistake_gets_one_line_before_any_score(fastvrf, options, message):
    status, out, err = fastvrf(f"{SINE} {options}")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
