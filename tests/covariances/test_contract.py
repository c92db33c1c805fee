"""What every covariance must do, a user's own included."""

import dataclasses
import math

import numpy as np
import pytest
import torch

import fastvrf
from fastvrf import covariances, reference
from fastvrf.covariances import RBF, Cosine, Covariance, Linear, Matern, Polynomial
from fastvrf.covariances.base import diagonal
from tests.covariances.examples import (
    EXAMPLES,
    TASKS,
    WIDTH,
    Leaves,
    every_example,
    rational_quadratic,
)
from tests.ops.problems import assert_same


def test_every_covariance_has_an_example():
    assert set(covariances.__all__) - set(EXAMPLES) == {"Covariance"}


def everything(module, covariance, x, y, query, noise, **options):
    mask = torch.tensor([True, False, True, True, True], device=x.device)
    solve = {"mask": mask, **options}
    return [
        module.gram(covariance, x, query, **options),
        module.gram_matmul(covariance, query, y, x, **options),
        module.gp_log_marginal(covariance, x, y, noise, **solve),
        *module.gp_predict(covariance, x, y, query, noise, **solve),
        *module.gp_predict(covariance, x, y[0], query[0], noise, variance="full", **options),
        module.gp_predict(covariance, x, y, query, noise, variance=None, **options).mean,
    ]


@every_example
def test_values_and_gradients_are_the_references(native, example):
    if native.simulated and example is not EXAMPLES["all together"]:
        pytest.skip("slow to simulate; tests/ops takes each kernel there")
    p = Leaves(native.device)
    arguments = example(p), p(5, WIDTH), p(5, 2), p(4, WIDTH), p()
    ours = everything(fastvrf, *arguments, backend=native.name)
    expected = everything(reference, *arguments)
    assert_same([*ours, *p.gradients(*ours)], [*expected, *p.gradients(*expected)])


@every_example
def test_a_gram_is_positive_semidefinite_and_has_the_stated_diagonal(example):
    p = Leaves()
    covariance, x = example(p), p(130, WIDTH)  # more points than a bare function's diagonal takes
    gram = fastvrf.gram(covariance, x)
    assert_same(gram, gram.mT)
    assert_same(gram, fastvrf.gram(covariance, x, x.clone()))
    assert torch.linalg.eigvalsh(gram).min() > -1e-10
    assert_same(diagonal(covariance, x), gram.diagonal(dim1=-2, dim2=-1))


@every_example
def test_second_derivatives_where_points_coincide(example):
    p = Leaves()
    covariance, x = example(p), p(2, WIDTH)
    query = x.detach().clone().requires_grad_()
    assert torch.autograd.gradgradcheck(
        lambda x, query: fastvrf.gram(covariance, x, query), (x, query), eps=1e-7, atol=1e-3
    )


@pytest.mark.parametrize("variance", ["diagonal", "full", None])
@pytest.mark.parametrize("owner", ["covariance", "y", "query"])
def test_any_one_argument_may_hold_the_tasks(owner, variance):
    p = Leaves()
    given = {"covariance": p(1), "x": p(5, WIDTH), "y": p(5, 2), "query": p(4, WIDTH)}
    given = {key: tensor if key == owner else tensor[0] for key, tensor in given.items()}
    given |= {"covariance": RBF(given["covariance"]), "noise_variance": p(), "variance": variance}
    posterior = fastvrf.gp_predict(**given)
    assert posterior.mean.shape == (TASKS, 4, 2)
    assert_same(posterior, reference.gp_predict(**given))


def test_a_combination_compiles_whole():
    def loss(module, scale, x, y):
        covariance = scale * Matern(1.5) + Polynomial(2, 0.5) * scale + 2.0 * Cosine()
        covariance = sum([covariance * rational_quadratic + 1.0, 0.5 + Linear() + scale])
        covariance = scale + covariance
        return module.gp_log_marginal(covariance, x, y, 0.1)

    p = Leaves()
    arguments = p(), p(5, WIDTH), p(5, 2)
    ours = torch.compile(loss, fullgraph=True, backend="aot_eager")(fastvrf, *arguments)
    expected = loss(reference, *arguments)
    assert_same([ours, *p.gradients(ours)], [expected, *p.gradients(expected)])


@pytest.mark.parametrize("constant", [0, 2, 0.5, np.float32(0.5), torch.tensor([1.0, 2.0])])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_constant_is_added_to_every_entry(constant, dtype):
    x, x2 = torch.eye(4, 3, dtype=dtype), torch.ones(2, 5, 3, dtype=dtype)
    expected = fastvrf.gram(RBF(1.0), x, x2) + torch.as_tensor(constant).reshape(-1, 1, 1)
    constant = constant.to(dtype) if isinstance(constant, torch.Tensor) else constant
    for covariance in (RBF(1.0) + constant, constant + RBF(1.0)):
        assert torch.equal(fastvrf.gram(covariance, x, x2), expected)


def test_a_sum_of_one_covariance_is_that_covariance():
    covariance = RBF(1.0)
    assert sum([covariance]) is covariance


