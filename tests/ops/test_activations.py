"""Sine-cosine pairs, ReLU features and a bias that is left out, in every operator."""

import math

import pytest
import torch

import fastvrf
from fastvrf.backends import BACKENDS
from fastvrf.covariances import RBF
from tests.ops.problems import (
    NAMES,
    Sizes,
    assert_accurate,
    assert_same,
    call,
    evaluate,
    moved,
    problem,
    ragged,
    sliced,
    structured,
    transposed,
)

every_rff = pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("rff_")])
every_activation = pytest.mark.parametrize("activation", ["sincos", "relu"])
SHAPES = {
    "one basis": Sizes((), 2, 1, 2, 1, 1),
    "an odd count, so that no sine is aligned; stacked on a GPU": Sizes((3,), 45, 44, 17, 71, 2),
    "many outputs, so that z is stored on a GPU": Sizes((1,), 5, 130, 20, 70, 35),
    "fewer bases than points, but more features with sincos": Sizes((2,), 20, 3, 5, 12, 2),
    "the primal route": Sizes((2, 1), 19, 3, 5, 9, 2),
}


def agrees(target, name, tensors, activation):
    ours = evaluate(name, moved(tensors, target.device), backend=target.name, activation=activation)
    assert_same(ours, evaluate(name, tensors, fastvrf.reference, activation=activation))


def test_what_the_features_are(target):
    x, omega, bias = (torch.randn(shape).double() for shape in [(4, 3), (5, 3), (5,)])
    phases, given = x @ omega.T + bias, [t.to(target.device) for t in (x, omega, bias)]
    pairs = fastvrf.rff_features(*given, activation="sincos", backend=target.name)
    assert_same(pairs, torch.cat([phases.cos(), phases.sin()], 1) * math.sqrt(2 / 10))
    relu = fastvrf.rff_features(*given, activation="relu", scale=-3, backend=target.name)
    assert_same(relu, -3 * phases.clamp(min=0))


def test_pairs_estimate_the_rbf_kernel_and_relu_the_arc_cosine_kernel():
    torch.manual_seed(0)
    x, omega = torch.nn.functional.normalize(torch.randn(6, 4).double()), torch.randn(1 << 17, 4)
    pairs = fastvrf.rff_gram(x, omega.double(), activation="sincos")
    assert (pairs - fastvrf.gram(RBF(1.0), x)).abs().max() < 0.01
    assert_same(pairs.diagonal(), torch.ones(6).double())
    angles = (x @ x.T).clamp(-1, 1).acos()
    kernel = (angles.sin() + (math.pi - angles) * angles.cos()) / math.pi
    assert (fastvrf.rff_gram(x, omega.double(), activation="relu") - kernel).abs().max() < 0.03


@every_rff
@every_activation
@pytest.mark.parametrize("sizes", SHAPES.values(), ids=SHAPES)
def test_values_and_gradients_meet_the_rule(native, name, sizes, activation):
    def make(seed):
        return problem(name, sizes, seed=seed, cross=sizes.C > 2, activation=activation)

    # A product of pairs cancels the bias, whose gradient is then 0 but for rounding.
    cancels = activation == "sincos" and name in ("rff_gram", "rff_krr")
    wrt = [key for key in make(0) if key != "bias" or not cancels]
    if not native.simulated or name == "rff_features":  # simulation is slow, and masks repeat it
        assert_accurate(name, native, make, wrt=wrt, activation=activation)
    wrt = [key for key in wrt if key not in ("omega", "bias")]  # which a GPU fuses
    assert_accurate(name, native, make, wrt=wrt, activation=activation)


@every_rff
@every_activation
@pytest.mark.parametrize("hadamard", [False, True])
@pytest.mark.parametrize("workspace", [None, 64], ids=["whole", "cut"])
def test_with_masks_and_in_parts(native, name, activation, hadamard, workspace, monkeypatch):
    if workspace:
        monkeypatch.setattr(BACKENDS[native.name], "workspace", workspace)
    sizes = Sizes((2,), 2, 1, 5, 135)
    tensors = problem(
        name, sizes, torch.float64, gaussian=hadamard, cross=True, activation=activation
    )
    tensors = structured(tensors) if hadamard else tensors
    agrees(native, name, ragged(tensors) if "y" in tensors else tensors, activation)


@every_activation
@pytest.mark.parametrize("layout", [transposed, sliced])
def test_any_strides_and_shared_weights(native, activation, layout):
    tensors = problem("rff_predict", Sizes(D=13), torch.float64, activation=activation)
    tensors["weights"] = tensors["weights"][0]
    agrees(native, "rff_predict", {key: layout(t) for key, t in tensors.items()}, activation)


