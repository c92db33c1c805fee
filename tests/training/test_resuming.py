"""The same call of ``train`` goes on with its run, and another call is refused."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from fastvrf.covariances import RBF, Matern
from fastvrf.data import ClassTasks, RegressionTasks, load_dataset
from fastvrf.data.inputs import digest_of
from fastvrf.methods import DKT, R2D2, ProtoNet
from fastvrf.training import load_model, train
from tests.training.toys import NINE, assert_same, blobs, lines, network


def interrupt(record):
    if record["step"] == 50:
        raise KeyboardInterrupt


@pytest.mark.parametrize("stop", [interrupt, lambda record: np.int64(record["step"]) == 50])
def test_the_same_call_goes_on_to_the_same_weights(stop, tmp_path):
    options = {"steps": 70, "validation": lines(1), "validations": 2, "standardize": True}
    whole = train(DKT(network(), "rbf"), lines(), **options)
    if stop is interrupt:
        with pytest.raises(KeyboardInterrupt):
            train(DKT(network(), "rbf"), lines(), out=tmp_path, callbacks=[stop], **options)
    else:
        train(DKT(network(), "rbf"), lines(), out=tmp_path, callbacks=[stop], **options)
    with pytest.raises(ValueError, match=r"^learning_rate is 0\.5, but 0\.003 in the run"):
        train(DKT(network(), "rbf"), lines(), out=tmp_path, learning_rate=0.5, **options)
    with pytest.raises(ValueError, match=r"^covariance is matern, but rbf in the run"):
        train(DKT(network(), "matern"), lines(), out=tmp_path, resume=True, **options)
    with pytest.raises(ValueError, match=r"^tasks is not as it was"):
        train(DKT(network(), "rbf"), lines(2), out=tmp_path, **options)
    with pytest.raises(ValueError, match=r"^model is not as it was"):
        train(DKT(network().append(nn.ReLU()), "rbf"), lines(), out=tmp_path, **options)
    seen = []
    resumed = train(
        DKT(network(1), "rbf"), lines(), out=tmp_path, callbacks=[seen.append], **options
    )
    assert_same(resumed, whole)
    assert seen[0]["step"] >= 50
    with pytest.warns(UserWarning, match="has finished"):
        assert_same(train(DKT(network(2), "rbf"), lines(), out=tmp_path, **options), whole)
    with pytest.raises(ValueError, match="already holds a run; choose another out, or add overw"):
        train(DKT(network(), "rbf"), lines(), out=tmp_path, resume=False, **options)
    with pytest.raises(ValueError, match="covariance is 'matern', but 'rbf'"):
        load_model(tmp_path, DKT(network(), "matern"))
    with pytest.raises(ValueError, match=r"never makes code load.*load_model\(run, model\)"):
        load_model(tmp_path)


def test_a_run_knows_its_own_covariance(tmp_path):
    train(DKT(network(), RBF(1.0)), blobs(), steps=1, out=tmp_path)
    with pytest.raises(ValueError, match=r"^model is not as it was.*resume=True"):
        train(DKT(network(), RBF(9.0)), blobs(), steps=1, out=tmp_path)
    with pytest.warns(UserWarning, match="model is not as it was|has finished") as said:
        train(DKT(network(), RBF(9.0)), blobs(), out=tmp_path, resume=True)
    assert len(said) == 2
    with pytest.raises(ValueError, match=r"covariance is '.*:Matern', but '.*:RBF'"):
        load_model(tmp_path, DKT(network(), Matern(1.0)))


@pytest.mark.parametrize("kind", NINE)
def test_a_trained_model_is_still_that_of_its_run(kind, tmp_path):
    model = train(kind(network().append(nn.BatchNorm1d(6))), blobs(), steps=1, out=tmp_path)
    with pytest.warns(UserWarning, match="has finished"):
        train(model, blobs(), steps=1, out=tmp_path)


def test_tasks_that_draw_otherwise_have_other_digests():
    x, rows = torch.randn(200, 2), torch.arange(200)
    tasks = [ClassTasks(x, rows // 100), ClassTasks(x, (rows > 50).long())]
    tasks += [ClassTasks(x.index_fill(0, rows[1:2], 0), rows // 100)]
    tasks += [load_dataset(name, "test") for name in ("periodic", "periodic-out-of-range")]
    assert len(set(map(digest_of, tasks))) == len(tasks)


def test_a_users_child_counts_whatever_its_name(tmp_path):
    def model(width):
        own = ProtoNet(network())
        own.classifier = nn.Linear(6, width)
        return own

    train(model(2), blobs(), steps=1, out=tmp_path)
    with pytest.raises(ValueError, match=r"^model is not as it was"):
        train(model(3), blobs(), steps=1, out=tmp_path)


def test_a_frozen_backbone_makes_another_model(tmp_path):
    train(R2D2(network()), blobs(), steps=1, out=tmp_path)
    with pytest.raises(ValueError, match=r"^model is not as it was"):
        train(R2D2(network().requires_grad_(False)), blobs(), steps=1, out=tmp_path)


def stored_call(out, shift=0, **options):
    """What wrote ``format-3/python``, until a callback stopped it with a step to go."""
    rows = torch.arange(48)
    tasks = RegressionTasks(rows / 16, (rows % 7 + shift) / 4, rows % 4)
    return train(R2D2(nn.Linear(1, 2)), tasks, steps=3, batch_size=2, out=out, **options)


def test_a_stored_run_knows_its_tasks_and_goes_on(tmp_path):
    run = shutil.copytree(Path(__file__).parent / "format-3/python", tmp_path / "run")
    with pytest.raises(ValueError, match=r"^tasks is not as it was"):
        stored_call(run, shift=1)
    seen = []
    stored_call(run, callbacks=[seen.append])
    assert [record["step"] for record in seen] == [3]
