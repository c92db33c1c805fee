"""Predictions are smooth in a weight at 0, though the solvers mask its row."""

import math

import pytest
import torch

import fastvrf
from fastvrf.backends import BACKENDS
from fastvrf.covariances import RBF
from fastvrf.nn import GPHead, MetaVRFHead, RandomFeatures, RidgeHead
from tests.ops.problems import (
    SOLVERS,
    Sizes,
    assert_accurate,
    assert_same,
    call,
    evaluate,
    moved,
    problem,
    weighted,
)
from tests.ops.test_autograd import TINY, WAYS, scalar_function

SMOOTH = ["krr_solve", "rff_fit", "rff_krr", "gp_predict"]
# With 12 features. The weights of every third row are 0.
ROUTES = {"dual": 6, "padded past D": 15, "primal": 24}
HEADS = {
    "ridge": lambda: RidgeHead(RandomFeatures(4, 16)),
    "process": lambda: GPHead("rbf"),
    "MetaVRF": lambda: MetaVRFHead(4),
    "spectra": lambda: MetaVRFHead(4, spectra=3, logit_scale=None),
    "ridges": lambda: MetaVRFHead(4, spectra=2, weigh_ridges=True, logit_scale=None),
}


def with_zeros(tensors, seed=0):
    tensors = weighted(tensors, seed)
    tensors["sample_weight"][..., 1::3] = 0
    return tensors


def smooth(name, t):
    """The same outputs from (W K + ridge I) α = W y, which divides by no weight."""
    if name == "gp_predict":
        covariance = t["covariance.scale"] * RBF(t["covariance.lengthscale"])
        gram, cross = covariance(t["x"]), covariance(t["x"], t["query"])
    elif name != "krr_solve":
        omega = t["mean"][..., None, :] + t["std"][..., None, :] * t["omega"]
        z = fastvrf.reference.rff_features(t["x"], omega, t["bias"])
        gram = z @ z.mT
    else:
        gram = (t["gram"] + t["gram"].mT) / 2
    weights = torch.diag_embed(t["sample_weight"])
    ridge = t["noise_variance" if name == "gp_predict" else "ridge"][..., None, None]
    inverse = torch.linalg.inv(weights @ gram + ridge * torch.eye(gram.shape[-1])) @ weights
    alpha = inverse @ t["y"]
    if name == "gp_predict":
        explained = (cross * (inverse @ cross)).sum(-2)
        return cross.mT @ alpha, t["covariance.scale"][..., None] - explained
    if name == "rff_krr":
        return (fastvrf.reference.rff_features(t["query"], omega, t["bias"]) @ z.mT @ alpha,)
    return (alpha if name == "krr_solve" else z.mT @ alpha,)


def score(outputs):
    return sum((output + 0.3).sin().sum() for output in outputs)


def gradients(function, tensors):
    leaves = {key: tensor.detach().requires_grad_() for key, tensor in tensors.items()}
    found = torch.autograd.grad(score(function(leaves)), list(leaves.values()))
    return dict(zip(leaves, found, strict=True))


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("n", ROUTES.values(), ids=ROUTES)
def test_every_gradient(target, name, n):
    tensors = with_zeros(problem(name, Sizes(n=n), torch.float64))
    ours = gradients(lambda t: call(name, t, backend=target.name), moved(tensors, target.device))
    assert_same(ours, gradients(lambda t: smooth(name, t), tensors))
    assert ours["sample_weight"].ne(0).all()


@pytest.mark.parametrize("name", [*SOLVERS, "krr_path"])
@pytest.mark.parametrize("n", ROUTES.values(), ids=ROUTES)
def test_float32_meets_the_rule(cpu, name, n):
    assert_accurate(name, cpu, lambda seed: with_zeros(problem(name, Sizes(n=n), seed=seed), seed))


