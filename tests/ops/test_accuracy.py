"""Values and gradients against the float64 reference: operator × backend × dtype × shape."""

import functools
import math

import pytest
import torch

import fastvrf
from fastvrf._accuracy import FAST_ERROR
from fastvrf.backends import BACKENDS
from tests.ops.problems import (
    COVARIANCES,
    GRAMS,
    NAMES,
    Sizes,
    assert_accurate,
    call,
    each_of,
    error_ratios,
    evaluate,
    every_dtype,
    every_operator,
    moved,
    problem,
    ragged,
)

SHAPES = {
    "one of everything": Sizes((), 1, 1, 1, 1, 1),
    "nothing is a multiple of a vector": Sizes((3,), 7, 5, 11, 37, 3),
    "fewer bases than points: the primal route": Sizes((2,), 21, 6, 5, 9, 2),
}
# The simulated GPU is too slow for these; tests/triton_kernels takes it over its own tile edges.
LARGE_SHAPES = {
    "as many bases as points: the last dual shape": Sizes((2,), 33, 17, 8, 33, 2),
    "sine, with systems left over after the vector lanes": Sizes((25,), 10, 10, 40, 512, 1),
    "the largest system solved in lanes": Sizes((9,), 40, 48, 16, 64, 40),
    "one past it, and past a block of rows": Sizes((9,), 41, 49, 17, 65, 41),
    "the published D, which no tile divides": Sizes((3,), 25, 75, 256, 780, 5),
    "one past a run of the sum over d, and a block of the gram": Sizes((1,), 257, 97, 257, 300, 17),
    "conv4 at 84 x 84": Sizes((2,), 13, 9, 1600, 129, 3),
    "the widest input": Sizes((2,), 6, 7, 2916, 70, 2),
    "a long sum over D": Sizes((2,), 6, 7, 4, 131_072, 2),
    "a long sum over rows, on the primal route": Sizes((2,), 3000, 5, 3, 20, 2),
    "a system for torch.linalg": Sizes((), 1024, 3, 8, 1030, 2),
}


def shapes(table):
    return pytest.mark.parametrize("sizes", table.values(), ids=table)


@pytest.mark.parametrize("name", NAMES)
@every_dtype
@shapes(SHAPES)
def test_gaussian_bases(native, name, dtype, sizes):
    assert_accurate(name, native, lambda seed: problem(name, sizes, dtype, seed=seed))


@pytest.mark.parametrize("name", NAMES)
@shapes(SHAPES)
def test_bases_of_each_task_or_two_sets_of_points(native, name, sizes):
    assert_accurate(
        name, native, lambda seed: problem(name, sizes, gaussian=False, cross=True, seed=seed)
    )


@every_operator
@every_dtype
@shapes(LARGE_SHAPES)
def test_large_shapes(native, name, dtype, sizes, threads):
    if native.simulated:
        pytest.skip("too large to simulate")
    threads(2)
    if name.startswith("krr") and sizes.n > 2000:
        sizes = sizes._replace(n=600)
    if name in COVARIANCES:  # the reference's mixture is n × n × Q × d
        sizes = sizes._replace(n=min(sizes.n, 70 if "mixture" in name else 300))
    assert_accurate(name, native, lambda seed: problem(name, sizes, dtype, seed=seed))


@each_of(NAMES, covered=COVARIANCES)  # which have no draws
@every_dtype
@pytest.mark.parametrize("gaussian", [False, True])
def test_fixed_draws(cpu, name, dtype, gaussian, threads):
    """Without gradients for the draws, both passes of a small problem are single native calls."""
    threads(2)
    for sizes in (Sizes(()), Sizes((5,), 25, 140, 40, 300, 5)):
        make = functools.partial(problem, name, sizes, dtype, gaussian=gaussian)
        wrt = [key for key in make() if key not in ("omega", "bias")]
        assert_accurate(name, cpu, lambda seed, make=make: make(seed=seed), wrt=wrt)


@every_operator
def test_each_gradient_alone(cpu, name):
    for sizes, cross in [(Sizes(), False), (Sizes((2, 1)), True), (Sizes(n=14), False)]:
        tensors = problem(name, sizes, torch.float64, cross=cross)
        for key in tensors:
            assert_accurate(name, cpu, lambda seed, t=tensors: t, wrt=[key])


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("rff")])
@pytest.mark.parametrize("sizes", [Sizes((2,), 5, 4, 3, 130), Sizes((2,), 130, 4, 3, 7)], ids=str)
def test_work_cut_into_the_smallest_parts(native, name, sizes, monkeypatch):
    monkeypatch.setattr(BACKENDS[native.name], "workspace", 2)
    monkeypatch.setattr(BACKENDS[native.name], "chunk_bytes", lambda: 1)
    tensors = problem(name, sizes, torch.float64, cross=True)
    assert_accurate(name, native, lambda seed: ragged(tensors) if "y" in tensors else tensors)


