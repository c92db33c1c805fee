"""What ``train`` and ``evaluate`` must leave alone, and what their seed must decide."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

from fastvrf.data import ClassTasks
from fastvrf.methods import MAML, FeatureTransfer, ProtoNet
from fastvrf.training import evaluate, load_model, loop, train
from tests.training.toys import assert_same, blobs, lines, network


def stop(record):
    return True


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.BatchNorm1d(8),
        lambda: nn.BatchNorm1d(8, affine=False),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)),
    ],
    ids=["batch norm", "with no parameters", "spectral norm"],
)
def test_a_frozen_part_keeps_its_buffers_and_the_rest_does_not(layer):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Linear(8, 8), layer()).requires_grad_(False)
    top, before = (
        nn.Sequential(nn.BatchNorm1d(8, affine=False), nn.Linear(8, 4)),
        copy.deepcopy(body),
    )
    model = ProtoNet(nn.Sequential(body, top))
    train(model, blobs(), steps=4, validation=blobs(1), validations=2)
    model.train().backbone(torch.randn(4, 8))  # as in a loop of one's own
    assert_same(body, before)
    assert top[0].running_mean.any()


def on_a_normalizing_body(kind, width, affine=True, frozen=True):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Linear(width, 8), nn.BatchNorm1d(8, affine=affine))
    body(3 + torch.randn(50, width))  # which moves its statistics
    return kind(nn.Sequential(body.requires_grad_(not frozen), nn.Linear(8, 4)))


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize(("kind", "tasks"), [(MAML, blobs), (FeatureTransfer, lines)])
def test_an_adapted_backbone_keeps_a_frozen_batch_norm(kind, tasks, affine, tmp_path):
    tasks = tasks()
    x = tasks.inputs[:20]
    model = on_a_normalizing_body(kind, x.shape[1], affine)
    expected = copy.deepcopy(model.backbone[0]).eval()(x)
    train(model, tasks, steps=2, out=tmp_path)
    unfrozen = load_model(tmp_path, on_a_normalizing_body(kind, x.shape[1], affine, frozen=False))
    for each in (model, unfrozen):
        torch.testing.assert_close(each.backbone[0](x), expected)


def test_weights_that_were_trained_on_the_supports_statistics_go_on_with_those():
    trained = train(on_a_normalizing_body(MAML, 8, frozen=False), blobs(), steps=1)
    frozen, x = on_a_normalizing_body(MAML, 8).prepare(blobs()), torch.randn(6, 8)
    expected = frozen.backbone[0](x)
    frozen.load_state_dict({"backbone.1.bias": torch.ones(4)}, strict=False)
    torch.testing.assert_close(frozen.backbone[0](x), expected)
    frozen.load_state_dict(trained.state_dict())
    trained.norms[0].points = None
    torch.testing.assert_close(frozen.backbone(x), trained.backbone(x))


class Noisy(torch.utils.data.Dataset):
    """It distorts its items with all three generators, and notes their draws."""

    def __init__(self):
        self.inputs, self.draws = blobs().inputs, []

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, row):
        self.draws.append((random.random(), np.random.rand(), torch.rand(()).item()))
        return self.inputs[row] + 5 * sum(self.draws[-1])


def noisy(dataset=None):
    return ClassTasks(dataset or Noisy(), torch.arange(240) % 6)


def next_draws():
    return random.random(), np.random.rand(), torch.rand(()).item()


def set_generators(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def test_the_seed_decides_a_datasets_distortions_and_the_generators_are_put_back(tmp_path):
    results = []
    for callers_seed, out in enumerate([None, tmp_path]):
        first, second = ProtoNet(network()), ProtoNet(network())
        set_generators(callers_seed)
        expected = next_draws()
        set_generators(callers_seed)
        options = {"steps": 5, "queries": 2, "out": out}
        train(first, noisy(), callbacks=[stop], **options)
        train(second, noisy(), **options)
        results.append((second.state_dict(), evaluate(second, noisy(), episodes=20).each))
        assert next_draws() == expected
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_a_seed_may_be_a_numpy_integer():
    model, seeds = ProtoNet(network()), (3, np.int64(3))
    first, second = (evaluate(model, blobs(), episodes=5, seed=seed) for seed in seeds)
    assert torch.equal(first.each, second.each)


def test_distortions_differ_by_process_seed_step_and_generator(monkeypatch):
    class Processes:
        """The loop's view of two processes, which exchange nothing."""

        size, largest = staticmethod(lambda: 2), staticmethod(lambda *numbers: numbers)

    monkeypatch.setattr(loop, "distributed", Processes)
    distortions, shared = [], []
    for rank, seed in [(0, 0), (1, 0), (0, 1)]:
        Processes.rank = staticmethod(lambda rank=rank: rank)
        model, dataset = ProtoNet(nn.Linear(8, 4)), Noisy()

        def note_draw(*_, dataset=dataset):
            distortions.extend(dataset.draws[-1])
            shared.append(torch.rand(()).item())

        model.register_forward_pre_hook(note_draw)
        train(model, noisy(dataset), steps=2, queries=1, seed=seed)
    assert len(set(distortions)) == 3 * 2 * 3
    assert shared[:2] == shared[2:4] != shared[4:]


class Counting(nn.Linear):
    """Its extra state is no tensor, and changes at each step."""

    def __init__(self):
        torch.manual_seed(0)
        super().__init__(8, 4)
        self.state = {"calls": 0, 1: (None, [torch.zeros(2)])}

    def forward(self, x):
        self.state["calls"] += self.training
        return super().forward(x) * (1 + self.state["calls"])

    def get_extra_state(self):
        return self.state

    def set_extra_state(self, state):
        self.state = copy.deepcopy(state)


def test_extra_state_is_trained_stored_and_resumed(tmp_path):
    whole = train(ProtoNet(Counting()), blobs(), steps=5)
    train(ProtoNet(Counting()), blobs(), steps=5, out=tmp_path, callbacks=[stop])
    resumed = train(ProtoNet(Counting()), blobs(), steps=5, out=tmp_path)
    for model in (resumed, load_model(tmp_path, ProtoNet(Counting()))):
        assert torch.equal(model.backbone.weight, whole.backbone.weight)
        assert repr(model.backbone.state) == "{'calls': 5, 1: (None, [tensor([0., 0.])])}"


def test_extra_state_that_a_run_cannot_store_is_refused_before_training(tmp_path):
    model = ProtoNet(Counting())
    model.backbone.state["when"] = object()
    with pytest.raises(ValueError, match=r"backbone\._extra_state holds a object"):
        train(model, blobs(), steps=1, out=tmp_path / "run")
    assert model.backbone.state["calls"] == 0
    assert train(model, blobs(), steps=1).backbone.state["calls"] == 1