@pytest.mark.parametrize("n", [6, 140, 300], ids=ROUTES)
def test_work_that_is_cut_or_shared(cpu, n, monkeypatch):
    tensors = with_zeros(problem("rff_krr", Sizes((3,), n=n, D=130), torch.float64, gaussian=True))
    tensors["x"] = tensors["x"][0]
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", 1 << 14)
    ours = gradients(lambda t: call("rff_krr", t), tensors)
    assert_same(ours, gradients(lambda t: smooth("rff_krr", t), tensors))


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("n", [3, 5, 9], ids=ROUTES)
def test_second_derivatives_by_the_weights(cpu, name, n):
    tensors = with_zeros(problem(name, TINY._replace(n=n, D=3), torch.float64))

    def of_weights(function):
        return lambda weights: score(function(name, tensors | {"sample_weight": weights}))

    weights = tensors["sample_weight"]
    expected = torch.autograd.functional.hessian(of_weights(smooth), weights)
    assert_same(torch.autograd.functional.hessian(of_weights(call), weights), expected)
    assert_same(torch.func.hessian(of_weights(call))(weights), expected)


@pytest.mark.parametrize("name", ["krr_solve_ex", "krr_path", "gp_fit"])
def test_other_derivatives(cpu, name):
    tensors = with_zeros(problem(name, TINY, torch.float64))
    for way in ("double backward", "vmap(grad)", "forward mode"):
        expected = WAYS[way](*scalar_function(name, tensors, fastvrf.reference))
        assert_same(WAYS[way](*scalar_function(name, tensors)), expected)


@pytest.mark.parametrize("name", ["rff_krr", pytest.param("gp_predict", marks=pytest.mark.full)])
def test_compiled(cpu, name):
    tensors = with_zeros(problem(name, Sizes(n=15), torch.float64))
    compiled = torch.compile(lambda t: call(name, t), fullgraph=True, backend="aot_eager")
    assert_same(gradients(compiled, tensors), gradients(lambda t: smooth(name, t), tensors))


@pytest.mark.parametrize("learned", [True, False], ids=["learned", "fixed"])
def test_an_exported_program_never_gives_a_false_gradient(cpu, learned):
    class Fit(torch.nn.Module):
        def forward(self, t):
            return call("rff_krr", t)

    tensors = with_zeros(problem("rff_krr", Sizes(n=15), torch.float64))
    example = tensors | {"sample_weight": tensors["sample_weight"].clone().requires_grad_(learned)}
    ours = gradients(torch.export.export(Fit(), (example,)).module(), tensors)
    expected = gradients(lambda t: smooth("rff_krr", t), tensors)
    if not learned:
        expected["sample_weight"][..., 1::3] = math.nan
    torch.testing.assert_close(ours, expected, equal_nan=True)


@pytest.mark.parametrize("module", [fastvrf, fastvrf.reference], ids=["native", "reference"])
@pytest.mark.parametrize("name", ["krr_path", "gp_fit"])
def test_leave_one_out_has_the_gradient_that_tiny_weights_tend_to(cpu, name, module):
    tensors = with_zeros(problem(name, Sizes(n=6), torch.float64))
    present = tensors["sample_weight"][0] > 0

    def left_out(t):
        if name == "krr_path":
            return [call(name, t, module)[1][..., present, :]]
        covariance = t["covariance.scale"] * RBF(t["covariance.lengthscale"])
        x, y, weights = t["x"], t["y"], t["sample_weight"]
        first = module.gp_fit(
            covariance, x[:, :3], y[:, :3], t["noise_variance"], sample_weight=weights[:, :3]
        )
        whole = first.update(x[:, 3:], y[:, 3:], sample_weight=weights[:, 3:])
        return [moment[:, present] for moment in whole.leave_one_out()]

    tiny = tensors | {"sample_weight": tensors["sample_weight"].clamp(min=1e-9)}
    torch.testing.assert_close(
        gradients(left_out, tensors), gradients(left_out, tiny), rtol=1e-6, atol=1e-6
    )


