import pytest
import torch
from scipy import stats

from fastvrf.data.datasets import DATASETS
from fastvrf.data.episodes import TaskShape
from fastvrf.errors import InputError
from fastvrf.evaluation import scoring
from fastvrf.evaluation.scoring import evaluation_shape, score_tasks
from fastvrf.training.validation import Validation
from tests.training.configs import build_model, recipe


def setting(dataset, data):
    torch.manual_seed(0)
    model = build_model(recipe(dataset, bases=16)).eval()
    return model, DATASETS[dataset].load(data, "val", torch.device("cpu"))


@pytest.mark.parametrize("budget", [1, 30_000, 2**24])  # one task a batch, a few, and all
@pytest.mark.parametrize(("dataset", "way"), [("omniglot", 4), ("sine", 1)])
def test_the_score_is_that_of_the_tasks_taken_alone(dataset, way, budget, data, monkeypatch):
    (model, tasks), shape, scores = setting(dataset, data), TaskShape(way, 1, 2), []
    for index in range(9):
        *task, targets = tasks.sample(shape, 3, range(index, index + 1))
        ours = model.predict(*task).detach()
        each = (ours - targets) ** 2 if way == 1 else 100.0 * (ours.argmax(-1) == targets)
        scores.append(each.mean().item())
    monkeypatch.setattr(scoring, "CPU_BATCH_FLOATS", budget)
    score = score_tasks(model.train(), tasks, shape, 9, seed=3)
    assert score.metric == ("mse" if way == 1 else "accuracy")
    assert score.mean == pytest.approx(sum(scores) / 9, rel=1e-3)
    assert score.ci95 == pytest.approx(1.96 * stats.sem(scores), rel=1e-3)


def test_each_image_is_embedded_once_and_batches_are_bounded(data):
    (model, tasks), images, batches = setting("omniglot", data), [], []
    model.backbone.register_forward_pre_hook(lambda _, inputs: images.append(len(inputs[0])))
    model.head.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[2].shape))
    score_tasks(model, tasks, TaskShape(8, 5, 15), 700)
    assert sum(images) == 8 * 20
    assert sum(shape[0] for shape in batches) == 700
    assert 1 < len(batches) < 10
    assert max(shape.numel() for shape in batches) <= scoring.CPU_BATCH_FLOATS


def test_there_are_15_queries_or_all_that_are_left(data):
    _, tasks = setting("omniglot", data)
    assert [evaluation_shape(tasks, 5, shot).queries for shot in (1, 5, 12)] == [15, 15, 8]
    with pytest.raises(InputError, match="has 20 examples, but shot=20 and queries=1 need 21"):
        evaluation_shape(tasks, 5, 20)


def test_nan_logits_are_never_scored_as_guesses(data):
    model, tasks = setting("omniglot", data)
    model.head.log_scale.data.fill_(torch.nan)
    with pytest.raises(InputError, match="not finite"):
        score_tasks(model, tasks, TaskShape(3, 1, 1), 4)


def test_a_task_that_cannot_be_solved_is_told_from_other_faults(data):
    model, tasks = setting("sine", data)
    model.backbone.register_forward_hook(lambda *call: call[2] * torch.nan)
    with pytest.raises(InputError, match="ridge system cannot be solved"):
        score_tasks(model, tasks, TaskShape(1, 5, 1), 4)


def test_a_validation_has_fewer_episodes_for_more_features_on_any_backend(data):
    """A stored run resumes on the validation that it began with."""
    config = recipe("sine", bases=2**16)
    tasks = DATASETS["sine"].load(data, "val", torch.device("cpu"))
    for backend in (None, "reference"):
        assert Validation.plan(build_model(config, backend), tasks, config.training).episodes == 218


def test_a_small_error_keeps_its_digits():
    assert scoring.describe_figures({"mse": 4.2e-6, "ci95": 3e-7}).endswith(" 4.20e-06 ± 3.00e-07")
    assert scoring.describe_figures({"mse": 0.042, "ci95": 0.003}).endswith(" 0.0420 ± 0.0030")
