"""``HadamardDraws``: what they stand for, and every operator on them against the dense matrix."""

import math

import pytest
import torch
from scipy import linalg, stats

import fastvrf
from fastvrf import HadamardDraws
from fastvrf.backends import BACKENDS
from fastvrf.covariances import RBF
from tests.ops.problems import (
    NAMES,
    Sizes,
    assert_accurate,
    assert_same,
    call,
    evaluate,
    every_dtype,
    moved,
    problem,
    ragged,
    sliced,
    structured,
    transposed,
)

every_rff = pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("rff_")])
SHAPES = {
    "one number, and part of a block": Sizes((), 1, 1, 1, 1, 1),
    "points that fill their block; the last block is cut": Sizes((2,), 9, 3, 64, 150, 2),
    "points just past a block": Sizes((2, 1), 5, 4, 65, 128, 3),
    "blocks wider than a tile of dense draws": Sizes((1,), 3, 2, 300, 1030, 2),
    "the primal route": Sizes((2,), 70, 3, 5, 66, 2),
}


def sample(count, width, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    return HadamardDraws.sample(count, width, generator=generator, dtype=dtype)


@pytest.mark.parametrize(("count", "width", "size"), [(1, 1, 64), (130, 64, 64), (300, 65, 128)])
def test_the_dense_matrix_is_the_product_that_defines_it(count, width, size):
    draws = sample(count, width)
    h = torch.from_numpy(linalg.hadamard(size)).double() / math.sqrt(size)
    blocks = [(h * c) @ (h * b) @ (h * a) for a, b, c in draws.signs.view(3, -1, size).unbind(1)]
    assert_same(draws.dense(), draws.lengths[:, None] * torch.cat(blocks)[:count, :width])
    assert draws.signs[:2].abs().eq(1).all()
    assert_same(torch.cat(blocks).norm(dim=1), torch.ones(len(blocks) * size).double())
    assert draws.signs.numel() + draws.lengths.numel() <= 4 * count + 3 * size


def test_lengths_follow_chi_and_phases_are_nearly_normal():
    assert stats.kstest(sample(200_000, 64).lengths, stats.chi(64).cdf).statistic < 0.004
    point = torch.linspace(-1, 2, 20, dtype=torch.float64).exp()
    phases = sample(200_000, 20).dense() @ point / point.norm()
    assert stats.kstest(phases, stats.norm.cdf).statistic < 0.005


@pytest.mark.parametrize("width", [1, 5, 64, 100])
def test_the_gram_estimates_the_rbf_covariance(width):
    torch.manual_seed(0)
    x, count = torch.randn(12, width).double() / math.sqrt(width), 1 << 17
    gram = fastvrf.rff_gram(x, sample(count, width), math.tau * torch.rand(count).double())
    assert (gram - fastvrf.gram(RBF(1.0), x)).abs().max() < 0.015


@pytest.mark.parametrize("width", [1, 2, 8, 64, 256])
def test_distant_points_have_no_covariance_along_an_axis_or_a_diagonal(width):
    draws, distances = sample(1 << 14, width, dtype=torch.float32), torch.arange(0, 260, 0.5)
    for moved_axes in {1, min(2, width), width}:
        direction = (torch.arange(width) < moved_axes) / math.sqrt(moved_axes)
        x = distances[:, None] * direction
        gram = fastvrf.rff_gram(x[:1], draws, None, x, activation="sincos")[0]
        assert (gram - (-0.5 * distances**2).exp()).abs().max() < 0.028  # 5 standard errors


def test_a_generator_gives_the_same_draws_and_leaves_the_global_one():
    state = torch.get_rng_state()
    assert torch.equal(sample(70, 3).dense(), sample(70, 3).dense())
    assert not torch.equal(sample(70, 3).signs, sample(70, 3, seed=1).signs)
    assert torch.equal(state, torch.get_rng_state())


def test_saved_draws_load(tmp_path):
    torch.save(sample(70, 3), tmp_path / "draws.pt")
    assert torch.equal(torch.load(tmp_path / "draws.pt").dense(), sample(70, 3).dense())


def test_dtype_and_device():
    assert HadamardDraws.sample(70, 3).dense().dtype == torch.float32
    assert HadamardDraws.sample(70, 3, device="meta").dense().is_meta
    half = sample(70, 1100, dtype=torch.float16)
    torch.testing.assert_close(half.dense(), half.to(torch.float64).dense().half())
    x, bias = torch.randn(2, 1100).half() / 33, torch.rand(70).half()
    expected = fastvrf.rff_features(x.float(), half.to(torch.float32), bias.float())
    assert torch.equal(fastvrf.rff_features(x, half, bias), expected)


@every_rff
@pytest.mark.parametrize("sizes", SHAPES.values(), ids=SHAPES)
def test_values_and_gradients_meet_the_rule(native, name, sizes):
    def make(seed):
        return structured(problem(name, sizes, seed=seed, cross=sizes.d > 64), seed)

    assert_accurate(name, native, make)


@pytest.mark.parametrize("width", [128, 256, 1000, 2048, 4096, 8000])
@every_dtype
def test_every_size_of_block(native, width, dtype):
    sizes = Sizes((), 2, 2, width, 70, 1)
    assert_accurate(
        "rff_features",
        native,
        lambda s: structured(problem("rff_features", sizes, dtype, seed=s), s),
    )


@every_rff
def test_they_give_what_their_dense_matrix_gives(target, name):
    tensors = structured(problem(name, Sizes(d=7, D=70), torch.float64, gaussian=False))
    tensors = ragged(tensors) if "y" in tensors else tensors
    dense = dict(tensors)
    dense["omega"] = HadamardDraws(dense.pop("signs"), dense.pop("lengths"), 7).dense()
    expected = evaluate(name, dense, fastvrf.reference, wrt=dense.keys() - {"omega"})
    assert_same(evaluate(name, moved(tensors, target.device), backend=target.name), expected)


@every_rff
def test_a_small_workspace_is_cut_into_whole_blocks(native, name, monkeypatch):
    monkeypatch.setattr(BACKENDS[native.name], "workspace", 64)
    tensors = structured(problem(name, Sizes((2,), 2, 2, 130, 520), torch.float64, cross=True))
    ours = evaluate(name, moved(tensors, native.device), backend=native.name)
    assert_same(ours, evaluate(name, tensors, fastvrf.reference))


@pytest.mark.parametrize("layout", [transposed, sliced])
def test_any_strides(native, layout):
    def make(seed):
        tensors = problem("rff_krr", Sizes(d=64, D=130), gaussian=layout is sliced, seed=seed)
        return {key: layout(tensor) for key, tensor in structured(tensors, seed).items()}

    assert_accurate("rff_krr", native, make)


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize("name", ["rff_gram", "rff_krr"])
def test_threads_share_out_whole_blocks(cpu, threads, name, count):
    tensors = structured(problem(name, Sizes((1,), 30, 140, 100, 2900), torch.float64))
    expected = evaluate(name, tensors, fastvrf.reference)
    threads(count)
    assert_same(evaluate(name, tensors), expected)
    assert_same(evaluate(name, tensors, wrt=["x"])["gradient of x"], expected["gradient of x"])


def test_a_support_that_tasks_share(cpu, monkeypatch):
    monkeypatch.setattr("fastvrf.engine.rewrites.CALL", 0)
    tensors = structured(problem("rff_krr", Sizes((6,), n=30, D=130), torch.float64))
    tensors |= {key: tensors[key][0] for key in ("x", "mean", "std", "ridge")}
    assert_same(evaluate("rff_krr", tensors), evaluate("rff_krr", tensors, fastvrf.reference))


def test_a_point_that_is_not_finite_spoils_no_other(native):
    tensors = moved(structured(problem("rff_features", Sizes(n=3, D=70))), native.device)
    clean = evaluate("rff_features", tensors, wrt=["x"], backend=native.name)
    tensors["x"][0, 1, 0] = math.inf
    for key, result in evaluate("rff_features", tensors, wrt=["x"], backend=native.name).items():
        assert result[0, 1].isnan().all()
        assert torch.equal(result[:, ::2], clean[key][:, ::2])


def test_second_derivatives_and_torch_func(cpu):
    draws, bias = sample(70, 3), torch.rand(70).double()
    x = torch.randn(2, 4, 3, dtype=torch.float64, requires_grad=True)

    def gram(x):
        return fastvrf.rff_gram(x, draws, bias)

    assert torch.autograd.gradgradcheck(gram, x, fast_mode=True)
    assert_same(torch.func.vmap(gram)(x), gram(x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled(cpu, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(call, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for sizes in Sizes(D=70), Sizes(n=7, d=70, D=200):
        tensors = structured(problem("rff_krr", sizes, torch.float64))
        x = tensors["x"].requires_grad_()
        results = [f("rff_krr", tensors)[0] for f in (compiled, call)]
        assert_same(*[(result, torch.autograd.grad(result.sum(), x)) for result in results])


def test_exported(cpu):
    layer, x = fastvrf.nn.RandomFeatures(5, 70, kind="hadamard"), torch.randn(4, 5)
    torch.testing.assert_close(torch.export.export(layer, (x,)).module()(x), layer(x))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            lambda d: d._replace(width=4),
            ValueError,
            "have width 4 but the points have width 3",
        ),
        (lambda d: sample(71, 3), ValueError, "bias has 70 bases but omega.lengths has 71"),
        (lambda d: d.to(torch.float32), TypeError, "omega.signs is torch.float32 but x is"),
        (lambda d: d.to("meta"), ValueError, "omega.signs is on meta"),
        (lambda d: d._replace(signs=d.signs[:, :64]), ValueError, r"it must be \[3, 128\]"),
        (lambda d: d._replace(lengths=d.lengths[None]), ValueError, r"it must be \[70\]"),
        (lambda d: d._replace(lengths=d.lengths.requires_grad_()), ValueError, "not learned"),
    ],
)
def test_wrong_draws_are_named(change, error, message):
    with pytest.raises(error, match=message):
        fastvrf.rff_gram(torch.ones(5, 3).double(), change(sample(70, 3)), torch.ones(70).double())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"count": 0, "width": 3}, "count is 0"),
        ({"count": 5, "width": 2.0}, "width is of type float"),
        ({"count": True, "width": 3}, "count is of type bool"),
        ({"count": 5, "width": 3, "dtype": torch.int64}, "dtype is torch.int64"),
    ],
)
def test_wrong_arguments_of_sample_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        HadamardDraws.sample(**arguments)
