"""Posteriors of many tasks stay within the workspace, and cutting them changes no answer."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import fastvrf
from fastvrf import reference
from fastvrf.backends import BACKENDS
from fastvrf.covariances import RBF, Matern
from fastvrf.ops.exact import samples
from tests.ops.problems import assert_same

WORKSPACE = 1 << 20


@pytest.fixture
def shrink(cpu, monkeypatch):
    torch.manual_seed(0)
    return lambda size=WORKSPACE: monkeypatch.setattr(BACKENDS["cpu"], "workspace", size)


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def within(limit, work):
    """The result of work that allocates no more than this at once."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
        result = work()
    assert 0 < max(event.self_cpu_memory_usage for event in record.events()) <= limit
    return result


@pytest.mark.parametrize("variance", [None, "diagonal", "full"])
@pytest.mark.parametrize(
    ("targets", "queries"),
    [((4, 3), (10, 4, 3, 1)), ((100, 3), (3, 20)), ((3,), (20, 1, 2)), ((40, 1), (30, 1, 1, 1))],
    ids=["fantasies", "many targets", "shared queries", "each its own"],
)
def test_batched_queries_on_batched_posteriors(shrink, variance, targets, queries):
    x, y, query = normal(3, 60, 2), normal(*targets, 60, 2), normal(*queries, 2)
    posterior = fastvrf.gp_fit(RBF(1.0), x, y, 0.1)
    shrink()
    actual = within(WORKSPACE, lambda: posterior.predict(query, variance))
    assert_same(actual, reference.gp_predict(RBF(1.0), x, y, query, 0.1, variance=variance))
    assert all(part.is_contiguous() for part in actual if part is not None)


def test_many_tasks_with_many_queries(shrink):
    x, y, query = normal(2, 30, 50, 2), normal(30, 50, 1), normal(100, 2)
    posterior = fastvrf.gp_fit(RBF(1.0), x, y, 0.1)
    shrink()
    actual = within(WORKSPACE, lambda: posterior.predict(query))
    assert_same(actual, reference.gp_predict(RBF(1.0), x, y, query, 0.1))


@pytest.mark.parametrize("own", [(), (20,), (3, 20)], ids=["none", "some", "all"])
def test_exact_samples_of_many_tasks(shrink, own):
    lengthscale = (1 + torch.rand(*own, 2)).requires_grad_()
    x, query, mask = torch.randn(8, 2), torch.randn(3, 20, 60, 2), torch.rand(*own, 8) < 0.8

    def draw():
        covariance = lengthscale[..., 0] * Matern(lengthscale)
        posterior = fastvrf.gp_fit(covariance, x, x, 0.1, mask=mask)
        draws = posterior.sample(query, 2, torch.Generator().manual_seed(0))
        return draws, torch.autograd.grad(draws.square().mean(), lengthscale)

    whole = draw()
    shrink()
    torch.testing.assert_close(within(WORKSPACE, draw), whole)


def test_pathwise_samples_of_many_tasks(shrink, monkeypatch):
    monkeypatch.setattr(samples, "EXACT_SAMPLES", 0)
    x, y = normal(12, 20, 1), normal(12, 20, 1)
    posterior = fastvrf.gp_fit(RBF(0.01), x, y, 1e-6)
    shrink(2 * WORKSPACE)
    draws = within(2 * WORKSPACE, lambda: posterior.sample(x, 2))
    torch.testing.assert_close(draws, posterior.predict(x).mean.expand_as(draws), atol=0.01, rtol=0)


@pytest.mark.parametrize("tasks", [(), (6,)])
def test_a_users_kernel_function_may_have_tasks_of_its_own(shrink, tasks):
    covariance, x, query = RBF(normal(*tasks, 1).exp()).formula, normal(6, 9, 2), normal(6, 4, 2)
    shrink(1000)
    actual = fastvrf.gp_predict(covariance, x, x, query, 0.1)
    assert_same(actual, reference.gp_predict(covariance, x, x, query, 0.1))
