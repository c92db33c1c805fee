"""Strides, broadcasting, empty and huge sizes, and narrow dtypes."""

import pytest
import torch

import fastvrf
from fastvrf._accuracy import error_ratio
from tests.ops.problems import (
    Sizes,
    assert_accurate,
    assert_same,
    call,
    cotangent,
    evaluate,
    every_operator,
    moved,
    problem,
    relocated,
    sliced,
    transposed,
)


def test_a_layout_survives_the_move_to_another_device():
    tensor = sliced(torch.ones(2, 3))[:1].expand(4, 3)
    there = relocated(tensor, "meta")
    assert (there.stride(), there.storage_offset()) == (tensor.stride(), tensor.storage_offset())


def negated_view(tensor):
    return torch.complex(torch.zeros_like(tensor), -tensor).conj().imag


@every_operator
@pytest.mark.parametrize("layout", [transposed, sliced, negated_view])
def test_any_layout_of_inputs_and_gradients(native, name, layout):
    tensors = problem(name, Sizes(n=9, d=10, D=19), torch.float64, cross=True)
    actual = evaluate(
        name,
        {key: layout(tensor) for key, tensor in moved(tensors, native.device).items()},
        cotangent=lambda output: layout(cotangent(output)),
        backend=native.name,
    )
    assert_same(actual, evaluate(name, tensors, fastvrf.reference))


@every_operator
def test_expanded_inputs_and_gradients(native, name):
    def expanded(tensor):
        return tensor[(slice(1),) * tensor.dim()].expand(tensor.shape)

    tensors = moved(problem(name, dtype=torch.float64), native.device)
    tensors |= {key: expanded(tensors[key]) for key in ("y", "std", "query") if key in tensors}
    options = {"cotangent": lambda output: expanded(cotangent(output))}
    actual = evaluate(name, tensors, backend=native.name, **options)
    assert_same(actual, evaluate(name, tensors, fastvrf.reference, **options))


@every_operator
@pytest.mark.parametrize("shift", range(3))
def test_broadcast_arguments_get_summed_gradients(native, name, shift):
    tensors = problem(name, Sizes((2, 3)), torch.float64, gaussian=False, cross=True)
    picks = [(slice(None), slice(1)), (0,), (0, 0)]  # task shapes [2, 1], [3] and []
    for index, key in enumerate(tensors):
        if key not in ("query", "y"):
            tensors[key] = tensors[key][picks[(index + shift) % 3]]
    assert_accurate(name, native, lambda seed: tensors)


@every_operator
@pytest.mark.parametrize(
    "empty", [{"tasks": (0,)}, {"n": 0}, {"m": 0}, {"C": 0}, {"d": 0}], ids=str
)
def test_empty_dimensions(target, name, empty):
    tensors = moved(problem(name, Sizes(**empty), torch.float64, cross=True), target.device)
    results = evaluate(name, tensors, backend=target.name)
    assert all(results[f"gradient of {key}"].shape == tensors[key].shape for key in tensors)
    assert_same(results, evaluate(name, tensors, fastvrf.reference))
    if name == "rff_krr" and "n" in empty:
        assert torch.equal(results["output 0"].cpu(), torch.zeros(2, 4, 2, dtype=torch.float64))


@every_operator
def test_70000_tasks(native, name):
    if native.simulated:
        pytest.skip("too large to simulate")
    assert_accurate(name, native, lambda seed: problem(name, Sizes((70_000,), 2, 2, 2, 3, 1)))


@every_operator
@pytest.mark.parametrize("axis", [0, -1, -2])
def test_offsets_past_32_bits(cpu, name, axis, tmp_path):
    """The storage is a sparse file, so only the pages that are touched exist."""
    tensors = problem(name, Sizes((3,), 3, 3, 3, 3, 3), gaussian=False)
    storage = torch.from_file(str(tmp_path / "far"), shared=True, size=2**31 + 2**12)
    far = dict(tensors)
    for index, (key, tensor) in enumerate(tensors.items()):
        if tensor.dim() >= -axis:
            strides = list(tensor.stride())
            strides[axis] = 2**30 + 32
            far[key] = storage.as_strided(tensor.shape, strides, 128 * index).copy_(tensor)
    (tmp_path / "far").unlink()
    expected = evaluate(name, tensors, backend="cpu")
    torch.testing.assert_close(evaluate(name, far, backend="cpu"), expected)


@pytest.mark.parametrize("name", ["rff_features", "rff_gram"])
def test_an_output_too_large_to_allocate(cpu, name):
    x, omega = torch.zeros(1, 1).expand(2**24, 1), torch.zeros(1, 1).expand(2**24, 1)
    with pytest.raises(RuntimeError, match="allocate"):
        getattr(fastvrf, name)(x, omega, omega[:, 0], backend="cpu")


@every_operator
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_inputs_give_float32(target, name, dtype):
    half = moved(problem(name, dtype=dtype), target.device)
    twice = ("x", "y") if name == "gp_fit" else ()  # autograd adds their two gradients in half
    options = {"backend": target.name, "wrt": [key for key in half if key not in twice]}
    actual = evaluate(name, half, **options)
    expected = evaluate(name, moved(half, target.device, torch.float32), **options)
    expected |= {key: value.to(dtype) for key, value in expected.items() if "gradient" in key}
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@every_operator
@pytest.mark.parametrize("rounding", ["autocast", "medium"])
def test_autocast_and_global_flags_change_no_accuracy(target, name, rounding):
    def make(seed):
        return problem(name, Sizes(n=17, m=18, d=64, D=32), seed=seed)

    draws = range(2 if target.simulated else 16)
    plain, truth = (
        [evaluate(name, moved(make(seed), "cpu", dtype), fastvrf.reference) for seed in draws]
        for dtype in (torch.float32, torch.float64)
    )
    torch.set_float32_matmul_precision("medium" if rounding == "medium" else "highest")
    try:
        with torch.autocast(target.device, torch.bfloat16, enabled=rounding == "autocast"):
            ours = [
                evaluate(name, moved(make(s), target.device), backend=target.name) for s in draws
            ]
    finally:
        torch.set_float32_matmul_precision("highest")
    for key in truth[0]:
        pooled = (torch.stack([draw[key] for draw in side]) for side in (ours, plain, truth))
        assert error_ratio(*pooled) <= 1, key


@every_operator
def test_results_are_contiguous_and_inputs_are_untouched(native, name):
    tensors = moved(problem(name, Sizes((2, 1))), native.device)
    before = {key: tensor.clone() for key, tensor in tensors.items()}
    evaluate(name, tensors, backend=native.name)
    assert all(output.is_contiguous() for output in call(name, tensors, backend=native.name))
    torch.testing.assert_close(tensors, before, rtol=0, atol=0)
