import shutil
from pathlib import Path

import pytest
import torch

from fastvrf.runs.folder import load_run
from fastvrf.runs.metrics import read_metrics
from fastvrf.training.step import Step
from tests.training.test_runs import FORMAT_1

SINE = "train sine --out run --tasks 2 --bases 16"


def test_training_then_evaluating_on_images(fastvrf, data):
    trained = fastvrf("train omniglot --data data --out run --way 4 --queries 1 --steps 25 --json")
    assert trained.json()["steps"] == 25
    assert trained.json()["split"] == "val"
    assert trained.json()["episodes_per_second"] > 0
    assert "train 100%" in trained.err
    result = fastvrf("eval run --episodes 20 --json").json()  # finds the run's data folder
    assert result.items() >= {"split": "test", "way": 4, "shot": 1, "queries": 15}.items()
    assert 60 < result["accuracy"] <= 100
    text = fastvrf("eval run --way 8 --shot 5 --bases 64 --episodes 4 --backend reference").out
    assert "omniglot test, 8-way 5-shot, 64 random features: accuracy" in text
    assert "with the reference backend" in text
    assert "episodes a second" in text


def test_evaluation_repeats_exactly_and_heeds_its_options(fastvrf):
    def score(options):
        result = fastvrf(f"eval '{FORMAT_1}/sine' --episodes 30 --json {options}").json()
        return result["mse"], result["ci95"]

    options = ["", "--seed 1", "--split val", "--shot 9", "--queries 2", "--bases 99"]
    scores = [score(option) for option in options]
    assert scores == [score(option) for option in options]
    assert len(set(scores)) == len(options)
    assert score("--bases 32") == scores[0]


def test_minutes_bound_the_training(fastvrf):
    result = fastvrf(f"{SINE} --minutes 0.005 --no-validate --json").json()
    assert 0.3 <= result["seconds"] < 30
    assert "mse" not in result
    assert load_run(Path("run")).config.training.steps is None


def test_a_run_is_replaced_only_when_asked_and_only_by_one_that_can_start(fastvrf):
    assert "Wrote run: 2 steps" in fastvrf(f"{SINE} --steps 2 --validations 1").out
    Path("run/notes.txt").write_text("mine")
    assert "add --overwrite" in fastvrf(f"{SINE} --steps 3").err
    assert fastvrf("train omniglot --data nowhere --out run --overwrite").status == 1
    assert load_run(Path("run")).progress.steps == 2
    assert fastvrf(f"{SINE} --steps 3 --overwrite --validations 1").status == 0
    assert load_run(Path("run")).progress.steps == 3
    assert Path("run/notes.txt").read_text() == "mine"


def test_a_first_step_that_fails_neither_makes_a_run_nor_replaces_one(fastvrf, monkeypatch):
    shutil.copytree(FORMAT_1 / "sine", "old")
    before = {path: path.read_bytes() for path in Path("old").iterdir()}
    monkeypatch.setattr(Step, "__call__", lambda *_: torch.empty(2**55))
    for options in ["--out run", "--out old --overwrite"]:
        assert "error: out of memory" in fastvrf(f"train sine {options}").err
    assert list(Path("run").glob("[!.]*")) == []
    assert {path: path.read_bytes() for path in Path("old").glob("[!.]*")} == before


def test_last_weights_that_cannot_be_validated_are_not_kept(fastvrf):
    status, _, err = fastvrf(f"{SINE} --steps 1 --learning-rate 1e20")
    assert (status, load_run(Path("run")).progress[:2]) == (1, ("diverged", 0))
    assert "the last validation is not finite" in err


def test_eval_uses_the_weights_whose_validation_was_reported(fastvrf):
    trained = fastvrf(f"{SINE} --steps 6 --validations 3 --json").json()
    best = min(r["validation"]["mse"] for r in read_metrics(Path("run")) if "validation" in r)
    scored = fastvrf("eval run --split val --episodes 500 --json").json()
    assert trained["mse"] == best == scored["mse"]
    assert load_run(Path("run")).progress.steps == trained["best_step"]


def test_a_diverging_run_says_so_and_can_still_be_scored(fastvrf):
    result = fastvrf(f"{SINE} --steps 8 --learning-rate 1e20 --json")
    assert (result.status, result.out) == (1, "")
    assert "not finite; run keeps the weights of step 0" in result.err
    scored = fastvrf("eval run --episodes 5 --json")
    assert scored.json()["mse"] < 100
    assert "did not finish (diverged)" in scored.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("learn", "No such command"),
        ("train sine", "--out"),
        ("train mnist --out run", "the data set is 'mnist'; it must be one of cifar-fs, cub"),
        ("train sine --out file", "--out file is a file"),
        ("train sine --out file/run", "file/run"),
        (f"{SINE} --wy 3", "--way"),
        (f"{SINE} --steps many", "--steps"),
        (f"{SINE} --steps 0", "--steps is 0"),
        (f"{SINE} --steps 5 --minutes 1", "either --steps or --minutes"),
        (f"{SINE} --minutes nan", "--minutes is nan"),
        (f"{SINE} --learning-rate -1", "--learning-rate is -1.0"),
        (f"{SINE} --learning-rate 1e300", "--learning-rate is 1e+300"),
        (f"{SINE} --dropout 1", "--dropout is 1.0"),
        (f"{SINE} --tasks 1000000000 --shot 1000000000", "the number of points in a step"),
        (f"{SINE} --seed -1", "--seed is -1"),
        (f"{SINE} --way 5", "sine is regression"),
        (f"{SINE} --method other", "one of metavrf"),
        (f"{SINE} --backbone conv4-256", "--backbone conv4-256 takes images"),
        (f"{SINE} --device gpu", "--device is 'gpu'; this machine has cpu"),
        (f"{SINE} --backend other", "--backend is 'other'"),
        (f"{SINE} --device cpu --graph", "--graph needs a CUDA device"),
        ("train omniglot --out run --data nowhere", "nowhere is not a folder"),
        ("train omniglot --out run --data .", "could not download"),
        ("train omniglot --out run --data data --way 17", "the train split has 16 classes"),
        ("train omniglot --out run --data data --way 2 --shot 20", "has 20 examples"),
        ("eval nowhere", "nowhere is not a run"),
        ("eval old --episodes 1", "--episodes"),
        ("eval old --bases 0", "--bases"),
        ("eval old --split dev", "one of train, val, test"),
        ("eval old --dataset omniglot", "other inputs or targets than sine"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_run(fastvrf, request, command, message):
    if "--data data" in command:
        request.getfixturevalue("data")
    shutil.copytree(FORMAT_1 / "sine", "old")
    Path("file").touch()
    status, out, err = fastvrf(command)
    assert status in (1, 2)
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith("error: ")
    assert message in err
    assert not Path("run").exists()


def as_on_windows(size):
    raise RuntimeError(
        f"DefaultCPUAllocator: not enough memory: you tried to allocate {size} bytes."
    )


@pytest.mark.parametrize("allocate", [torch.empty, as_on_windows])
def test_running_out_of_memory_gets_one_line(fastvrf, monkeypatch, allocate):
    monkeypatch.setattr("fastvrf.training.from_flags.make_model", lambda *_, **__: allocate(2**55))
    assert fastvrf(SINE).err.startswith("error: out of memory")