def test_samples_have_the_gradient_of_their_moments(cpu):
    x, y = torch.tensor([[0.0], [1.0], [2.0]]), torch.tensor([[1.0], [-1.0], [2.0]])
    weights, query = torch.tensor([1.0, 0.0, 2.0], requires_grad=True), torch.tensor([[0.9]])
    posterior = fastvrf.gp_fit(RBF(0.8), x, y, 0.2, sample_weight=weights)
    draws = posterior.sample(query, 40_000, torch.Generator().manual_seed(0))
    for sampled, exact in zip((draws.mean(), draws.var()), posterior.predict(query), strict=True):
        ours, expected = (
            torch.autograd.grad(t, weights, retain_graph=True) for t in (sampled, exact)
        )
        torch.testing.assert_close(ours[0][1], expected[0][1], rtol=0.05, atol=0)


@pytest.mark.parametrize("name", [*SOLVERS, "krr_path"])
@pytest.mark.parametrize("n", ROUTES.values(), ids=ROUTES)
@pytest.mark.parametrize("module", [fastvrf, fastvrf.reference], ids=["native", "reference"])
def test_a_row_of_weight_0_may_hold_anything(cpu, name, n, module):
    tensors = with_zeros(problem(name, Sizes(n=n), torch.float64))
    expected = evaluate(name, tensors, module)
    for key in tensors.keys() & {"x", "y", "gram"}:
        tensors[key][:, 1] = math.nan
    if "gram" in tensors:
        tensors["gram"][:, :, 1] = math.inf
    expected["gradient of sample_weight"][:, 1] = 0
    assert_same(evaluate(name, tensors, module), expected)


@pytest.mark.parametrize("name", ["gp_log_marginal", "krr_solve_ex"])
def test_learned_weights_times_a_mask_are_learned_weights_with_a_mask(cpu, name):
    tensors = weighted(problem(name, dtype=torch.float64))
    keep = torch.arange(5) != 2
    ours = gradients(
        lambda t: call(name, t | {"sample_weight": t["sample_weight"] * keep}), tensors
    )
    assert_same(ours, gradients(lambda t: call(name, t, mask=keep), tensors))


@pytest.mark.parametrize("module", [fastvrf, fastvrf.reference], ids=["native", "reference"])
def test_without_a_ridge_no_weight_matters(cpu, module):
    tensors = with_zeros(problem("krr_solve", dtype=torch.float64))
    tensors["ridge"].zero_()
    results = evaluate("krr_solve", tensors, module)
    assert results["gradient of sample_weight"].eq(0).all()
    assert all(value.isfinite().all() for value in results.values())


@pytest.mark.parametrize("kind", HEADS)
def test_a_head_has_the_gradient_that_tiny_weights_tend_to(cpu, kind):
    torch.manual_seed(0)
    head = HEADS[kind]().double().eval()
    x, query = torch.randn(6, 4).double(), torch.randn(3, 4).double()
    y, weights = torch.eye(2).repeat(3, 1).double(), torch.tensor([1, 0, 2, 1, 0, 3]).double()

    def predicted(t):
        result = head(x, y, query, sample_weight=t["sample_weight"])
        return [result] if torch.is_tensor(result) else [result.mean]

    ours = gradients(predicted, {"sample_weight": weights})
    expected = gradients(predicted, {"sample_weight": weights.clamp(min=1e-9)})
    torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("tiny", [1e-22, 1e-30, 1e-37])
def test_the_reference_on_the_way_to_0(name, tiny):
    """A softmax passes through such weights, and ``torch.func`` and MAML run the reference."""
    tensors = with_zeros(problem(name, Sizes(n=6)))
    tensors["sample_weight"].clamp_(min=tiny)
    ours = gradients(lambda t: call(name, t, fastvrf.reference), tensors)
    expected = gradients(lambda t: smooth(name, t), moved(tensors, "cpu", torch.float64))
    torch.testing.assert_close(ours, expected, check_dtype=False, rtol=1e-4, atol=1e-4)
