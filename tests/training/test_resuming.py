"""The same call of ``train`` goes on with its run, and another call is refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from fastvrf.cli import main
from fastvrf.covariances import RBF, Matern
from fastvrf.data import ClassTasks, RegressionTasks, load_dataset
from fastvrf.data.checksums import tasks_checksum
from fastvrf.methods import DKT, MAML, R2D2, ProtoNet
from fastvrf.methods.recipes import recipe
from fastvrf.nn.backbones import BACKBONES
from fastvrf.training import load_model, train
from tests.training.toys import EVERY_METHOD, assert_same, blobs, lines, network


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
        DKT(network(), "rbf"), lines(), out=tmp_path, callbacks=[seen.append], **options
    )
    assert_same(resumed, whole)
    assert seen[0]["step"] >= 50
    with pytest.warns(UserWarning, match="has finished"):
        assert_same(train(DKT(network(), "rbf"), lines(), out=tmp_path, **options), whole)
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


@pytest.mark.parametrize("kind", EVERY_METHOD)
def test_a_trained_model_is_still_that_of_its_run(kind, tmp_path):
    model = train(kind(network().append(nn.BatchNorm1d(6))), blobs(), steps=1, out=tmp_path)
    with pytest.warns(UserWarning, match="has finished"):
        train(model, blobs(), steps=1, out=tmp_path)


def test_tasks_that_draw_otherwise_have_other_digests():
    x, rows = torch.randn(200, 2), torch.arange(200)
    tasks = [ClassTasks(x, rows // 100), ClassTasks(x, (rows > 50).long())]
    tasks += [ClassTasks(x.index_fill(0, rows[1:2], 0), rows // 100)]
    tasks += [load_dataset(name, "test") for name in ("periodic", "periodic-out-of-range")]
    assert len(set(map(tasks_checksum, tasks))) == len(tasks)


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


def test_how_torch_prints_a_layer_does_not_matter_but_its_arguments_do(tmp_path, monkeypatch):
    def model(slope):
        return R2D2(network().append(nn.LeakyReLU(slope)))

    train(model(0.1), blobs(), steps=1, out=tmp_path)
    monkeypatch.setattr(nn.Linear, "extra_repr", lambda layer: "in another way")
    with pytest.warns(UserWarning, match="has finished"):
        train(model(0.1), blobs(), steps=1, out=tmp_path)
    with pytest.raises(ValueError, match=r"^model is not as it was"):
        train(model(0.2), blobs(), steps=1, out=tmp_path)


def test_a_run_keeps_its_recipe_but_what_was_given_must_be_given_again(tmp_path, monkeypatch):
    whole = train(MAML(network()), blobs(), steps=4, clip=0.5)
    train(MAML(network()), blobs(), steps=4, clip=0.5, out=tmp_path, callbacks=[stop])
    changes = {"learning_rate": 0.1, "inner_steps": 1}
    monkeypatch.setattr("fastvrf.methods.method.recipe", lambda *which: recipe(*which) | changes)
    with pytest.raises(ValueError, match=r"^clip is 0\.0, but 0\.5"):
        train(MAML(network()), blobs(), steps=4, out=tmp_path)
    assert_same(train(MAML(network()), blobs(), steps=4, clip=0.5, out=tmp_path), whole)


def stop(record):
    return True


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("callbacks", [[], [stop]], ids=["finished", "stopped"])
def test_other_starting_weights_are_refused_and_left_alone(frozen, callbacks, tmp_path):
    def model(seed):
        return ProtoNet(network(seed).requires_grad_(not frozen))

    train(model(0), blobs(), steps=4, out=tmp_path, callbacks=callbacks)
    other = model(1)
    with pytest.raises(ValueError, match=r"^the starting weights are not.*resume=True"):
        train(other, blobs(), steps=4, out=tmp_path)
    assert_same(other.backbone, network(1))
    with pytest.warns(UserWarning, match="starting weights|has finished"):
        train(other, blobs(), out=tmp_path, resume=True)
    assert_same(other, train(model(0), blobs(), steps=4))


class Scaled(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(scale))

    def forward(self, x, x2):
        return self.scale.exp() * x @ x2.mT


def test_the_weights_of_a_kernel_function_count_too(tmp_path):
    train(DKT(network(), Scaled(0.0)), blobs(), steps=1, out=tmp_path)
    with pytest.raises(ValueError, match=r"^the starting weights"):
        train(DKT(network(), Scaled(1.0)), blobs(), steps=1, out=tmp_path)


def test_the_model_of_a_stopped_or_refused_call_goes_on(tmp_path):
    whole = train(R2D2(network()), blobs(), steps=6)
    stopped = train(R2D2(network()), blobs(), steps=6, out=tmp_path / "a", callbacks=[stop])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert_same(train(stopped, blobs(), steps=6, out=tmp_path / "a"), whole)
    refused = R2D2(network())
    with pytest.raises(ValueError, match=r"^steps is 7"):
        train(refused, blobs(), steps=7, out=tmp_path / "b")
    assert_same(train(refused, blobs(), steps=6, out=tmp_path / "b"), whole)


@pytest.mark.parametrize("kind", [TensorDataset, list])
def test_one_changed_item_of_a_dataset_is_refused(kind, tmp_path):
    x, labels = blobs().inputs, torch.arange(240) % 6
    train(ProtoNet(network()), ClassTasks(kind(x), labels), steps=1, out=tmp_path)
    other = ClassTasks(kind(x.index_fill(0, torch.tensor(101), 0)), labels)
    with pytest.raises(ValueError, match=r"^an input of tasks is not as it was"):
        train(ProtoNet(network()), other, steps=1, out=tmp_path)


def test_the_command_refuses_a_file_that_has_changed(tmp_path, capsys):
    x, labels, file = blobs().inputs.numpy(), np.arange(240) % 12, tmp_path / "classes.npz"
    np.savez(file, features=x, labels=labels)
    model = ProtoNet(BACKBONES["linear"]((8,), 0.0))
    train(model, load_dataset(file), steps=4, out=tmp_path / "run", callbacks=[stop])
    command = ["train", str(file), "--out", str(tmp_path / "run"), "--resume"]
    np.savez(file, features=x + 1, labels=labels)
    assert main(command) == 1
    assert "has changed since the run began" in capsys.readouterr().err
    np.savez(file, features=x, labels=labels)
    assert main(command) == 0


def many_groups(out, seed=0, shift=0, **options):
    """What wrote ``format-5/many-groups``, until a callback stopped it with three steps to go."""
    rows = torch.arange(15_000)
    tasks = RegressionTasks(rows % 11 / 8, (rows % 7 + shift) / 4, rows // 3)
    backbone = nn.Linear(1, 2).requires_grad_(False)
    backbone.weight.fill_(1.0), backbone.bias.fill_(seed)
    options |= {"validation": tasks, "validations": 1}
    return train(R2D2(backbone), tasks, steps=5, shot=2, out=out, **options)


def test_a_stored_run_of_many_groups_goes_on_with_its_own_episodes(tmp_path):
    stored = Path(__file__).parent / "format-5/many-groups"
    run = shutil.copytree(stored, tmp_path / "run")
    with pytest.raises(ValueError, match=r"^the starting weights"):
        many_groups(run, seed=1)
    with pytest.raises(ValueError, match=r"^tasks is not as it was"):
        many_groups(run, shift=1)
    seen = []
    many_groups(run, callbacks=[seen.append])
    figures = seen[0]["losses"] | seen[1]["validation"]
    assert figures == pytest.approx(json.loads(stored.with_suffix(".json").read_text()), rel=1e-4)
