import pytest
import torch
from torch.nn import functional as F

from fastvrf.data.classes import ClassTasks
from fastvrf.data.episodes import TaskShape
from fastvrf.evaluation.scoring import score_tasks
from fastvrf.training.step import Step
from tests.training.configs import build_model, recipe
from tests.training.test_step import HostGraph

NEW = ["dkt", "matchingnet", "relationnet", "feature-transfer", "baseline++"]


def setting(method, backend=None):
    """Four dimensions tell the classes apart, and twelve hold louder noise."""
    torch.manual_seed(0)
    small = {"backbone": "mlp", "input_shape": (16,), "base_classes": 30, "inner_steps": 20}
    config = recipe("omniglot", method=method, way=5, batch_size=4, optimizer="adamw", **small)
    x = torch.cat([torch.randn(30, 4).repeat_interleave(20, 0), 2 * torch.randn(600, 12)], 1)
    tasks = ClassTasks._in_order("train", list(map(str, range(30))), torch.full([30], 20), x)
    return build_model(config, backend), config, tasks


def train(model, config, tasks, steps, wrap=None):
    step = Step(model.train(), config.training, wrap)
    for index in range(steps):
        step(
            model.training_batch(
                tasks, config.training.shape, 0, range(4 * index, 4 * index + 4), False
            ),
            1e-2,
        )
    return model.state_dict()


@pytest.mark.parametrize("method", NEW)
def test_training_finds_the_dimensions_that_matter(method):
    model, config, tasks = setting(method)
    before = score_tasks(model, tasks, TaskShape(5, 1, 5), 40).mean
    train(model, config, tasks, 100)
    assert before < 50 < score_tasks(model, tasks, TaskShape(5, 1, 5), 40).mean


@pytest.mark.parametrize("method", NEW)
def test_a_step_reads_nothing_from_the_device_and_can_be_replayed(method):
    recorded, eager = (train(*setting(method, "reference"), 3, wrap) for wrap in (HostGraph, None))
    torch.testing.assert_close(recorded, eager)


@pytest.mark.parametrize("method", ["feature-transfer", "baseline++"])
def test_a_batch_of_heads_descends_as_sgd_does_on_each(method):
    model, _, _ = setting(method)
    x, labels = torch.randn(2, 6, 40), torch.arange(3).repeat(2)
    x, y = x - x.mean(1, keepdim=True), F.one_hot(labels).float().expand(2, -1, -1)
    head = [part[1].clone().requires_grad_() for part in model._first_head(x, y)]
    optimizer = torch.optim.SGD(head, 0.01, momentum=0.9)
    for _ in range(20):
        optimizer.zero_grad()
        F.cross_entropy(model._logits(head, x[1]), labels).backward()
        optimizer.step()
    torch.testing.assert_close(model.predict_from_features(x, y, x)[1], model._logits(head, x[1]))


def test_matchingnets_logits_are_log_probabilities():
    model, _, tasks = setting("matchingnet")
    logits = model.predict(*tasks.sample(TaskShape(4, 3, 2), 0, range(2))[:3])
    torch.testing.assert_close(logits.exp().sum(-1), torch.ones(2, 8))
