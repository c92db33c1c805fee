"""What the operator suite does not reach of the fused ``gram_matmul``: its tiles and its parts."""

import pytest
import torch

import fastvrf
from fastvrf.backends import BACKENDS
from fastvrf.covariances import RBF
from tests.ops.problems import (
    Sizes,
    assert_accurate,
    assert_same,
    call,
    evaluate,
    every_dtype,
    problem,
)

SPECTRUM = "matmul_gaussian_spectrum"
self_and_cross = pytest.mark.parametrize("cross", [False, True], ids=["self", "cross"])
CPU_SHAPES = {
    "narrow; an odd number of blocks, the last of one point": Sizes((2,), 225, 241, 3, C=1),
    "narrow, with outputs that fill no panel; an even number": Sizes((), 339, 490, 16, C=19),
    "wide and packed, with few outputs": Sizes((), 243, 250, 17, C=3),
    "wide and packed, with several panels of outputs": Sizes((2,), 131, 245, 70, C=70),
    "dot products for few points of x": Sizes((), 3, 250, 67, C=2),
    "dot products for few of x2; groups of tasks": Sizes((19,), 13, 5, 67, C=17),
}


@pytest.mark.parametrize("name", [SPECTRUM, "matmul_matern52"])
@pytest.mark.parametrize("sizes", CPU_SHAPES.values(), ids=CPU_SHAPES)
@self_and_cross
@every_dtype
def test_the_edges_of_the_cpus_tiles(cpu, name, sizes, cross, dtype):
    def make(seed):  # without a spectrum, one lengthscale serves all dimensions
        return problem(name, sizes, dtype, gaussian=False, cross=cross, seed=seed)

    assert_accurate(name, cpu, make, wrt=[])


@pytest.mark.parametrize("outputs", [1, 16])
def test_a_self_gram_whose_blocks_take_several_tiles(cpu, outputs):
    x, values, _ = problem("matmul_rbf", Sizes((), 4100, d=2, C=outputs), torch.float64).values()
    some = slice(None, None, 37)
    expected = fastvrf.reference.gram_matmul(RBF(0.5), x[some], values, x)
    assert_same(fastvrf.gram_matmul(RBF(0.5), x, values)[some], expected)


@pytest.mark.parametrize("lengthscale", [1e-25, 1e25])
def test_one_lengthscale_whose_square_does_not_fit(cpu, lengthscale):
    x, values, _ = problem("matmul_rbf", Sizes(())).values()
    expected = fastvrf.gram_matmul(RBF(1.0), x, values)
    torch.testing.assert_close(
        fastvrf.gram_matmul(RBF(lengthscale), lengthscale * x, values), expected
    )


@pytest.mark.parametrize("sizes", [Sizes((), 500, 300, 5, C=2), Sizes((3,), 300, 260, 40, C=20)])
@self_and_cross
def test_any_number_of_threads_gives_the_same_bits(cpu, sizes, cross, threads):
    tensors, results = problem(SPECTRUM, sizes, cross=cross), []
    for count in (1, 2, 5):
        threads(count)
        results += call(SPECTRUM, tensors)
    assert torch.equal(results[0], results[1])
    assert torch.equal(results[0], results[2])


@pytest.mark.parametrize("name", [SPECTRUM, "matmul_matern32", "matmul_spectral_mixture"])
@pytest.mark.parametrize("backend", ["cpu", "torch"])
@pytest.mark.parametrize("shared", ["", "x", "values", "covariance"])
@self_and_cross
def test_work_cut_along_every_dimension(cpu, name, backend, shared, cross, monkeypatch):
    monkeypatch.setattr(BACKENDS[backend], "workspace", 40_000)
    sizes = Sizes((2,), 130, 70, 2 if "mixture" in name else 17)
    tensors = problem(name, sizes, torch.float64, cross=cross)
    tensors |= {key: t[0] for key, t in tensors.items() if key.split(".")[0] == shared}
    expected = evaluate(name, tensors, fastvrf.reference)
    assert_same(evaluate(name, tensors, backend=backend), expected)
    alone = evaluate(name, tensors, wrt=["values"], backend=backend)
    assert_same(alone["gradient of values"], expected["gradient of values"])


@pytest.mark.parametrize(
    "sizes", [Sizes((), 66, 35, 5, C=32), Sizes((), 66, 35, 37, C=3), Sizes((), 9, 7, 5, C=33)]
)
@self_and_cross
@pytest.mark.parametrize("native", ["cuda"], indirect=True)
def test_the_edges_of_the_gpus_tiles(native, sizes, cross):
    assert_accurate(
        SPECTRUM, native, lambda seed: problem(SPECTRUM, sizes, cross=cross, seed=seed), wrt=[]
    )


@pytest.mark.parametrize("native", ["cuda"], indirect=True)
def test_a_sum_that_the_gpu_splits(native):
    sizes = Sizes((), 5, 300, 2, C=1)
    assert_accurate(
        SPECTRUM, native, lambda seed: problem(SPECTRUM, sizes, cross=True, seed=seed), wrt=[]
    )


@pytest.mark.parametrize("fault", [torch.nan, 1e6])
@pytest.mark.parametrize("d", [3, 20])
def test_bad_queries_change_no_bit_of_the_others(native, fault, d):
    tensors = problem("matmul_matern52", Sizes((), 12, 9, d), cross=True)
    tensors = {key: tensor.to(native.device) for key, tensor in tensors.items()}
    [before] = call("matmul_matern52", tensors, backend=native.name)
    tensors["x"][2:] = fault
    [after] = call("matmul_matern52", tensors, backend=native.name)
    assert torch.equal(after[:2], before[:2])


@pytest.mark.parametrize(
    ("tasks", "left"),
    [
        ({"values": (2, 3)}, 1),
        ({"x": (2, 3)}, 1),
        ({"x": (2, 1), "values": (3,)}, 1),
        ({"values": (2, 3), "covariance.lengthscale": (3,)}, 3),
        ({"x": (2, 3), "x2": (2, 1)}, 2),
    ],
    ids=str,
)
def test_tasks_that_share_a_gram_or_a_support_run_as_one(cpu, tasks, left, around_passes):
    tensors = {}
    for key in problem("matmul_rbf", cross=True):
        sizes = Sizes(tasks.get(key, ()))
        tensors[key] = problem("matmul_rbf", sizes, torch.float64, cross=True)[key]
    counts = set()
    around_passes(lambda job, run: counts.add(job.layout.sizes["T"]) or run())
    found = evaluate("matmul_rbf", tensors)
    assert counts == {left}
    assert found["output 0"].is_contiguous()
    assert_same(found, evaluate("matmul_rbf", tensors, fastvrf.reference))


def test_mapped_values_share_their_gram_too(cpu, around_passes):
    x, values, _ = problem("matmul_rbf", dtype=torch.float64).values()
    counts = []
    around_passes(lambda job, run: counts.append(job.layout.sizes["T"]) or run())
    found = torch.vmap(lambda each: fastvrf.gram_matmul(RBF(1.0), x[0], each))(values)
    assert counts == [1]
    assert_same(found, fastvrf.reference.gram_matmul(RBF(1.0), x[0], values))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (torch.ones(4, 2), r"^values has 4 points but x has 5 points; .* \[\.\.\., 5, C\]"),
        (torch.ones(5), r"^values has shape \[5\]; it must be \[\.\.\., n, C\]"),
    ],
)
def test_with_no_x2_the_values_are_checked_against_x(values, message):
    with pytest.raises(ValueError, match=message):
        fastvrf.gram_matmul(RBF(1.0), torch.ones(5, 3), values)