@every_activation
@pytest.mark.parametrize("count", [2, 3])
def test_threads_share_out_bases(cpu, threads, activation, count):
    threads(count)
    tensors = problem("rff_krr", Sizes((1,), 30, 140, 9, 2900), torch.float64)
    agrees(cpu, "rff_krr", tensors, activation)


@every_activation
@pytest.mark.parametrize("outputs", [1, 300], ids=["by weights", "by grams"])
def test_work_that_tasks_share(cpu, activation, outputs, monkeypatch):
    monkeypatch.setattr("fastvrf.engine.rewrites.CALL", 0)
    monkeypatch.setattr("fastvrf.backends.cpu.single_call.SMALL_GRADIENT", 0)
    tensors = problem("rff_krr", Sizes((6,), 3, 2, 40, 130, outputs), torch.float64)
    tensors |= {key: tensors[key][0] for key in ("query", "mean", "std")}
    agrees(cpu, "rff_krr", tensors, activation)


@pytest.mark.parametrize("size", [1e-12, 1e12])
@pytest.mark.parametrize("name", ["rff_gram", "rff_predict"])
@pytest.mark.parametrize(
    "sizes", [Sizes(n=70, m=70, d=20, D=40), Sizes((1,), 130, 130, 20, 40, 35)]
)
def test_relu_features_of_any_size(native, name, size, sizes):
    """Neither whole turns nor float16's range may touch them."""

    def make(seed):
        tensors = problem(name, sizes, seed=seed)
        return tensors | {key: size * tensors[key] for key in ("bias", "mean", "std")}

    assert_accurate(name, native, make, wrt=make(0).keys() - {"omega", "bias"}, activation="relu")


def test_relu_keeps_nan_and_has_no_gradient_at_zero(target):
    x = torch.tensor([[math.nan], [0], [2], [-2]], device=target.device, requires_grad=True)
    z = fastvrf.rff_features(x, x.new_ones(1, 1), activation="relu", scale=3, backend=target.name)
    assert z[:, 0].nan_to_num(7).tolist() == [7, 0, 6, 0]
    assert torch.autograd.grad(z.sum(), x)[0][1:, 0].tolist() == [0, 3, 0]


@every_rff
@every_activation
@pytest.mark.parametrize("draws", [dict, structured])
def test_no_bias_is_a_bias_of_zero(name, activation, draws):
    tensors = draws(problem(name, dtype=torch.float64, activation=activation))
    expected = call(name, tensors | {"bias": 0 * tensors["bias"]}, activation=activation)
    for module in fastvrf, fastvrf.reference:
        assert_same(call(name, tensors | {"bias": None}, module, activation=activation), expected)


@every_activation
def test_second_derivatives_and_torch_func(cpu, activation):
    torch.manual_seed(0)
    omega = torch.randn(7, 3).double()
    x = torch.randn(2, 4, 3, dtype=torch.float64, requires_grad=True)

    def gram(x):
        return fastvrf.rff_gram(x, omega, activation=activation)

    assert torch.autograd.gradgradcheck(gram, x, fast_mode=True)
    assert_same(torch.func.vmap(gram)(x), gram(x))


@every_activation
@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled(cpu, activation, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(call, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for sizes in Sizes(D=3), Sizes(n=30, D=7):
        tensors = problem("rff_fit", sizes, torch.float64) | {"bias": None}
        x = tensors["x"].requires_grad_()
        results = [f("rff_fit", tensors, activation=activation)[0] for f in (compiled, call)]
        assert_same(*[(result, torch.autograd.grad(result.sum(), x)) for result in results])


@every_activation
def test_exported_and_saved(cpu, activation, tmp_path):
    layer, x = fastvrf.nn.RandomFeatures(5, 70, activation=activation), torch.randn(4, 5)
    torch.export.save(torch.export.export(layer, (x,)), tmp_path / "layer.pt2")
    torch.testing.assert_close(torch.export.load(tmp_path / "layer.pt2").module()(x), layer(x))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"activation": "tanh"}, ValueError, "activation is 'tanh'; it must be 'cos', 'sincos' or"),
        ({"activation": torch.relu}, ValueError, "activation is <built-in"),
        ({"bias": None}, TypeError, "bias is None, but .* use activation='sincos'"),
        (
            {"activation": "sincos"},
            ValueError,
            r"weights has 12 features but omega with activation 'sincos' has 24 .* \[..., 24, C\]",
        ),
        (
            {"activation": "relu", "bias": None, "omega": torch.ones(3)},
            ValueError,
            "omega has shape",
        ),
        ({"activation": "relu", "bias": None, "omega": [1.0]}, TypeError, "omega is of type list"),
    ],
)
def test_wrong_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        fastvrf.rff_predict(**problem("rff_predict", gaussian=False) | change)