@pytest.mark.parametrize("name", COVARIANCES)
def test_exact_grams_cut_into_single_tasks(cpu, name, monkeypatch):
    monkeypatch.setattr(BACKENDS["cpu"], "chunk_bytes", lambda: 1)
    tensors = problem(name, Sizes((3,)), torch.float64, cross=True)
    assert_accurate(name, cpu, lambda seed: tensors)
    shared = {key: tensor[0] for key, tensor in tensors.items() if key.startswith("covariance.")}
    assert_accurate(name, cpu, lambda seed: tensors | shared)


@pytest.mark.parametrize("name", ["gram_gaussian_spectrum", "gram_spectral_mixture"])
@pytest.mark.parametrize("cross", [False, True])
def test_exact_grams_past_a_tile_on_every_side(native, name, cross):
    sizes = Sizes((), 18, 17, 9) if "mixture" in name else Sizes((), 66, 34, 37)
    assert_accurate(name, native, lambda seed: problem(name, sizes, cross=cross, seed=seed))


@pytest.mark.parametrize("cross", [False, True])
def test_direct_differences_past_a_tile_on_every_side(native, cross):
    name, sizes = "gram_gaussian_spectrum", Sizes((), 34, 33, 6)
    assert_accurate(name, native, lambda seed: problem(name, sizes, cross=cross, seed=seed))


@pytest.mark.parametrize("name", ["gram_rbf", "gram_matern32", "gram_matern52"])
@pytest.mark.parametrize("d", [16, 17])
def test_both_sides_of_the_limit_of_direct_differences(native, name, d):
    assert_accurate(name, native, lambda seed: problem(name, Sizes(d=d), cross=True, seed=seed))


@pytest.mark.parametrize("scale", [1 / math.sqrt(12), -2, 0])
def test_scale(native, scale):
    assert_accurate("rff_krr", native, lambda seed: problem("rff_krr", seed=seed), scale=scale)


@pytest.mark.parametrize("size", [1e3, 1e4, 1e5, 1e7, 1e9])
@every_dtype
def test_large_phases(target, size, dtype):
    """The bias is the whole phase, so that every backend takes the cosine of the same number."""

    def make(seed):
        bias = (torch.randn(256, generator=torch.Generator().manual_seed(seed)) * size).to(dtype)
        return {"x": bias.new_zeros(1, 1), "omega": bias.new_ones(256, 1), "bias": bias}

    assert_accurate("rff_features", target, make)


def test_a_sum_over_a_million_queries(cpu):
    sizes = Sizes((), m=1_000_000, d=2, D=16, C=1)
    tensors = problem("rff_predict", sizes)
    options = {"wrt": ["bias", "weights"], "cotangent": torch.ones_like}
    assert max(error_ratios("rff_predict", cpu, lambda seed: tensors, [0], **options).values()) <= 1


@pytest.mark.parametrize("name", ["rff_fit", "rff_krr"])
@pytest.mark.parametrize("n", [8, 20], ids=["dual", "primal"])
def test_duplicate_points_and_a_small_ridge(native, name, n):
    def make(seed):
        tensors = problem(name, Sizes((4,), n=n), seed=seed)
        tensors["x"][:, 1::2] = tensors["x"][:, ::2]
        return tensors | {"ridge": torch.tensor(1e-3)}

    assert_accurate(name, native, make)


@pytest.mark.parametrize("name", ["rff_gram", *GRAMS])
def test_a_self_gram_is_exactly_symmetric(native, name):
    tensors = moved(problem(name, Sizes((), n=70, D=90)), native.device)
    (gram,) = call(name, tensors, backend=native.name)
    assert torch.equal(gram, gram.mT)


@every_operator
def test_the_same_inputs_give_the_same_bits(native, name, threads):
    threads(3)
    sizes = Sizes() if native.simulated else Sizes((2,), 50, 60, 70, 800, 9)
    tensors = moved(problem(name, sizes), native.device)
    first, second = (evaluate(name, tensors, backend=native.name) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@every_operator
def test_fast_precision_meets_its_bound(target, name):
    tensors = problem(name, Sizes(n=9, d=20, D=40))
    fast = evaluate(name, moved(tensors, target.device), backend=target.name, precision="fast")
    truth = evaluate(name, moved(tensors, "cpu", torch.float64), fastvrf.reference)
    bound = FAST_ERROR if target.name == "cuda" and name.startswith("rff") else 1e-3
    for key in truth:
        assert (fast[key].cpu() - truth[key]).norm() <= bound * truth[key].norm(), key
