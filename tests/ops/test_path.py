"""``krr_path``, on both of its routes."""

import math

import pytest
import torch

import fastvrf
from fastvrf.covariances import RBF
from fastvrf.ops import path
from tests.ops.problems import Sizes, assert_accurate, error_ratios, problem, ragged, weighted

RIDGES = torch.logspace(-3, 2, 11, dtype=torch.float64)


@pytest.fixture(params=["factors", "eigenvectors"])
def route(request, monkeypatch):
    monkeypatch.setattr(path, "MANY_POINTS", 1 if request.param == "eigenvectors" else math.inf)
    return request.param


def test_it_equals_refitting_without_each_point(route):
    ridge = pytest.importorskip("sklearn.kernel_ridge").KernelRidge
    gram, y, weights = weighted(problem("krr_path", Sizes((), n=9), torch.float64)).values()
    ours = fastvrf.krr_path(gram, y, RIDGES, sample_weight=weights)
    for alpha, left_out, value in zip(*ours, RIDGES.tolist(), strict=True):
        model = ridge(value, kernel="precomputed")
        assert abs(model.fit(gram, y, weights).dual_coef_ - alpha.numpy()).max() < 1e-8
        for i, rest in enumerate(~torch.eye(9, dtype=torch.bool)):
            model.fit(gram[rest][:, rest], y[rest], weights[rest])
            assert abs(model.predict(gram[[i]][:, rest]) - left_out[i].numpy()).max() < 1e-8


@pytest.mark.parametrize("shared", [(), ("gram",), ("y",), ("gram", "mask", "sample_weight")])
def test_padded_weighted_and_shared_tasks(route, shared):
    tensors = problem("krr_path", Sizes((2, 3), n=7), torch.float64)
    tensors = weighted(ragged(tensors)) | {key: tensors[key] for key in shared if key in tensors}
    if "mask" in shared:
        tensors["y"] = tensors["y"].nan_to_num()
    tensors |= {key: tensors[key][0, 0] for key in shared}
    expected = fastvrf.reference.krr_path(**tensors, ridges=RIDGES)
    tensors["gram"] = tensors["gram"] + torch.full((7, 7), math.nan).triu(1)
    torch.testing.assert_close(
        fastvrf.krr_path(**tensors, ridges=RIDGES), expected, rtol=1e-8, atol=1e-8
    )


@pytest.mark.parametrize("width", [2, 64])
@pytest.mark.parametrize("least", [1e-4, 1e-2, 1])
def test_float32_meets_the_rule(cpu, route, width, least):
    def make(seed):
        tensors = problem("gp_fit", Sizes((), n=150, d=width), seed=seed)
        ridges = least * torch.logspace(0, 2, 9)
        return {"gram": fastvrf.gram(RBF(1.0), tensors["x"]), "y": tensors["y"], "ridges": ridges}

    assert_accurate("krr_path", cpu, make, wrt=[])


def test_many_ridges_take_one_decomposition_unless_they_have_gradients(cpu, monkeypatch):
    tensors = problem("krr_path", Sizes((), n=300), torch.float64) | {"ridges": RIDGES + 0.1}
    with monkeypatch.context() as patch:
        patch.delattr(path, "factored")
        assert_accurate("krr_path", cpu, lambda seed: tensors, wrt=[])
    monkeypatch.delattr(torch.linalg, "eigh")
    assert_accurate("krr_path", cpu, lambda seed: tensors)


@pytest.mark.parametrize("fault", [-0.5, math.nan])
def test_a_failure_touches_no_other_system(route, fault):
    gram, y = torch.eye(3).repeat(2, 1, 1), torch.ones(3, 1)
    gram[1, 2, 2] = fault
    failed = fastvrf.krr_path(gram, y, RIDGES.float(), check=False).alpha.isnan().any((2, 3))
    assert not failed[:, 0].any()
    assert torch.equal(failed[:, 1], ~(fault + RIDGES > 0))
    with pytest.raises(torch.linalg.LinAlgError, match=r"task \(0, 1\)"):
        fastvrf.krr_path(gram, y, RIDGES.float())


@pytest.mark.parametrize(
    "ridges", [0.1, [], [0.1, -1], ["1"], torch.ones(2, 2), torch.ones(2).double()]
)
def test_bad_ridges(ridges):
    with pytest.raises((TypeError, ValueError), match="ridges"):
        fastvrf.krr_path(torch.eye(2), torch.ones(2, 1), ridges)


def test_a_solve_points_to_it():
    with pytest.raises(ValueError, match="use krr_path"):
        fastvrf.krr_solve(torch.eye(2), torch.ones(2, 1), torch.ones(3))


@pytest.mark.parametrize("light", [1e-3, 1e-16])
def test_light_rows_keep_their_digits(cpu, light):
    def make(seed):
        tensors = problem("krr_path", Sizes((), n=150), seed=seed)
        weights = torch.where(torch.arange(150) < 5, light, 1.0)
        return tensors | {"ridges": RIDGES.float() + 0.1, "sample_weight": weights}

    assert_accurate("krr_path", cpu, make, wrt=[])


def test_float32_eigenvectors_of_a_large_gram_meet_the_rule(cpu):
    tensors = problem("gp_fit", Sizes((), n=path.WIDENED + 1, d=8))
    gram, ridges = fastvrf.gram(RBF(1.0), tensors["x"]), torch.logspace(-2, 1, 9)
    tensors = {"gram": gram, "y": tensors["y"], "ridges": ridges}
    assert max(error_ratios("krr_path", cpu, lambda seed: tensors, [0], wrt=[]).values()) <= 1


def test_leave_one_out_on_a_large_nearly_diagonal_gram_meets_the_rule(cpu):
    tensors = problem("gp_fit", Sizes((), n=path.WIDENED + 1, d=16))
    gram, ridges = fastvrf.gram(RBF(0.17), tensors["x"]), torch.logspace(-2, 1, 9)
    tensors = weighted({"gram": gram, "y": tensors["y"], "ridges": ridges})
    assert max(error_ratios("krr_path", cpu, lambda seed: tensors, [0], wrt=[]).values()) <= 1
