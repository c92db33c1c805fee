"""Every way to differentiate or map an operator gives what the reference gives."""

import functools

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import fastvrf
from tests.ops.problems import (
    Sizes,
    assert_same,
    call,
    cotangent,
    evaluate,
    every_operator,
    every_single_operator,
    moved,
    problem,
    ragged,
)

TINY = Sizes((2,), 3, 2, 2, 4, 2)


def scalar_function(name, tensors, module=fastvrf, **options):
    """A nonlinear function of one vector that holds all the inputs, and that vector."""
    floats = {key: tensor for key, tensor in tensors.items() if key != "mask"}
    sizes = [tensor.numel() for tensor in floats.values()]

    def function(vector):
        parts = zip(floats.items(), vector.split(sizes), strict=True)
        inputs = tensors | {key: part.view(tensor.shape) for (key, tensor), part in parts}
        if "gram" in inputs:
            inputs["gram"] = (inputs["gram"] + inputs["gram"].mT) / 2
        return sum(output.sin().sum() for output in call(name, inputs, module, **options))

    return function, torch.cat([tensor.flatten() for tensor in floats.values()])


def backward(f, v, create_graph=False):
    v = v if v.requires_grad else v.detach().requires_grad_()
    return torch.autograd.grad(f(v), v, create_graph=create_graph)[0]


def double_backward(f, v):
    return backward(lambda u: backward(f, u, True).square().sum(), v)


def triple_backward(f, v):
    return backward(lambda u: backward(lambda w: backward(f, w, True).sum(), u, True).sum(), v)


def forward_mode(f, v):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(v, cotangent(v)))).tangent


def batched_gradients(f, v):
    v = v.detach().requires_grad_()
    return torch.autograd.grad(f(v), v, v[:3].detach(), is_grads_batched=True)[0]


def batched_gradients_in_inference_mode(f, v):
    v = v.detach().requires_grad_()
    value, grads = f(v), v[:3].detach()
    with torch.inference_mode():
        return torch.autograd.grad(value, v, grads, is_grads_batched=True)[0]


def escaped_from_a_transform(f, v):
    escaped = []
    func.grad(lambda u: escaped.append(u) or u.sum())(v)
    with torch.no_grad():
        return f(*escaped)


def vmap_of_backward(f, v):
    v = v.detach().requires_grad_()
    value = f(v)
    return func.vmap(lambda g: torch.autograd.grad(value, v, g, retain_graph=True)[0])(v[:3].data)


def forward_mode_of_backward(f, v):
    v = v.detach().requires_grad_()
    value = f(v)
    with forward_ad.dual_level():
        (grad,) = torch.autograd.grad(value, v, forward_ad.make_dual(v[0].data, v[1].data))
        return forward_ad.unpack_dual(grad).tangent


def selective_checkpoint(f, v):
    contexts = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    return backward(lambda u: checkpoint(f, u, use_reentrant=False, context_fn=contexts), v)


def reentrant_checkpoint(f, v):
    v = v.detach().requires_grad_()
    checkpoint(f, v, use_reentrant=True).backward()
    return v.grad


def inference(f, v):
    with torch.inference_mode():
        return f(v.clone())


WAYS = {
    "double backward": double_backward,
    "triple backward": triple_backward,
    "forward mode": forward_mode,
    "is_grads_batched": batched_gradients,
    "is_grads_batched in inference mode": batched_gradients_in_inference_mode,
    "escaped from a transform": escaped_from_a_transform,
    "vmap of backward": vmap_of_backward,
    "forward mode of backward": forward_mode_of_backward,
    "grad": lambda f, v: func.grad(f)(v),
    "vmap": lambda f, v: func.vmap(f)(torch.stack([v, 1.1 * v])),
    "backward of vmap": lambda f, v: backward(lambda u: func.vmap(f)(u[None]).sum(), v),
    "jvp": lambda f, v: func.jvp(f, (v,), (cotangent(v),))[1],
    "hessian": lambda f, v: func.hessian(f)(v),
    "jacfwd(jacfwd)": lambda f, v: func.jacfwd(func.jacfwd(f))(v),
    "vmap(grad)": lambda f, v: func.vmap(func.grad(f))(torch.stack([v, 1.1 * v])),
    "checkpoint": lambda f, v: backward(lambda u: checkpoint(f, u, use_reentrant=False), v),
    "selective checkpoint": selective_checkpoint,
    "reentrant checkpoint": reentrant_checkpoint,
    "inference mode": inference,
}


