"""A task with few real rows, padded past the number of features, gives what it gives alone."""

import math

import pytest
import torch

import fastvrf
from fastvrf.backends import BACKENDS
from tests.ops.problems import Sizes, assert_accurate, assert_same, call, evaluate, moved, problem

both_fits = pytest.mark.parametrize("name", ["rff_fit", "rff_krr"])


def padded(name, counts, n, ridge, dtype=torch.float32, features=32, seed=0):
    """Each task has its count of real rows, scattered among padding of NaN."""
    sizes = Sizes((len(counts),), n=n, d=6, D=features)
    tensors = problem(name, sizes, dtype, seed=seed)
    ranks = torch.rand(len(counts), n, generator=torch.Generator().manual_seed(seed)).argsort(1)
    mask = ranks < torch.tensor(counts)[:, None]
    tensors["x"] = 4 * tensors["x"]
    tensors |= {key: tensors[key].where(mask[..., None], math.nan) for key in ("x", "y")}
    return tensors | {"mask": mask, "ridge": torch.tensor(ridge, dtype=dtype)}


@both_fits
@pytest.mark.parametrize("n", [40, 600], ids=["some rows", "many rows"])
@pytest.mark.parametrize("ridge", [1e-7, 0.0])
def test_values_and_gradients_are_those_alone(target, name, n, ridge):
    if target.simulated and (n > 40 or ridge):
        pytest.skip("slow to simulate, and the routes are in no kernel")
    tensors = padded(name, [7], n, [ridge])
    ours = evaluate(name, moved(tensors, target.device), backend=target.name)
    real = tensors.pop("mask")[0]
    tensors |= {key: tensors[key][:, real] for key in ("x", "y")}
    for key, alone in evaluate(name, moved(tensors, "cpu", torch.float64)).items():
        value = ours[key].cpu()
        if key in ("gradient of x", "gradient of y"):
            assert value[:, ~real].eq(0).all()
            value = value[:, real]
        assert (value - alone).norm() <= 1e-5 * alone.norm(), key


@both_fits
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
def test_short_and_long_tasks_in_one_batch(native, name, dtype):
    ridges = [1e-7, 0.5, 0.0, 0.5, 0.5]
    assert_accurate(
        name, native, lambda s: padded(name, [5, 32, 0, 33, 40], 40, ridges, dtype, seed=s)
    )


@pytest.mark.parametrize("shared", ["ridge", "mask", "x", "y"])
def test_tasks_that_share_a_tensor_in_small_parts(cpu, shared, monkeypatch):
    tensors = padded("rff_krr", [9, 200, 130], 200, [0.5] * 3, torch.float64, features=130)
    tensors |= {key: tensors[key].nan_to_num() for key in ("x", "y")}
    tensors[shared] = tensors[shared][0]
    expected = evaluate("rff_krr", tensors, fastvrf.reference)
    assert_same(evaluate("rff_krr", tensors), expected)
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", 1 << 14)
    assert_same(evaluate("rff_krr", tensors), expected)


def test_rows_of_weight_0_are_padding_too(cpu):
    tensors = padded("rff_krr", [7, 40], 40, [1e-7, 0.5])
    expected, weights = call("rff_krr", tensors), tensors.pop("mask").float()
    torch.testing.assert_close(call("rff_krr", tensors, sample_weight=weights), expected)


@pytest.mark.parametrize("way", ["compile", "vmap"])
def test_where_the_mask_cannot_be_read(cpu, way):
    tensors = padded("rff_krr", [7, 40], 40, [0.0, 0.5], torch.float64)
    if way == "compile":
        run = torch.compile(lambda t: call("rff_krr", t), fullgraph=True, backend="aot_eager")
    else:
        dims = {key: None if key in ("omega", "bias") else 0 for key in tensors}
        run = torch.func.vmap(lambda t: call("rff_krr", t), (dims,))
    assert_same(run(tensors), call("rff_krr", tensors))


def test_a_short_task_that_fails_is_reported_and_spoils_no_other(cpu):
    tensors = padded("rff_krr", [40, 7], 40, [0.5, 0.5])
    (expected,) = call("rff_krr", tensors)
    tensors["x"][1] = math.nan
    with pytest.raises(torch.linalg.LinAlgError, match="task 1"):
        call("rff_krr", tensors)
    (ours,) = call("rff_krr", tensors, check=False)
    assert torch.equal(ours[0], expected[0])
    assert ours[1].isnan().all()
