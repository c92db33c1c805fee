"""Each public operator against ``fastvrf.reference``, down to a size that is all overhead."""

import functools
from collections.abc import Callable

import pytest
import torch
from torch import Tensor

import fastvrf
from bench import workloads
from bench.conftest import Measure, turns
from bench.workloads import Cell, Workload
from fastvrf._accuracy import error_ratio

TINY = Workload("tiny", 2, 5, 5, 8, 32, 2)
ARGUMENTS = {
    "rff_features": ("x", "omega", "bias"),
    "rff_gram": ("x", "omega", "bias"),
    "krr_solve": ("gram", "y", "ridge"),
    "krr_solve_ex": ("gram", "y", "ridge"),
    "rff_fit": ("x", "y", "omega", "bias", "ridge"),
    "rff_predict": ("query", "weights", "omega", "bias"),
    "rff_krr": ("x", "y", "query", "omega", "bias", "ridge"),
}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    device, smoke = map(metafunc.config.getoption, ("device", "smoke"))
    sizes = [c.workload for c in workloads.cells(device, smoke) if c.job == "train" and not smoke]
    cases = [
        pytest.param(
            f"operator {name} {size.name}{'+backward' * backward}",
            size,
            backward,
            name,
            turn,
            who,
            id=f"{size.name}-{backward}-{name}-{turn}-{who}",
        )
        for size, backward in [(TINY, False), (TINY, True), *((size, False) for size in sizes)]
        for name in ARGUMENTS
        for turn in turns(metafunc.config)[:3]
        for who in ("fastvrf", "reference")
    ]
    metafunc.parametrize(("case", "size", "backward", "name", "turn", "contender"), cases)


@functools.lru_cache(maxsize=1)
def _inputs(size: Workload, device: str) -> dict[str, Tensor]:
    t = workloads.inputs(Cell("predict", size), device)
    weights = torch.randn(size.tasks, size.D, size.C, device=device)
    return t | {
        "gram": fastvrf.reference.rff_gram(t["x"], t["draws"], t["bias"]),
        "weights": weights,
    }


def _call(module: object, name: str, t: dict[str, Tensor], backward: bool) -> Callable[[], Tensor]:
    arguments = t | {"omega": fastvrf.GaussianBases(t["mean"], t["std"], t["draws"])}
    first, *rest = (arguments[key] for key in ARGUMENTS[name])
    first, function = first.detach().requires_grad_(backward), getattr(module, name)
    if module is fastvrf:  # a backend that is named lets no other run in its place
        function = functools.partial(function, backend=first.device.type)

    def value() -> Tensor:
        result = function(first, *rest)
        return result if isinstance(result, Tensor) else result.alpha

    if not backward:
        return value
    grad = value().detach().sign()
    return lambda: torch.autograd.grad(value(), first, grad)[0]


def test_operator(
    measure: Measure, size: Workload, backward: bool, name: str, contender: str, device: str
) -> None:
    def prepare() -> Callable[[], Tensor]:
        inputs = _inputs(size, device)
        plain = _call(fastvrf.reference, name, inputs, backward)
        if contender == "reference":
            return plain
        ours = _call(fastvrf, name, inputs, backward)
        truth = _call(fastvrf.reference, name, {k: t.double() for k, t in inputs.items()}, backward)
        assert error_ratio(ours(), plain(), truth()) <= 1
        return ours

    measure(prepare)