def test_a_covariance_is_immutable_and_holds_what_it_was_given():
    lengthscale = torch.ones(3, device="meta")  # whose values cannot be read
    covariance = RBF(lengthscale)
    assert covariance.lengthscale is lengthscale
    with pytest.raises(dataclasses.FrozenInstanceError):
        covariance.lengthscale = 2.0


def test_a_subclass_keeps_its_own_formula_and_gets_a_diagonal():
    class Doubled(RBF):
        def formula(self, x, x2):
            return 2 * super().formula(x, x2)

    class Rational(Covariance):
        formula = staticmethod(rational_quadratic)

    x = Leaves()(4, WIDTH)
    assert_same(fastvrf.gram(Doubled(1.0), x), fastvrf.gram(np.float64(2) * RBF(1), x))
    assert_same(Doubled(1.0).diagonal(x), torch.full((TASKS, 4), 2.0, dtype=x.dtype))
    assert_same((3 * Rational()).diagonal(x), torch.full((TASKS, 4), 3.0, dtype=x.dtype))


def test_a_diagonal_is_inherited_unless_it_was_written_for_another_formula():
    class Stationary(Covariance):
        def diagonal(self, x):
            return x.new_ones(x.shape[:-1])

    class Rational(Stationary):
        formula = staticmethod(rational_quadratic)

    class Renamed(RBF):
        pass

    assert (Rational.diagonal, Renamed.diagonal) == (Stationary.diagonal, RBF.diagonal)


@pytest.mark.parametrize("wrong", [lambda x: x @ x.mT, lambda x: x.square().sum(-1, keepdim=True)])
def test_a_diagonal_with_a_dimension_too_many_is_named(wrong):
    def linear(x, x2):
        return x @ x2.mT

    linear.diagonal, x = wrong, torch.eye(3)
    with pytest.raises(ValueError, match=r"diagonal returned shape \[3, 3\]"):
        fastvrf.gp_predict(RBF(1.0) + linear, x, x, x, 0.1)


@pytest.mark.parametrize("module", [fastvrf, reference])
def test_predicting_at_the_support_itself_is_as_at_a_copy_of_it(module):
    def white(x, x2):
        return torch.eye(x.shape[-2], x2.shape[-2], dtype=x.dtype) * (x2 is x)

    x = Leaves()(4, WIDTH)
    itself, copy = (module.gp_predict(RBF(1.0) + white, x, x, at, 0.1) for at in (x, x.clone()))
    assert_same(itself, copy)


def test_a_users_function_escapes_autocast():
    x = torch.randn(5, 64, generator=torch.Generator().manual_seed(0))
    expected = x @ x.mT
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(fastvrf.gram(lambda a, b: a @ b.mT, x), expected)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: RBF(0), ValueError, "lengthscale is 0"),
        (lambda: RBF(math.nan), ValueError, "lengthscale is nan"),
        (lambda: RBF([1.0, 2.0]), TypeError, "lengthscale is of type list"),
        (lambda: RBF(torch.ones(2)), ValueError, r"lengthscale has width 2 .* \[\.\.\., 3\]"),
        (lambda: Matern(1.0, nu=3.5), ValueError, "nu is 3.5"),
        (lambda: Matern(1.0, nu=torch.tensor(1.5)), ValueError, "nu is tensor"),
        (lambda: Polynomial(2.5, 1.0), TypeError, "degree is of type float"),
        (lambda: Polynomial(0, 1.0), ValueError, "degree is 0"),
        (lambda: Polynomial(2, -1.0), ValueError, "offset is -1.0"),
        (lambda: Polynomial(2, torch.ones(3)), ValueError, "offset has task dimensions"),
        (lambda: -1 * Cosine(), ValueError, "scale is -1"),
        (lambda: Cosine() + -1, ValueError, "constant is -1"),
        (lambda: Cosine() + False, TypeError, "constant is of type bool"),
        (lambda: Cosine() + torch.ones(3), ValueError, "constant has task dimensions"),
        (lambda: Cosine() + torch.ones(2).double(), TypeError, "constant .*float64"),
        (lambda: Cosine() + "1", TypeError, "unsupported operand"),
        (lambda: torch.add(torch.ones(2), Cosine(), alpha=2), TypeError, "add"),
        (lambda: Linear, TypeError, "covariance is a class"),
        (lambda: "rbf", TypeError, "covariance is of type str"),
        (lambda: lambda x, x2: x, ValueError, r"covariance returned shape .* \[\.\.\., 5, 5\]"),
        (lambda: lambda x, x2: (x @ x2.mT).double(), TypeError, "returned torch.float64"),
        (lambda: lambda x, x2: None, TypeError, "returned NoneType"),
    ],
)
def test_a_wrong_covariance_is_named(make, error, message):
    with pytest.raises(error, match=message):
        fastvrf.gram(make(), torch.ones(2, 5, 3))


def test_a_wrong_variance_is_named():
    x = torch.ones(5, 3)
    with pytest.raises(ValueError, match=r"^variance is True"):
        fastvrf.gp_predict(Linear(), x, x, x, 0.1, variance=True)
