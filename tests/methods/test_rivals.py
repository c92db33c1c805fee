"""ProtoNet, R2-D2 and MAML, each against a plain version."""

import copy

import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn
from torch.nn import functional as F

from fastvrf.data import Episode
from fastvrf.methods import MAML
from fastvrf.nn.support_norm import SupportNorm
from tests.training.configs import build_model, recipe

BACKBONES = {"omniglot": "conv4-256", "sine": "mlp"}


def model_of(dataset, method, **options):
    return build_model(
        recipe(dataset, method=method, backbone=BACKBONES[dataset], **options)
    ).double()


def features():
    y = torch.eye(3).double()[[0, 1, 2, 0, 0]]  # unequal classes
    return torch.randn(1, 5, 256).double(), y[None], torch.randn(1, 4, 256).double()


def test_protonet_gives_negative_squared_distances_to_class_means():
    x, y, query = features()
    means = torch.stack([x[0, [0, 3, 4]].mean(0), x[0, 1], x[0, 2]])
    ours = model_of("omniglot", "protonet").predict_from_features(x, y, query)
    torch.testing.assert_close(ours, -torch.cdist(query, means).square() / 16, atol=0, rtol=1e-6)


def test_r2d2_is_ridge_regression_with_a_constant_feature():
    x, y, query = features()
    fitted = Ridge(0.1 * 256, fit_intercept=False).fit(F.pad(x[0], (0, 1), value=1), y[0])
    theirs = 10 * torch.from_numpy(fitted.predict(F.pad(query[0], (0, 1), value=1)))
    ours = model_of("omniglot", "r2d2").predict_from_features(x, y, query)
    torch.testing.assert_close(ours[0], theirs, atol=1e-5, rtol=0)


def adapted(network, loss, x, y, steps, rate, longest=torch.inf):
    network = copy.deepcopy(network)
    optimizer = torch.optim.SGD(network.parameters(), rate)
    for _ in range(steps):
        loss(network(x), y).backward()
        nn.utils.clip_grad_norm_(network.parameters(), longest / rate)
        optimizer.step()
        optimizer.zero_grad()
    return network


@pytest.mark.parametrize("size", [1, 100])  # of the targets: at 100, steps are cut short
def test_maml_descends_on_each_support_and_takes_the_gradient_where_it_ends(size):
    model = model_of("sine", "maml", inner_steps=3, inner_rate=0.02)
    episode, gradients = Episode(*torch.randn(4, 2, 5, 1).double()), []
    episode.support_y.mul_(size)
    start = copy.deepcopy(nn.Sequential(model.backbone, model.head))
    predictions, losses = model(episode)
    losses["prediction"].backward()
    for ours, x, y, query, targets in zip(predictions, *episode, strict=True):
        network = adapted(start, F.mse_loss, x, y, 3, 0.02, longest=0.5)
        torch.testing.assert_close(ours, network(query))
        loss = F.mse_loss(network(query), targets) / 2
        gradients.append(torch.autograd.grad(loss, list(network.parameters())))
    expected = [sum(pair) for pair in zip(*gradients, strict=True)]
    torch.testing.assert_close([weight.grad for weight in model.parameters()], expected)


def test_one_step_of_maml_on_classes_has_the_exact_gradient():
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Linear(4, 6), nn.Tanh()).double()
    x, query = torch.randn(2, 2, 6, 4).double()
    labels = torch.tensor([0, 1, 2, 0, 1, 2]).expand(2, -1)
    y = F.one_hot(labels).double()
    head = 0.5 * (y - 1 / 3).mT @ backbone(x) / 6  # from zero, where the backbone gets no step
    loss = F.cross_entropy(head @ backbone(query).mT, labels)
    expected = torch.autograd.grad(loss, list(backbone.parameters()))
    _, losses = MAML(backbone, inner_steps=1, inner_rate=0.5)(Episode(x, y, query, labels))
    ours = torch.autograd.grad(losses["prediction"], list(backbone.parameters()))
    torch.testing.assert_close((losses["prediction"], ours), (loss, expected))


def test_transductive_maml_is_ordinary_batch_norm_under_a_head_that_starts_at_zero():
    torch.manual_seed(0)
    plain = nn.Sequential(model_of("omniglot", "protonet").backbone, nn.Linear(256, 3).double())
    for weight in plain[1].parameters():
        nn.init.zeros_(weight)
    torch.manual_seed(0)
    model = model_of("omniglot", "maml", inner_steps=2, inner_rate=0.1)
    x, y = torch.rand(5, 1, 28, 28).double(), torch.eye(3).double()
    theirs = adapted(plain, F.cross_entropy, x[:3], y, 2, 0.1)(x)[3:]
    inductive = model.predict(x[None, :3], y[None], x[None, 3:])[0]
    model.make_transductive()
    torch.testing.assert_close(model.predict(x[None, :3], y[None], x[None, 3:])[0], theirs)
    assert not torch.allclose(inductive, theirs)


@pytest.mark.parametrize(("kind", "shape"), [(nn.BatchNorm1d, ()), (nn.BatchNorm2d, (3, 2))])
def test_support_norm_is_batch_norm_with_the_supports_statistics(kind, shape):
    norm, x = kind(4), torch.randn(9, 4, *shape)
    for weight in norm.parameters():
        nn.init.normal_(weight)
    ours = SupportNorm(norm)
    ours.points = 5
    torch.testing.assert_close(ours(x)[:5], norm(x[:5]))
    torch.testing.assert_close(ours(torch.cat([x[:5], x[1:3]]))[5:], norm(x[:5])[1:3])
