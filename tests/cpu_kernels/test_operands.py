"""The module's own checks: the last guard before raw pointers."""

import pytest
import torch

from fastvrf.backends import BACKENDS
from tests.ops.problems import Sizes, evaluate, problem, ragged, structured

FAULTS = {
    "short": lambda tensor: tensor.narrow(-1, 0, tensor.shape[-1] - 1),
    "too few tasks": lambda tensor: tensor[:2] if len(tensor) == 3 else tensor[None, None],
    "dtype": torch.Tensor.half,
    "rank": lambda tensor: tensor[None, None],
    "device": lambda tensor: tensor.to("meta"),
}


class Recorder:
    def __init__(self, kernels):
        self.kernels, self.calls, self.fused_gram = kernels, [], kernels.fused_gram
        self.has_integer_products = kernels.has_integer_products

    def __getattr__(self, name):
        def record(*arguments):
            self.calls.append((name, [dict(a) if isinstance(a, dict) else a for a in arguments]))
            getattr(self.kernels, name)(*arguments)

        return record


def spoiled(arguments, spoil):
    """The arguments, with each tensor among them spoiled in turn."""
    for index, value in enumerate(arguments):
        versions = [spoil(value)] if isinstance(value, torch.Tensor) else []
        if isinstance(value, dict):
            backward = "predictions.grad" in value or "alpha.grad" in value
            unread = ("gram", "y", "ridge", "jitter") if backward else ()
            keys = [key for key in value if value[key] is not None and key not in unread]
            versions = [value | {key: spoil(value[key])} for key in keys]
        for version in versions:
            yield (*arguments[:index], version, *arguments[index + 1 :])


@pytest.mark.parametrize("fault", FAULTS)
def test_every_operand_of_every_real_call_is_checked(fault, monkeypatch):
    recorder = Recorder(BACKENDS["cpu"].kernels)
    monkeypatch.setattr(BACKENDS["cpu"], "kernels", recorder)
    for tasks in (3,), (3, 1):  # one native call, and through Python
        for name in ("rff_krr", "krr_solve"):
            evaluate(name, ragged(problem(name, Sizes(tasks, 5, 4, 6, 12, 7))))
    evaluate("rff_krr", problem("rff_krr", Sizes((3,), 5, 4, 6, 12, 7)), wrt=["x", "std"])
    for name in ("gram_gaussian_spectrum", "gram_spectral_mixture", "matmul_rbf"):
        evaluate(name, problem(name, Sizes((3,), 5, 4, 6), cross=True))
    routines = {"sweep", "inner", "solve", "substitute", "whole_pass", "radial", "mixture"}
    if recorder.has_integer_products:
        routines.add("fast_gram")
        evaluate("rff_gram", problem("rff_gram", Sizes((3, 1), d=17), cross=True), precision="fast")
    assert {name for name, _ in recorder.calls} == routines
    for name, arguments in recorder.calls:
        for wrong in spoiled(arguments, FAULTS[fault]):
            with pytest.raises(ValueError, match=r"wrong|not contiguous|not on the CPU"):
                getattr(recorder.kernels, name)(*wrong)


@pytest.mark.parametrize("tasks", [(2,), (2, 1)], ids=["one call", "sweeps"])
def test_hadamard_draws_are_checked(tasks, monkeypatch):
    recorder = Recorder(BACKENDS["cpu"].kernels)
    monkeypatch.setattr(BACKENDS["cpu"], "kernels", recorder)
    evaluate("rff_features", structured(problem("rff_features", Sizes(tasks, D=70))))
    name, arguments = recorder.calls[-1]
    [given] = [value for value in arguments if isinstance(value, dict) and "signs" in value]
    signs, lengths = given["signs"], given["lengths"]
    for given["signs"], given["lengths"] in [
        (signs[:2], lengths),
        (signs[:, :70], lengths),
        (signs, lengths[1:]),
        (signs, None),
        (signs.repeat(2, 1, 1), lengths),
    ]:
        with pytest.raises(ValueError, match=r"^(signs|lengths) "):
            getattr(recorder.kernels, name)(*arguments)


@pytest.mark.parametrize("out", [torch.empty(4, 4), torch.empty(1, 1, 1).expand(2, 4, 4)])
def test_results_may_not_overlap_themselves(out):
    with pytest.raises(ValueError, match=r"^out "):
        BACKENDS["cpu"].kernels.inner(2, torch.ones(2, 4, 3), None, out, 1)


def test_the_registered_operator_checks_its_arguments_too():
    tensors = [torch.ones(5, 3), torch.ones(8, 2), torch.ones(8)]
    with pytest.raises(ValueError, match="omega has width 2"):
        torch.ops.fastvrf.forward("rff_gram", "x omega bias", tensors, "cpu", "full", None, 0.0)
