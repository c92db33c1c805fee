"""Radial grams in which one set has so few points that the CPU takes direct differences."""

import pytest
import torch

from fastvrf import reference
from tests.ops.conftest import Target
from tests.ops.problems import Sizes, assert_accurate, assert_same, evaluate, problem

PROFILES = ["gram_rbf", "gram_matern12", "gram_matern32", "gram_matern52"]


@pytest.mark.parametrize("name", PROFILES)
@pytest.mark.parametrize(("n", "m"), [(1, 1), (4, 3), (2, 5003), (5003, 4)])
@pytest.mark.parametrize("d", [1, 37])
@pytest.mark.parametrize("cross", [False, True])
def test_threads_that_share_a_task_give_what_the_reference_gives(
    name, n, m, d, cross, kernels, monkeypatch
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    sizes = Sizes((), n if cross else min(n, m), m, d)
    tensors = problem(name, sizes, torch.float64, cross=cross)
    assert_same(evaluate(name, tensors, backend="cpu"), evaluate(name, tensors, reference))


@pytest.mark.parametrize("name", PROFILES)
def test_a_self_gram_is_exactly_symmetric_with_ones_on_its_diagonal(name, kernels):
    gram = evaluate(name, problem(name, Sizes((5,), 4, d=70)), wrt=[], backend="cpu")["output 0"]
    assert torch.equal(gram, gram.mT)
    assert gram.diagonal(dim1=-2, dim2=-1).eq(1).all()


@pytest.mark.parametrize("d", [64 * 64 * 3, 224 * 224 * 3])
@pytest.mark.parametrize("n", [2, 6, 40], ids=["thin", "by dot products", "by a packed product"])
def test_long_sums_of_equal_terms_meet_the_accuracy_rule(d, n, kernels):
    def binary_images(seed):  # whose terms all round the same way
        tensors = problem(
            "gram_rbf", Sizes((), n, max(n, 6), d), gaussian=False, cross=True, seed=seed
        )
        tensors["covariance.lengthscale"] *= d**0.5
        return tensors | {key: (tensors[key] > 0).float() for key in ("x", "x2")}

    assert_accurate("gram_rbf", Target("cpu"), binary_images)
