import copy
import math

import pytest
import torch
from torch.distributions import MultivariateNormal
from torch.nn import functional as F

from fastvrf.data import Episode, RegressionTasks, load_dataset
from fastvrf.data.episodes import TaskShape
from fastvrf.methods import DKT, MetaVRF
from fastvrf.training import evaluate, train
from fastvrf.training.step import Step
from tests.training.configs import build_model, recipe
from tests.training.toys import assert_same, blobs, lines, network


def on_vectors(dataset, width, **options):
    torch.manual_seed(0)
    shape = {"backbone": "identity", "skip": False, "input_shape": (width,)}
    config = recipe(dataset, method="dkt", **shape, **options)
    return build_model(config), config


@pytest.mark.parametrize("way", [3, 5])
def test_classes_are_one_process_for_each_on_targets_of_plus_and_minus_one(way):
    model, _ = on_vectors("omniglot", 7, covariance="cossim")
    x, labels = torch.randn(1, 3 * way, 7), torch.arange(way).repeat(1, 3)
    y = F.one_hot(labels).float()
    logits, losses = model(Episode(x[:, :way], y[:, :way], x[:, way:], labels[:, way:]))
    unit, mean = F.normalize(x[0], dim=-1), 2 / way - 1
    gram, centered = math.log(2) * unit @ unit.T + 0.1 * torch.eye(3 * way), 2 * y[0] - 1 - mean
    each = MultivariateNormal(torch.zeros(3 * way), gram).log_prob(centered.T * (way / 5) ** 0.5)
    torch.testing.assert_close(losses["marginal"], -each.mean() / (3 * way))
    expected = mean + gram[way:, :way] @ torch.linalg.solve(gram[:way, :way], centered[:way])
    torch.testing.assert_close(logits[0], expected)


@pytest.mark.parametrize("adapts", [False, True])
def test_the_variance_is_the_posteriors_plus_the_noise(adapts):
    model, _ = on_vectors("periodic", 1, covariance="rbf", adapt_variance=adapts)
    x, y, start = torch.randn(9, 1), torch.randn(4, 1), math.log(2)
    gram = start * (-((x - x.T) ** 2) / (2 * start**2)).exp() + (0.1 + 1e-4) * torch.eye(9)
    weights = gram[4:, :4] @ gram[:4, :4].inverse()
    mean, variance = model.eval().predict_with_variance(x[None, :4], y[None], x[None, 4:])
    torch.testing.assert_close(mean[0], weights @ y)
    expected = (gram[4:, 4:] - weights @ gram[:4, 4:]).diag()
    if adapts:
        expected *= (math.e**2 + (y.T @ gram[:4, :4].inverse() @ y).item()) / (math.e**2 + 4)
    torch.testing.assert_close(variance[0, :, 0], expected)


def test_adapting_the_variance_leaves_the_mean_and_suits_tasks_of_unequal_noise():
    torch.manual_seed(0)
    x, groups = torch.randn(4000, 8), torch.arange(4000) % 200
    y = x[:, 0] + torch.randn(4000) * torch.where(groups % 2 == 0, 0.05, 1.0)
    tasks = RegressionTasks(x, y, groups)
    *task, targets = tasks.sample(TaskShape(1, 10, 10), 1, range(300))
    beliefs = []
    for adapts in (False, True):
        model = DKT(torch.nn.Identity(), "linear", adapt_variance=adapts)
        train(model, tasks, steps=60, shot=10, learning_rate=0.02, clip=0)
        mean, variance = model.predict_with_variance(*task)
        beliefs.append(torch.distributions.Normal(mean, variance.sqrt()))
    plain, adapted = beliefs
    assert torch.equal(plain.mean, adapted.mean)
    assert adapted.log_prob(targets).mean() > plain.log_prob(targets).mean() + 0.05


@pytest.mark.parametrize("unit", [0.01, 100])
def test_the_targets_may_come_in_any_unit(unit, recwarn):
    usual = lines()
    other = RegressionTasks(usual.inputs, unit * usual.targets, torch.arange(600) % 20)
    beliefs = []
    for tasks in (usual, other):
        model = train(DKT(network(), "rbf"), tasks, steps=20)
        beliefs.append(
            model.predict_with_variance(*tasks.sample(TaskShape(1, 5, 3), 0, range(2))[:3])
        )
    (mean, variance), (other_mean, other_variance) = beliefs
    torch.testing.assert_close(
        (other_mean / unit, other_variance / unit**2), (mean, variance), atol=1e-3, rtol=1e-3
    )
    assert not model.standardizer.changes_inputs
    assert not recwarn


def test_only_the_first_training_tasks_set_the_units():
    model, spread = DKT(network(), "rbf"), lines().targets.std(0, correction=0)
    evaluate(model, lines(unit=7), episodes=2)
    train(model, lines(), validation=lines(unit=9), steps=1, validations=1)
    train(model, lines(unit=11), steps=1)
    torch.testing.assert_close(model.standardizer.target_std, spread)
    drawn = DKT(torch.nn.Linear(1, 2)).prepare(load_dataset("sine"))
    assert drawn.standardizer.target_std.item() == pytest.approx(2.06, abs=0.15)  # √(E A² / 2)


