"""What every method in the table must do, for classes and, where it can, for regression."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from fastvrf.data import Episode
from fastvrf.data.classes import ClassTasks
from fastvrf.data.datasets import DATASETS
from fastvrf.data.episodes import TaskShape
from fastvrf.errors import InputError
from fastvrf.evaluation import scoring
from fastvrf.methods import maml, method
from fastvrf.methods.registry import METHODS
from fastvrf.nn.learned_covariances import COVARIANCES
from fastvrf.training import loop
from fastvrf.training.from_flags import new_job
from fastvrf.training.step import Step
from tests.training.configs import build_model, recipe, store

VARIANTS = {  # of MetaVRF, for classes and for regression
    "published": {"context": "bilstm", "prior": "attention", "bases": 64},
    "cell": {"context": "cell", "bases": 64, "see_targets": False, "hadamard": True},
    "fixed": {"infer": False, "resample": False, "bases": 64},
}
MODELS = {
    **{f"{name}-classes": ("omniglot", {"method": name}) for name in METHODS},
    **{f"{name}-sine": ("sine", {"method": name}) for name, m in METHODS.items() if m.regresses},
    **{f"{name}-classes": ("omniglot", options) for name, options in VARIANTS.items()},
    **{f"{name}-sine": ("sine", options) for name, options in VARIANTS.items()},
    "focus-classes": ("omniglot", {"focus": True, "bases": 16}),
    "prototypes-classes": ("omniglot", {"prototypes": True}),
    **{
        f"dkt-{name}-sine": ("sine", {"method": "dkt", "covariance": name})
        for name in COVARIANCES
        if name != "spectral"  # the default
    },
    "dkt-spectral-classes": ("omniglot", {"method": "dkt", "covariance": "spectral", "latent": 8}),
}
CLASSES = 6


def configured(name):
    dataset, options = MODELS[name]
    shape = {"way": 3 if dataset == "omniglot" else 1, "shot": 2, "queries": 2, "batch_size": 2}
    classes = CLASSES if dataset == "omniglot" else None
    return recipe(dataset, steps=3, base_classes=classes, inner_steps=2, **shape, **options)


def tasks_of(config):
    if not config.data.has_classes:
        return DATASETS["sine"].load(None, "train", torch.device("cpu"))
    images = torch.rand(CLASSES * 6, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    return ClassTasks._in_order("train", list("abcdef"), torch.full([CLASSES], 6), images)


def briefly_trained(config):
    """Two steps move the weights, batch norm's statistics and the cell's state."""
    torch.manual_seed(0)
    model, tasks = build_model(config), tasks_of(config)
    for module in model.modules():
        if hasattr(module, "running_mean"):
            module.momentum = 1.0  # or the features of all inputs would stay nearly alike
    step = Step(model, config.training)
    for index in range(2):
        step(
            model.training_batch(
                tasks, config.training.shape, 0, range(2 * index, 2 * index + 2), False
            ),
            1e-3,
        )
    return model.eval()


@pytest.fixture(scope="module", params=MODELS)
def config(request):
    return configured(request.param)


@pytest.fixture(scope="module")
def model(config):
    return briefly_trained(config)


@pytest.fixture
def episode(config):
    shape = TaskShape(3, 2, 2) if config.data.has_classes else TaskShape(1, 4, 6)
    return tasks_of(config).sample(shape, 1, range(3))


def assert_same(ours, theirs):
    """To a thousandth of how much the predictions vary, which may be very little."""
    assert theirs.std(1).mean() > 0
    torch.testing.assert_close(ours, theirs, atol=2e-3 * theirs.std().item(), rtol=0)


def test_a_query_does_not_depend_on_the_others(model, episode):
    x, y, query, _ = episode
    assert_same(model.predict(x, y, query[:, [4, 1]]), model.predict(x, y, query)[:, [4, 1]])


def test_a_task_does_not_depend_on_the_others(model, episode):
    together = model.predict(*episode[:3])
    assert_same(model.predict(*(part[[2, 0]] for part in episode[:3])), together[[2, 0]])


def test_the_order_of_the_support_does_not_matter(model, episode):
    x, y, query, _ = episode
    assert_same(model.predict(x.flip(1), y.flip(1), query), model.predict(x, y, query))


def test_renumbered_classes_permute_the_logits(model, episode):
    x, y, query, _ = episode
    order = torch.arange(y.shape[-1]).roll(1)
    assert_same(model.predict(x, y[..., order], query), model.predict(x, y, query)[..., order])


def test_predicting_changes_nothing(model, episode):
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    assert torch.equal(model.predict(*episode[:3]), model.predict(*episode[:3]))
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_evaluation_scores_what_predict_gives_at_another_way_and_shot(model, config):
    tasks, shape = tasks_of(config), TaskShape(4 if config.data.has_classes else 1, 3, 2)
    batches = scoring.predictions(model, scoring.embed_inputs(model, tasks), shape, range(2), 5)
    ours = torch.cat([predicted for predicted, _ in batches])
    assert_same(ours, model.predict(*tasks.sample(shape, 5, range(2))[:3]))


def test_a_task_too_large_for_memory_is_predicted_alike_in_parts(model, config, monkeypatch):
    tasks = scoring.embed_inputs(model, tasks_of(config))
    shape = TaskShape(3 if config.data.has_classes else 1, 1, 5)
    [(whole, _)] = scoring.predictions(model, tasks, shape, range(1), 5)
    monkeypatch.setattr(method, "TASK_FLOATS", 1)
    monkeypatch.setattr(maml, "QUERY_INPUTS", 1)
    [(joined, _)] = scoring.predictions(model, tasks, shape, range(1), 5)
    assert_same(joined, whole)


def test_the_losses_reach_every_parameter(config):
    model = briefly_trained(config)
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []
    assert all(weight.grad.any() for weight in model.backbone.parameters() if weight.ndim > 1)
    # A gradient that two parameters share would be clipped, or added to, twice.
    addresses = [weight.grad.data_ptr() for weight in model.parameters()]
    assert len(set(addresses)) == len(addresses)


def test_a_loss_that_turns_nan_stops_training_at_the_last_good_weights(config):
    model = build_model(config)

    def poison(*report):
        next(model.backbone.parameters()).data.fill_(torch.nan)

    assert (
        loop.train(model, tasks_of(config), config.training, report=poison).progress.status
        == "diverged"
    )
    assert all(weight.isfinite().all() for weight in model.state_dict().values())


def test_an_episode_of_the_wrong_shape_is_named(model, episode):
    x, y, query, _ = episode
    with pytest.raises(ValueError, match=r"^support_x .* T = 1 for a single task"):
        model.predict(x[0], y[0], query[0, :3])


def test_saved_models_predict_the_same_in_a_new_process(tmp_path):
    expected = {}
    for name in MODELS:
        config = configured(name)
        model, episode = (
            briefly_trained(config),
            tasks_of(config).sample(config.training.shape, 1, range(1)),
        )
        store(tmp_path / name, config, model)
        inputs = {
            key: part.clone() for key, part in zip(Episode._fields[:3], episode, strict=False)
        }
        safetensors.torch.save_file(inputs, tmp_path / name / "task")
        expected[name] = model.predict(**inputs).detach()
    script = (
        "import json, os; from safetensors.torch import load_file;"
        "from fastvrf.training import load_model;"
        "print(json.dumps({run: load_model(run).predict(**load_file(run + '/task')).tolist()"
        " for run in os.listdir()}))"
    )
    theirs = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    torch.testing.assert_close(
        {name: torch.tensor(rows) for name, rows in theirs.items()}, expected
    )


@pytest.mark.parametrize("name", [name for name, m in METHODS.items() if not m.regresses])
def test_a_method_for_classes_refuses_regression(name):
    with pytest.raises(InputError, match=re.escape(f"method={name!r} needs classes")):
        build_model(recipe("sine", method=name))


def test_a_model_without_parameters_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", features=np.eye(40), labels=np.arange(40) % 10)
    flags = {"method": "maml", "backbone": "identity"}
    with pytest.raises(InputError, match="'identity' leaves method='maml' nothing to train"):
        new_job(str(tmp_path / "a.npz"), None, flags, torch.device("cpu"), None)


def test_a_thousand_ways_reach_the_relation_network_in_parts(monkeypatch):
    model, sizes = build_model(recipe("omniglot", method="relationnet")), []

    def predict(x, y, query):
        sizes.append(query.shape[1])
        return query[..., :1]

    monkeypatch.setattr(model, "predict_from_features", predict)
    tasks = ClassTasks._in_order(
        "test", [""] * 1000, torch.full([1000], 16), torch.zeros(16_000, 1)
    )
    list(scoring.predictions(model, tasks, TaskShape(1000, 1, 15), range(1), 0))
    assert sum(sizes) == 15_000
    assert max(sizes) * 1000 * 64 * 2 * 2 < 2**27  # the floats of every pair's map


def test_maml_adapts_once_and_takes_many_queries_in_parts(monkeypatch):
    config = configured("maml-classes")
    model, sizes = build_model(config).eval(), []
    model.backbone.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    monkeypatch.setattr(maml, "QUERY_INPUTS", 6 * 28 * 28)
    model.predict(*tasks_of(config).sample(TaskShape(3, 1, 5), 0, range(1))[:3])
    assert sizes == [3] * model.inner_steps + [3 + 6, 3 + 6, 3 + 3]
