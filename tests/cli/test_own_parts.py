"""Users' own methods, backbones, covariances and regression tasks, on the command line."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from fastvrf.data import load_dataset
from fastvrf.methods import DKT, R2D2
from fastvrf.training import evaluate, load_model
from tests.training.configs import as_released

SOURCE = """
from functools import partial
import torch
from torch import nn
from fastvrf.methods import DKT, MAML, FeatureTransfer, Method
from fastvrf.training import evaluate

class Smoother(Method):
    def predict_embedded(self, support, support_y, query):
        return (query @ support.mT).softmax(-1) @ support_y

class Stepping(Smoother):
    def __init__(self, backbone, inner_steps):
        super().__init__(backbone)
        self.steps = inner_steps

class Passing(MAML):
    def __init__(self, backbone, **others):
        super().__init__(backbone, **others)

class Spelled(MAML):
    method_name = FeatureTransfer.method_name

    def __init__(self, backbone, inner_steps, inner_rate=0.01):
        super().__init__(backbone, int(inner_steps), inner_rate)

class Variant(DKT): pass

class Net(nn.Sequential):
    def __init__(self, input_shape):
        super().__init__(nn.Linear(*input_shape, 4), nn.Tanh())

ready = nn.Linear(1, 4)

def dot(x, x2):
    return x @ x2.mT

