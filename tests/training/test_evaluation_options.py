"""What ``evaluate`` and ``train`` change for one call: random features, precision and length."""

import copy
import math

import pytest
import torch
from torch import nn

from fastvrf.data import ClassTasks, TaskShape
from fastvrf.evaluation import scoring, stopping
from fastvrf.methods import DKT, R2D2, MetaVRF, ProtoNet
from fastvrf.nn import MetaVRFHead
from fastvrf.training import embed, evaluate, train
from tests.training.toys import assert_same, blobs, lines, network


def watched(model):
    """The head's features and precision at each call, also those of a copy."""
    seen = []

    def note(head, _):
        seen.append((head.bases, head.hadamard, head.precision))

    model.head.register_forward_pre_hook(note)
    return seen


@pytest.mark.parametrize("given", ["tasks", "embedded", "fixed"])
def test_features_and_precision_hold_for_one_call(given):
    model, tasks = MetaVRF(network(), bases=16).prepare(lines()), lines()
    if given != "tasks":
        fixed = [tasks.sample(TaskShape(1, 5, 5), 0, range(4))]
        tasks = embed(model, tasks) if given == "embedded" else fixed
    before, draws, state = copy.deepcopy(model), model.head.draws, torch.get_rng_state()
    seen = watched(model)
    options = [{"bases": 64, "hadamard": True, "precision": "fast"}, {"bases": "exact"}, {}]
    means = [evaluate(model, tasks, episodes=4, **one).mean for one in options * 2]
    assert seen == [(64, True, "fast"), ("exact", False, "full"), (16, False, "full")] * 2
    assert means[:3] == means[3:]
    assert evaluate(model, tasks, episodes=4, bases=16).mean == means[2]
    assert_same(model, before)
    assert model.head.draws is draws
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("bases", [None, 64])
def test_an_exception_leaves_the_model_as_it_was(bases):
    model = MetaVRF(network(), bases=16)
    embedded = embed(model, blobs(), bf16=True)
    before, attributes = copy.deepcopy(model), [dict(vars(layer)) for layer in model.modules()]

    def interrupt(*_):
        raise KeyboardInterrupt

    model.head.register_forward_pre_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        evaluate(model, embedded, bases=bases, precision="fast")
    assert_same(model, before)
    assert [vars(layer) for layer in model.modules()] == attributes


def test_the_head_owns_the_precision_and_a_training_borrows_it(tmp_path):
    assert MetaVRF(network(), precision="fast").prepare(blobs()).head.precision == "fast"
    with pytest.raises(TypeError, match="give precision to the head"):
        MetaVRF(network(), MetaVRFHead(6), precision="fast")
    model, seen = MetaVRF(network(), bases=16), []

    def note(record):
        seen.append(model.head.precision)
        return record["step"] == 1

    call = {"out": tmp_path, "callbacks": [note], "progress": False}
    train(model, blobs(), steps=4, precision="fast", **call)
    with pytest.raises(ValueError, match="precision is full, but fast in the run"):
        train(model, blobs(), steps=4, precision="full", **call)
    train(model, blobs(), resume=True, **call)
    assert (seen, model.head.precision) == (["fast", "fast"], "full")


@pytest.mark.parametrize(
    ("kind", "tasks", "interval"), [(ProtoNet, blobs, 1.5), (MetaVRF, lines, 0.2)]
)
def test_it_stops_soon_after_the_interval_is_reached(kind, tasks, interval, monkeypatch):
    model = kind(network())
    embedded = embed(model, tasks())
    early = evaluate(model, embedded, interval=interval, episodes=10**9)
    count = len(early.each)
    assert count > 100
    deviations = early.each - early.mean
    skewness = deviations.pow(3).mean() / deviations.std() ** 3
    margin = 4 * abs(skewness) * deviations.std() / count
    assert 0.85 * interval < early.ci95 + margin <= interval
    torch.testing.assert_close(
        evaluate(model, embedded, episodes=count).each, early.each, atol=1e-3, rtol=1e-3
    )
    monkeypatch.setattr(scoring, "CPU_BATCH_FLOATS", 100_000)
    assert len(evaluate(model, embedded, interval=interval, episodes=10**9).each) == count
    assert len(evaluate(model, embedded, interval=interval / 100, episodes=7).each) == 7


def test_stopping_early_does_not_flatter_a_model_that_seldom_errs():
    """It misses one of 5 classes in one episode of 50, so its accuracy is 99.6%."""
    interval = 0.2
    misses = torch.rand(400, 4000, generator=torch.Generator().manual_seed(0)) < 0.02
    errors = []
    for each in 100 - 20 * misses.double():
        count = 0
        wanted = stopping.first_round(TaskShape(5, 1, 15), interval)
        while count < min(wanted, len(each)):
            count = math.ceil(wanted)
            mean, ci95 = scoring.mean_and_ci95(each[:count])
            wanted = stopping.after_next_round(each[:count], ci95, interval)
        errors.append((mean - 99.6) / interval)
    errors = torch.tensor(errors)
    assert (errors.abs() <= 1).double().mean() >= 0.95
    assert errors.mean().abs() < 0.1


def test_a_few_perfect_episodes_do_not_pass_for_a_narrow_interval():
    labels = torch.arange(200) % 10
    model, tasks = ProtoNet(nn.Identity()), ClassTasks(torch.eye(10)[labels], labels)
    counts = [len(evaluate(model, tasks, interval=width).each) for width in (0.25, 50)]
    assert counts == [240, 30]


@pytest.mark.parametrize("kind", [MetaVRF, DKT, R2D2])
def test_no_batch_asks_the_device_whether_its_tasks_were_solved(kind, monkeypatch):
    model, reads = kind(network()).prepare(blobs()).eval(), []
    monkeypatch.setattr("fastvrf._cholesky.read_unless_zero", reads.append)
    evaluate(model, blobs(), episodes=3)
    assert reads == []
    model.predict(*blobs().sample(TaskShape(2, 1, 1), 0, range(1))[:3])
    assert reads


def test_a_users_method_cannot_hide_a_failed_solve():
    class Voting(R2D2):
        def predict_embedded(self, support, support_y, query):
            logits = super().predict_embedded(torch.nan * support, support_y, query)
            return nn.functional.one_hot(logits.argmax(-1), logits.shape[-1]).float()

    with pytest.raises(ValueError, match="ridge system cannot be solved"):
        evaluate(Voting(network()), blobs(), episodes=2)


@pytest.mark.parametrize(("backend", "sizes"), [(None, [12]), ("reference", [5, 5, 2])])
def test_only_the_references_batches_shrink_with_the_features(backend, sizes, monkeypatch):
    monkeypatch.setattr(scoring, "CPU_BATCH_FLOATS", 500_000)
    model, seen = MetaVRF(network(), bases=1024, backend=backend).prepare(blobs()), []
    model.head.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    evaluate(model, blobs(), episodes=12)
    assert seen == sizes


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (MetaVRF, {"bases": 0}, "bases is 0"),
        (MetaVRF, {"bases": 2.5}, "a whole number, or exact"),
        (MetaVRF, {"hadamard": True}, "the exact limit draws nothing"),
        (MetaVRF, {"hadamard": "yes"}, "hadamard is 'yes'"),
        (MetaVRF, {"precision": "half"}, "one of full, fast"),
        (MetaVRF, {"interval": 0}, "interval is 0"),
        (MetaVRF, {"interval": "0.2"}, "a number above 0"),
        (ProtoNet, {"bases": 64}, "ProtoNet has no random features"),
    ],
)
def test_a_bad_option_is_named(kind, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(kind(network()), blobs(), **options)
