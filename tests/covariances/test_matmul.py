"""``gram_matmul`` with any covariance: in parts, from exact features, or from tiles of its gram."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import fastvrf
from fastvrf import reference
from fastvrf._accuracy import error_ratio
from fastvrf.backends import BACKENDS, native
from fastvrf.covariances import RBF, Cosine, Linear, Matern, Polynomial
from fastvrf.ops.exact import unfused_matmul
from tests.covariances.examples import WIDTH, Leaves, every_example, rational_quadratic
from tests.ops.problems import assert_same

self_and_cross = pytest.mark.parametrize("cross", [False, True], ids=["self", "cross"])


@pytest.fixture
def small_tiles(cpu, monkeypatch):
    """Tiles of 64 points, and features wherever they take fewer multiply-adds."""
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", 1 << 15)
    monkeypatch.setattr(unfused_matmul, "CALL", 0)


@pytest.mark.usefixtures("small_tiles")
@every_example
@self_and_cross
def test_values_and_gradients_over_several_tiles(example, cross):
    p = Leaves()
    arguments = example(p), p(140, WIDTH), p(70 if cross else 140, 2), p(70, WIDTH)
    ours, expected = (
        module.gram_matmul(*arguments[: 3 + cross]) for module in (fastvrf, reference)
    )
    assert ours.is_contiguous()
    assert_same([ours, *p.gradients(ours / 1e3)], [expected, *p.gradients(expected / 1e3)])


@pytest.mark.parametrize(
    ("covariance", "backend"),
    [
        (2.0 * Matern(1.0) + Linear(), "cpu"),
        (Matern(1.0), "torch"),
        (RBF(1.0) * Polynomial(2, 1.0), "cpu"),
        (rational_quadratic, "cpu"),
    ],
    ids=["a sum", "in torch", "a product", "a function"],
)
@self_and_cross
def test_neither_pass_holds_the_gram(cpu, covariance, backend, cross, monkeypatch):
    n, saved = 512, {}
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", 1 << 21)
    monkeypatch.setattr(BACKENDS["torch"], "workspace", 1 << 19)
    x = torch.randn(n, 2, generator=torch.Generator().manual_seed(0), requires_grad=True)

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    def both_passes():
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            result = fastvrf.gram_matmul(
                covariance, x, x, x + 1 if cross else None, backend=backend
            )
        result.sum().backward()

    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
        held = native.load("cpu").peak_bytes(both_passes)
    largest = max(held, *(event.self_cpu_memory_usage for event in record.events()))
    gram_bytes = 4 * n * n
    assert 0 < largest < gram_bytes / 4
    assert 0 < sum(saved.values()) < gram_bytes / 8


@pytest.mark.parametrize("covariance", [Linear(), Cosine()], ids=["linear", "cosine"])
def test_features_are_accurate_where_their_sums_cancel(cpu, covariance, around_passes):
    """The queries are orthogonal to an offset of the support, which positive values add up."""
    generator = torch.Generator().manual_seed(0)
    x, x2, values = (
        torch.randn(shape, generator=generator) for shape in [(200, 8), (9000, 8), (9000, 8)]
    )
    tensors = x - x.mean(1, keepdim=True), values.abs(), x2 + 100
    dtypes = set()
    around_passes(lambda job, run: dtypes.add(job.layout.dtype) or run())
    ours = fastvrf.gram_matmul(covariance, *tensors)
    assert dtypes == {torch.float64}
    truth = reference.gram_matmul(covariance, *(tensor.double() for tensor in tensors))
    assert error_ratio(ours, reference.gram_matmul(covariance, *tensors), truth) <= 1


@pytest.mark.usefixtures("small_tiles")
@self_and_cross
def test_a_users_function_is_called_as_by_gram(cross):
    """It need not be symmetric, may tell a set with itself, and may have tasks of its own."""
    p = Leaves()
    weights, x = p(1, WIDTH), p(130, WIDTH)[0]

    def lopsided(x, x2):
        return (weights * x.exp()) @ x2.mT + torch.eye(x.shape[-2], x2.shape[-2]) * (x2 is x)

    arguments = lopsided, x, p(130, 1), x.clone() if cross else None
    ours, expected = fastvrf.gram_matmul(*arguments), reference.gram_matmul(*arguments)
    assert_same([ours, *p.gradients(ours / 1e3)], [expected, *p.gradients(expected / 1e3)])


@pytest.mark.usefixtures("small_tiles")
def test_tiles_are_computed_again_with_the_tensors_that_a_module_had():
    class Stretched(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.stretch = torch.nn.Parameter(torch.ones(()))

        def forward(self, x, x2):
            return rational_quadratic(x * self.stretch, x2 * self.stretch)

    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.covariance = Stretched()

        def forward(self, module, x):
            return module.gram_matmul(self.covariance, x, x)

    p = Leaves()
    swapped, x = {"covariance.stretch": p()[0]}, p(70, WIDTH)
    ours, expected = (
        torch.func.functional_call(Head(), swapped, (module, x)) for module in (fastvrf, reference)
    )
    assert_same(p.gradients(ours), p.gradients(expected))


def second_derivative(function):
    def derivative(x):
        x = x.detach().requires_grad_()
        (first,) = torch.autograd.grad(function(x), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)

    return derivative


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize(
    "transform",
    [
        torch.func.grad,
        torch.func.vmap,
        lambda function: lambda x: torch.func.jvp(function, (x,), (x,)),
        lambda function: torch.compile(function, fullgraph=True, backend="aot_eager"),
        second_derivative,
    ],
    ids=["grad", "vmap", "jvp", "compile", "second derivative"],
)
@self_and_cross
def test_every_route_under_a_transform(transform, cross):
    def loss(module):
        covariance = 2.0 * RBF(1.0) + Linear() + 1.0 + Cosine() * rational_quadratic

        def of_points(x):
            product = module.gram_matmul(covariance, x, x.cos(), x + 0.5 if cross else None)
            return (product / 100).sin().sum()

        return of_points

    x = Leaves()(140, WIDTH).detach()
    assert_same(transform(loss(fastvrf))(x), transform(loss(reference))(x))


@pytest.mark.parametrize(
    ("gradients", "workspace", "stores"),
    [(False, 1 << 20, False), (True, 1 << 20, True), (True, 4096, False)],
)
def test_a_posteriors_means_store_only_a_small_gram_for_gradients(
    cpu, around_passes, monkeypatch, gradients, workspace, stores
):
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", workspace)
    p = Leaves()
    posterior = fastvrf.gp_fit(2.0 * Matern(1.0), p(5, WIDTH), p(5, 2), 0.1)
    query, names = p(8, WIDTH), []
    expected = posterior.predict(query).mean
    around_passes(lambda job, run: names.append(job.operator.name) or run())
    with torch.set_grad_enabled(gradients):
        assert_same(posterior.predict(query, None).mean, expected)
    assert set(names) == ({"gram_matern52", "gram_linear"} if stores else {"matmul_matern52"})


def normalized(x, x2):
    """A user's cosine similarity, which is NaN at the origin."""
    return (x / x.norm(dim=-1, keepdim=True)) @ (x2 / x2.norm(dim=-1, keepdim=True)).mT