bound = partial(dot)
"""


@pytest.fixture
def mine(fastvrf):
    Path("mine.py").write_text(SOURCE)
    yield
    sys.modules.pop("mine", None)


@pytest.mark.usefixtures("mine")
@pytest.mark.parametrize(
    "parts",
    [
        "--method mine:Smoother",
        "--method r2d2 --backbone mine:Net --latent 2",
        "--method maml --backbone mine:ready",
        "--method mine:Variant --covariance mine:dot",
        "--method dkt --covariance mine:bound",
    ],
)
def test_own_parts_train_evaluate_and_compare_once_they_are_named(fastvrf, parts):
    assert fastvrf(f"train sine {parts} --steps 3 --out run").status == 0
    del sys.modules["mine"]
    for command in ("eval run", "compare run run", "train sine --out run --resume --bases 4"):
        assert fastvrf(command).status == 1
    assert (
        "never makes code load; if you trust that module, add --module mine"
        in fastvrf("eval run").err
    )
    with pytest.raises(ValueError, match=r"add modules=\['mine'\]"):
        load_model("run")
    assert "mine" not in sys.modules
    score = evaluate(load_model("run", modules=["mine"]), load_dataset("sine", "test"), episodes=5)
    assert fastvrf("eval run --module mine --episodes 5 --json").json()["mse"] == score.mean
    compared = fastvrf("compare run run --module mine --episodes 5 --json").json()
    assert compared["results"][1]["mse"] == score.mean
    assert fastvrf("plot fits run --module mine --out fits.png").status == 0


@pytest.mark.usefixtures("mine")
def test_a_run_reaches_only_what_was_named(fastvrf):
    fastvrf("train sine --method mine:Smoother --backbone mine:Net --steps 1 --out run")
    assert fastvrf("eval run --method mine:Smoother --backbone mine:Net --episodes 2").status == 0
    assert "the run's backbone is mine:Net" in fastvrf("eval run --method mine:Smoother").err
    assert "a run keeps its method" in fastvrf("eval run --module mine --method dkt").err
    record = Path("run/run.json").read_text()
    for foreign in ("mine:torch.get_num_threads", "mine:evaluate"):
        Path("run/run.json").write_text(record.replace("mine:Net", foreign))
        assert f"add --module {foreign}" in fastvrf("eval run --module mine").err


@pytest.mark.usefixtures("mine")
def test_a_model_may_be_passed_instead(fastvrf):
    fastvrf("train sine --method r2d2 --backbone mine:ready --steps 3 --out run")
    named, passed = (
        load_model("run", modules="mine"),
        load_model("run", R2D2(torch.nn.Linear(1, 4))),
    )
    torch.testing.assert_close(passed.state_dict(), named.state_dict())
    fastvrf(
        "train sine --method dkt --backbone mine:Net --covariance mine:bound --steps 1 --out gp"
    )
    own = sys.modules["mine"]
    passed, named = load_model("gp", DKT(own.Net([1]), own.bound)), load_model("gp", modules="mine")
    torch.testing.assert_close(passed.state_dict(), named.state_dict())


@pytest.mark.usefixtures("mine")
@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ("--method absent:Thing", "--method absent:Thing cannot be imported"),
        ("--method mine:Net", "is not a subclass of fastvrf.methods.Method"),
        ("--method mine:Method", "lacks predict_embedded"),
        ("--method mine:Smoother --covariance rbf", "--covariance is for --method dkt"),
        ("--backbone mine:dot", "--backbone mine:dot cannot be called with input_shape"),
        ("--method dkt --covariance mine:ready", "cannot be called as k(x, x2)"),
        ("--backbone mine:torch", "is not an nn.Module"),
        ("--method dkt --covariance mine:torch", "it must be a function k(x, x2)"),
    ],
)
def test_a_part_that_cannot_serve(fastvrf, parts, message):
    status, _, err = fastvrf(f"train sine {parts} --out run")
    assert (status, len(err.splitlines())) == (1, 1)
    assert message in err


def test_the_batch_size_has_two_flags(fastvrf):
    fastvrf("train sine --steps 1 --no-validate --batch-size 3 --out one")
    fastvrf("train sine --steps 1 --no-validate --tasks 3 --out other")
    assert Path("one/run.json").read_text() == Path("other/run.json").read_text()


@pytest.mark.usefixtures("mine")
@pytest.mark.parametrize(("flag", "steps"), [("", 5), ("--inner-steps 2", 2)])
def test_an_own_method_is_given_the_options_that_it_names(fastvrf, flag, steps):
    command = f"train sine --method mine:Stepping {flag} --steps 1 --no-validate --out run"
    assert fastvrf(command).status == 0
    assert load_model("run", modules="mine").steps == steps


@pytest.mark.usefixtures("mine")
def test_a_subclass_is_given_its_recipe_whatever_its_own_defaults(fastvrf):
    command = "train periodic --method mine:Spelled --steps 1 --no-validate --out run"
    assert fastvrf(command).status == 0
    model = load_model("run", modules="mine")
    assert (model.inner_steps, model.inner_rate) == (5, 1e-3)


@pytest.mark.usefixtures("mine")
def test_a_released_run_of_an_own_method_keeps_the_options_that_it_really_had(fastvrf):
    assert fastvrf("train sine --method mine:Passing --steps 1 --no-validate --out run").status == 0
    record = as_released(json.loads(Path("run/run.json").read_text()), 5)
    record["config"]["inner_steps"] = 3  # a recipe's, which 0.2.0 stored but did not pass on
    Path("run/run.json").write_text(json.dumps(record))
    assert load_model("run", modules="mine").inner_steps == 5


def assays():
    """Twenty groups of eight rows, in units far from 1."""
    random, groups = np.random.default_rng(0), np.arange(160) % 20
    x = random.normal([300, 0], [50, 0.01], (160, 2)).round(4)
    y = (1e4 + random.normal(0, 20, 20)[groups] * (x[:, 0] - 300)).round(2)
    columns = {"assay": [f"A{group}" for group in groups], "smiles": "CCO", "potency": y}
    return pd.DataFrame(columns | {"mass": x[:, 0], "charge": x[:, 1]})


TABLE = "--group assay --label potency --ignore smiles"


def test_a_table_and_arrays_give_the_same_run_which_learns(fastvrf):
    table = assays()
    table.to_csv("plain.csv")
    padded = table.assign(assay=[name + "\0" * (row // 80) for row, name in table.assay.items()])
    padded.to_csv("excel.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    arrays = {"features": table[["mass", "charge"]], "targets": table.potency}
    np.savez("a.npz", **arrays, groups=table.assay.to_numpy(str))
    scores = []
    for run, source in enumerate([f"plain.csv {TABLE}", f"excel.csv {TABLE}", "a.npz"]):
        assert fastvrf(f"train {source} --method r2d2 --steps 60 --out {run}").status == 0
        scores.append(fastvrf(f"eval {run} --episodes 50 --json").json()["mse"])
    assert len(set(scores)) == 1
    assert 1 < scores[0] < table.potency.var() / 4
    assert load_model("0").preprocessing.columns == ["mass", "charge"]
    splits = [load_dataset("a.npz", split).names for split in ("train", "val", "test")]
    assert sorted(name for names in splits for name in names) == sorted(set(table.assay))
    assert "nothing to resume" in fastvrf(f"train plain.csv {TABLE} --out 0 --resume").out
    assert "--label differs" in fastvrf("train plain.csv --label mass --out 0 --resume").err


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t, "", "groups rows into tasks with --group"),
        (lambda t: t, "--group assay --label potency", "holds 'CCO'; it must be a number"),
        (
            lambda t: t.assign(assay=t.assay.mask(t.index == 3)),
            TABLE,
            "a.csv has no assay",
        ),
        (lambda t: t.assign(assay=t.assay.mask(t.index == 3, "\0")), TABLE, "a.csv has no assay"),
        (lambda t: t.assign(assay=t.index % 5), TABLE, "has 5 groups, but meta-training needs"),
        (lambda t: t, f"{TABLE} --shot 8", "has 8 examples, but --shot 8 and --queries 1 need 9"),
        (lambda t: t, f"{TABLE} --method protonet", "--method protonet needs classes"),
    ],
)
def test_a_table_that_cannot_serve(fastvrf, change, options, message):
    change(assays()).to_csv("a.csv", index=False)
    status, _, err = fastvrf(f"train a.csv {options} --out run")
    assert status == 1
    assert message in err
