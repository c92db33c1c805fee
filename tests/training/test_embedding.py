"""Embedding once: the scores are those of the tasks themselves, and never of stale features."""

import copy
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from fastvrf.data import ClassTasks, load_dataset
from fastvrf.methods import DKT, MAML, R2D2, MetaVRF, ProtoNet
from fastvrf.training import embed, evaluate, train
from tests.training.toys import EVERY_METHOD, blobs, lines, network

FEW = {"episodes": 4, "queries": 2}


class Scaled(nn.Module):
    """It has a weight, a buffer and a setting, and notes what it has seen."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*network(), nn.BatchNorm1d(6))
        self.factor = 1.0
        self.seen = 0

    def forward(self, x):
        self.seen += len(x)
        return self.factor * self.layers(x)


@pytest.mark.parametrize("kind", EVERY_METHOD)
def test_embedded_tasks_score_as_the_tasks_do(kind):
    model, tasks = kind(Scaled().layers), blobs()
    embedded = embed(model, tasks)
    assert all(layer.training for layer in model.modules())
    for way, shot in [(3, 1), (5, 2)]:
        ours, theirs = (evaluate(model, x, way=way, shot=shot, **FEW) for x in (embedded, tasks))
        assert not (ours - theirs).each.any()


def test_the_backbone_does_not_run_again():
    model = MetaVRF(Scaled())
    embedded = embed(model, blobs())
    seen = model.backbone.seen
    evaluate(model, embedded, **FEW)
    evaluate(model, embedded, way=8, bases=32, precision="fast", **FEW)
    assert model.backbone.seen == seen


@pytest.mark.parametrize("tasks", [lines, lambda: load_dataset("sine", "test")])
def test_another_method_on_an_equal_backbone_takes_them(tasks):
    tasks = tasks()
    width = 8 if hasattr(tasks, "inputs") else 1
    first = R2D2(nn.Sequential(nn.Linear(width, 4), nn.Dropout(0.5)))
    second = MetaVRF(copy.deepcopy(first.backbone))
    embedded = embed(first, tasks)
    first.backbone[0].weight.data.zero_()
    assert torch.equal(evaluate(second, embedded, **FEW).each, evaluate(second, tasks, **FEW).each)
    with pytest.raises(ValueError, match="built for classification"):
        evaluate(R2D2(network()).prepare(blobs()), embedded)


CHANGES = {
    "backbone.layers.0.weight": lambda model: model.backbone.layers[0].weight.data[3, 3].add_(1e-6),
    "backbone.layers.4.running_mean": lambda model: model.backbone(torch.randn(4, 8)),
    "backbone.layers.4.eps": lambda model: setattr(model.backbone.layers[4], "eps", 0.1),
    "backbone.layers.1": lambda model: model.backbone.layers.set_submodule("1", nn.Sigmoid()),
    "backbone.factor": lambda model: setattr(model.backbone, "factor", 2.0),
    "backbone.layers.0": lambda model: model.double(),
    "standardizer": lambda model: model.add_standardizer().fit_inputs(lines()),
    "is_transductive": lambda model: model.make_transductive(),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_of_what_embeds_is_refused_by_name(name):
    model = R2D2(Scaled())
    embedded = embed(model, lines())
    CHANGES[name](model)
    with pytest.raises(ValueError, match=f"the model's {name}.* has changed.*call embed again"):
        evaluate(model, embedded)


def times(factor):
    return lambda x: factor * x


@pytest.mark.parametrize(
    "make",
    [
        lambda k: np.full(2000, k),
        lambda k: {"scales": [torch.full((2,), k)]},
        lambda k: SimpleNamespace(depth=k, device=torch.device("cpu"), names={"a", "b"}),
        lambda k: partial(torch.mul, other=k),
        lambda k: [nn.LeakyReLU(k)],
        lambda k: (lambda x: x + 1) if k == 1 else (lambda x: x + 2),
        times,
    ],
)
def test_any_kind_of_attribute_counts_by_its_value(make):
    model = ProtoNet(network())
    model.backbone.held = make(1)
    embedded = embed(model, blobs())
    model.backbone.held = make(1)
    evaluate(model, embedded, **FEW)
    model.backbone.held = make(2)
    with pytest.raises(ValueError, match=r"backbone\.held has changed"):
        evaluate(model, embedded)


def test_an_attribute_with_no_pickle_equals_only_itself():
    first, second = ProtoNet(network()), ProtoNet(network())
    first.backbone.handle, second.backbone.handle = threading.Lock(), threading.Lock()
    embedded = embed(first, blobs())
    evaluate(first, embedded, **FEW)
    with pytest.raises(ValueError, match=r"backbone\.handle has changed"):
        evaluate(second, embedded)


def test_a_copy_of_a_recurrent_backbone_is_equal():
    model = ProtoNet(Scaled())
    model.backbone.memory = nn.GRU(2, 2)  # it keeps its weights in lists too, and weakly
    evaluate(copy.deepcopy(model), embed(model, blobs()), **FEW)


def test_a_weight_that_the_backbone_itself_writes_to_still_counts():
    tokens = torch.arange(200)
    model = ProtoNet(nn.Embedding(200, 8, max_norm=0.1))
    embedded = embed(model, ClassTasks(tokens, tokens % 10))
    evaluate(model, embedded, **FEW)
    model.backbone.weight.data.neg_()
    with pytest.raises(ValueError, match=r"backbone\.weight has changed"):
        evaluate(model, embedded)


def test_another_models_trained_classes_are_checked_once(monkeypatch):
    first, second, checked = ProtoNet(network()), R2D2(network()), []
    embedded = embed(first, blobs())
    monkeypatch.setattr(
        "fastvrf.evaluation.embedding.require_held_out", lambda model, _: checked.append(model)
    )
    for model in (first, second) * 2:
        evaluate(model, embedded, **FEW)
    assert checked == [second]


def test_what_a_methods_own_encode_uses_counts_too():
    model = DKT(network())
    embedded = embed(model, blobs())
    with pytest.raises(ValueError, match="encode has changed"):
        evaluate(ProtoNet(model.backbone), embedded)
    model.norm.running_var.mul_(2)
    with pytest.raises(ValueError, match=r"norm\.running_var has changed"):
        evaluate(model, embedded)


def test_what_leaves_the_features_alone_is_allowed():
    model, tasks = MetaVRF(Scaled()), blobs(1)
    embedded = embed(model, tasks)
    model.backbone.requires_grad_(False)
    train(model, blobs(), steps=2, progress=False)
    model.head.redraw(16)
    model.load_state_dict(copy.deepcopy(model.state_dict()))
    assert torch.equal(evaluate(model, embedded, **FEW).each, evaluate(model, tasks, **FEW).each)


def test_trained_classes_are_refused_before_and_after_embedding(tmp_path):
    labels = np.arange(400) % 40
    np.savez(
        tmp_path / "set.npz", features=np.random.default_rng(0).normal(size=(400, 8)), labels=labels
    )
    test = load_dataset(tmp_path / "set.npz", "test")
    model = ProtoNet(network().requires_grad_(False))
    embedded = embed(model, test)
    with pytest.warns(UserWarning, match="spoils"):
        train(model, test, steps=1, progress=False)
    for call in (lambda: evaluate(model, embedded), lambda: embed(model, test)):
        with pytest.raises(ValueError, match="the model was trained on"):
            call()


@pytest.mark.parametrize("kind", [R2D2, MAML])  # whose backbone runs once, and in each task
def test_bfloat16_is_for_the_backbone_alone(kind):
    model, tasks, dtypes = kind(Scaled().layers).prepare(lines()), lines(), []
    exact = evaluate(model, tasks, **FEW)
    model.backbone[3].register_forward_hook(lambda *call: dtypes.append(call[2].dtype))
    rounded = evaluate(model, embed(model, tasks, bf16=True), **FEW)
    assert dtypes[-1] == torch.bfloat16
    assert 0 < abs(rounded.mean - exact.mean) < 0.03 * exact.mean
    assert torch.equal(evaluate(model, tasks, **FEW).each, exact.each)