def wide_task():
    """Two tasks' support, targets and queries, too wide for direct differences."""
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 12, 20), (2, 12, 2), (2, 9, 20)
    return [torch.randn(shape, generator=generator) for shape in shapes]


@pytest.mark.parametrize("fault", [torch.nan, 1e6, 1e30])
def test_bad_queries_spoil_no_other_beside_a_users_function(fault):
    x, y, query = wide_task()
    mixed = RBF(4.0) * normalized
    posterior = fastvrf.gp_fit(RBF(4.0).formula, x, y, 0.1)

    def answers():
        product = fastvrf.gram_matmul(mixed, query, y, x)
        return torch.stack([product, posterior.predict(query, None).mean])[:, :, :2]

    before = answers()
    query[:, 2:] = fault
    assert torch.equal(answers(), before)


def test_a_mean_ignores_masked_points_where_a_users_function_is_not_finite():
    """A task with no real point in an update has its padding at the origin."""
    x, y, query = wide_task()
    posterior = fastvrf.gp_fit(normalized, x, y, 0.1)
    mask = torch.tensor([[True], [False]])
    updated = posterior.update(query[:, :1], y[:, :1], mask=mask)
    expected = posterior.predict(query).mean[1]
    torch.testing.assert_close(updated.predict(query, None).mean[1], expected)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_an_added_constant_has_the_tasks_of_the_queries_alone(cpu, backend):
    p = Leaves()
    covariance = RBF(1.0) + p()[0]
    x, y, query = p(5, WIDTH)[0], p(5, 2)[0], p(4, WIDTH)

    def answers(module, **options):
        product = module.gram_matmul(covariance, query, y, x, **options)
        mean, _ = module.gp_predict(covariance, x, y, query, 0.1, variance=None, **options)
        return [product, mean, *p.gradients(product, mean)]

    assert_same(answers(fastvrf, backend=backend), answers(reference))


def test_a_sum_with_tasks_from_every_argument_is_contiguous():
    covariance = torch.ones(3) * RBF(1.0) + Linear() + torch.ones(1, 1)
    x, values, x2 = torch.ones(1, 1, 5), torch.ones(2, 1, 65, 1), torch.ones(1, 65, 5)
    assert fastvrf.gram_matmul(covariance, x, values, x2, backend="torch").is_contiguous()