def step_on(model, episode):
    sum(model(episode).losses.values()).backward()
    torch.optim.SGD(model.parameters(), 1e-3).step()


def test_a_model_that_was_trained_in_a_loop_of_ones_own_keeps_the_raw_units():
    episode = lines().sample(TaskShape(1, 5, 3), 0, range(2))
    model = DKT(network(), "rbf").prepare(episode)
    step_on(model, episode)
    before = model.eval().predict(*episode[:3])
    assert torch.equal(model.prepare(lines(unit=50)).predict(*episode[:3]), before)


@pytest.mark.filterwarnings("ignore:DKT has only now made")
@pytest.mark.parametrize(
    "first",
    [
        lambda model, episode: model(episode),
        lambda model, episode: model.load_state_dict(model.prepare(episode).state_dict()),
        lambda model, episode: model.prepare(lines(unit=7)),
        lambda model, episode: step_on(model.prepare(episode), episode),
    ],
    ids=["a forward pass", "an untrained state_dict", "other tasks", "a step"],
)
def test_train_scales_the_targets_whatever_was_called_before(first):
    model, tasks = DKT(network(), "rbf"), lines(unit=50)
    first(model, tasks.sample(TaskShape(1, 5, 3), 0, range(2)))
    train(model, tasks, steps=1)
    torch.testing.assert_close(model.standardizer.target_std, tasks.targets.std(0, correction=0))


def test_a_model_of_one_target_predicts_several():
    model = train(DKT(network(), "rbf"), lines(), steps=1)
    x, y, query, _ = lines(outputs=2).sample(TaskShape(1, 5, 3), 0, range(2))
    each = torch.cat([model.predict(x, column, query) for column in y.split(1, -1)], -1)
    torch.testing.assert_close(model.predict_with_variance(x, y, query)[0], each)


@pytest.mark.parametrize("kind", [DKT, MetaVRF])
def test_loading_the_parameters_alone_changes_nothing_else(kind):
    model = train(kind(network()), lines(unit=50), steps=1, standardize=True)
    before = copy.deepcopy(model.state_dict())
    model.load_state_dict(dict(model.named_parameters()), strict=False)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_weights_with_and_without_a_task_scale_load_in_turn():
    plain, adapted = (
        train(DKT(network(), adapt_variance=adapts), lines(), steps=1) for adapts in (False, True)
    )
    model = copy.deepcopy(adapted)
    for source in (plain, adapted):
        model.load_state_dict(source.state_dict())
        assert_same(model, source)


def test_classes_have_no_variance_to_adapt():
    with pytest.raises(ValueError, match="adapt_variance is for regression"):
        DKT(network(), adapt_variance=True).prepare(blobs())


@pytest.mark.parametrize("width", [40, 2916])
def test_the_spectral_mixture_learns_at_any_width(width):
    model, config = on_vectors("periodic", width)
    x = torch.randn(2, 10, width)
    y, step, losses = x[..., :1].sin(), Step(model, config.training), []
    for _ in range(6):
        step(Episode(x[:, :5], y[:, :5], x[:, 5:], y[:, 5:]), 0.05)
        losses.append(step.mean_losses()["marginal"])
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0]
    assert model.head.covariance.raw_means.grad.abs().sum() > 1e-4


def test_the_process_learns_more_slowly_for_classes_and_its_variances_faster_in_regression():
    classes, real = on_vectors("omniglot", 3)[0], on_vectors("periodic", 1)[0]
    factors = {name: classes.learning_rate_factor(name) for name, _ in classes.named_parameters()}
    assert factors == {"norm.weight": 1, "norm.bias": 1, "head.covariance.raw_scale": 0.1}
    names = dict(real.prepare(load_dataset("periodic")).named_parameters())
    slow = {name for name in names if real.learning_rate_factor(name) == 1}
    assert slow == {"mean", *(name for name in names if name.startswith("head.covariance."))}
    assert real.learning_rate_factor("head.covariance.raw_scale") == 10
    assert {real.learning_rate_factor(name) for name in names.keys() - slow} == {10}


def test_samples_have_the_moments_of_predictions_in_the_callers_units():
    torch.manual_seed(0)
    x = torch.randn(200, 2)
    tasks = RegressionTasks(x, 100 + 20 * x[:, 0], torch.arange(200) % 5)
    model = train(
        DKT(torch.nn.Linear(2, 4), "matern-0.5"),
        tasks,
        steps=2,
        shot=3,
        queries=3,
        standardize=True,
    ).eval()
    task = x[None, :3], 100 + 20 * x[None, :3, :1], x[None, 3:7]
    mean, variance = model.predict_with_variance(*task)
    draws = model.sample(*task, 10_000, torch.Generator().manual_seed(0))
    y = model.standardizer.targets(task[1])
    scale = model.task_scale(model._misfit(model.features_of(x[:3])[None], y), y)
    noise = scale * model.head.noise_variance * model.standardizer.target_std.square()
    torch.testing.assert_close(draws.mean(0), mean, atol=0.5, rtol=0)
    torch.testing.assert_close(draws.var(0), variance - noise, atol=0, rtol=0.05)