@every_operator
@pytest.mark.parametrize("way", WAYS)
def test_agrees_with_the_reference(native, name, way):
    tensors = problem(name, TINY, torch.float64)
    tensors = moved(ragged(tensors, 7.0) if "y" in tensors else tensors, native.device)
    expected = WAYS[way](*scalar_function(name, tensors, fastvrf.reference))
    assert expected.abs().sum() > 0
    assert_same(WAYS[way](*scalar_function(name, tensors, backend=native.name)), expected)


@every_operator
@pytest.mark.parametrize("n", [3, 5], ids=["dual", "primal"])
def test_agrees_with_finite_differences(cpu, name, n):
    function, vector = scalar_function(name, problem(name, TINY._replace(n=n), torch.float64))
    inputs = (vector.requires_grad_(),)
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("way", [backward, double_backward])
def test_one_tensor_in_several_roles(native, way):
    p = moved(problem("rff_krr", dtype=torch.float64), native.device)

    def function(x, **options):
        return fastvrf.rff_krr(x, x.cos(), x, p["omega"], p["bias"], 0.1, **options).sin().sum()

    actual = way(functools.partial(function, backend=native.name), p["x"])
    assert_same(actual, way(functools.partial(function, backend="reference"), p["x"]))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("keys", [("gram", "y", "ridge"), ("y",)], ids=str)
def test_the_log_determinant_alone(native, create_graph, keys):
    tensors = moved(problem("krr_solve_ex", dtype=torch.float64), native.device)
    inputs = [tensors[key].requires_grad_() for key in keys]
    logdet = fastvrf.krr_solve_ex(**tensors, backend=native.name).logdet
    grads = torch.autograd.grad(logdet.sum(), inputs, create_graph=create_graph)
    inverse = torch.linalg.inv(
        tensors["gram"] + torch.diag_embed(tensors["ridge"][:, None].expand(2, 5))
    )
    expected = {"gram": inverse, "y": 0 * tensors["y"], "ridge": torch.einsum("tii->t", inverse)}
    assert_same(grads, [expected[key] for key in keys])


@every_single_operator
def test_a_call_is_one_node_and_its_graph_can_be_reused(native, name):
    tensors = moved(problem(name, Sizes((2, 1))), native.device)
    leaves = [tensor.requires_grad_() for tensor in tensors.values()]
    output = call(name, tensors, backend=native.name)[0]
    assert {type(node).__name__ for node, _ in output.grad_fn.next_functions} == {"AccumulateGrad"}
    grad = cotangent(output)
    first, second = (torch.autograd.grad(output, leaves, grad, retain_graph=True) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_an_output_may_be_changed_in_place(native):
    tensors = moved(problem("rff_krr", Sizes(()), torch.float64), native.device)
    expected = evaluate("rff_krr", tensors, fastvrf.reference, wrt=["x"])["gradient of x"]
    tensors["x"].requires_grad_()
    (output,) = call("rff_krr", tensors, backend=native.name)
    output.mul_(2).backward(cotangent(output))
    assert_same(tensors["x"].grad, 2 * expected)


def test_forward_and_reverse_mode_agree_on_a_gram(target):
    gram, y, ridge = moved(problem("krr_solve", TINY, torch.float64), target.device).values()
    solve = functools.partial(fastvrf.krr_solve, y=y, ridge=ridge, backend=target.name)
    assert_same(func.jacfwd(solve)(gram), torch.autograd.functional.jacobian(solve, gram))


def test_create_graph_keeps_the_jitter_that_the_forward_pass_chose(native):
    """Whether a system with a repeated point needs jitter is a matter of rounding."""
    tensors = moved(problem("rff_krr", Sizes((64,))), native.device)
    tensors["x"][:, 1] = tensors["x"][:, 0]
    gram = fastvrf.reference.rff_gram(tensors["x"], tensors["omega"], tensors["bias"])
    y = tensors["y"].requires_grad_()
    result = fastvrf.krr_solve_ex(gram, y, 0, jitter=1e-2, backend=native.name)
    retried, loss = result.jitter > 0, result.alpha.sum()
    (first,), (second,) = (torch.autograd.grad(loss, y, None, True, keep) for keep in (False, True))
    assert retried.any()
    torch.testing.assert_close(first[retried], second[retried], rtol=1e-3, atol=1e-3)


def test_check_raises_under_grad_and_gives_nan_under_vmap(target):
    gram = torch.stack([torch.eye(2), -torch.eye(2)]).to(target.device)

    def solve(gram):
        return fastvrf.krr_solve(gram, gram.new_ones(2, 1), 0.1, backend=target.name).sum()

    assert func.vmap(solve)(gram).isnan().tolist() == [False, True]
    with pytest.raises(torch.linalg.LinAlgError, match="task 1"):
        func.grad(solve)(gram)
