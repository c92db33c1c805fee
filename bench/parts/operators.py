"""Each public operator against ``fastvrf.reference``, down to a size that is all overhead."""

from collections.abc import Iterator
from functools import partial
from types import ModuleType

import torch
from torch import Tensor

import fastvrf
from bench import workloads
from bench.harness.case import Case, Part, Prepare, timing_only
from bench.harness.options import Options
from bench.harness.result_files import Results
from bench.harness.tables import by_case, ratio, table
from fastvrf.diagnostics.answers import require_accurate
from fastvrf.diagnostics.jobs import Run
from fastvrf.diagnostics.operators import ARGUMENTS
from fastvrf.diagnostics.problems import (
    Cell,
    RandomTensors,
    Tensors,
    Workload,
    in_float64,
    job_inputs,
)

TINY = Workload("tiny", 2, 5, 5, 8, 32, 2)
OPERATORS = (
    "rff_features",
    "rff_gram",
    "krr_solve",
    "krr_solve_ex",
    "rff_fit",
    "rff_predict",
    "rff_krr",
)


def cases(options: Options) -> Iterator[Case]:
    problems = {"tiny": (TINY, False), "tiny+backward": (TINY, True)}
    if not options.smoke:
        problems |= {size.name: (size, False) for size in workloads.WORKLOADS[options.device]}
    for name, (size, backward) in problems.items():
        for operator in OPERATORS:
            set_up = partial(_set_up, operator, size, backward, options.device)
            contenders = "fastvrf", "reference"
            yield Case(f"operator {operator} {name}", contenders, set_up, most_turns=3)


def _set_up(operator: str, size: Workload, backward: bool, device: str) -> Prepare:
    inputs = job_inputs(Cell("predict", size), device)
    inputs["gram"] = fastvrf.reference.rff_gram(inputs["x"], inputs["draws"], inputs["bias"])
    inputs["weights"] = RandomTensors(1, device).normal(size.tasks, size.D, size.C)
    ours = _run(fastvrf, operator, inputs, backward)
    plain = _run(fastvrf.reference, operator, inputs, backward)
    truth = _run(fastvrf.reference, operator, in_float64(inputs), backward)
    require_accurate(ours(), plain(), truth())
    return timing_only({"fastvrf": ours, "reference": plain})


def _run(module: ModuleType, operator: str, inputs: Tensors, backward: bool) -> Run:
    """Bind an operator. With ``backward``, the run returns the gradient of its first argument."""
    given = inputs | {
        "omega": fastvrf.GaussianBases(inputs["mean"], inputs["std"], inputs["draws"])
    }
    first, *rest = (given[name] for name in ARGUMENTS[operator])
    first = first.detach().requires_grad_(backward)
    function = getattr(module, operator)
    if module is fastvrf:  # a backend that is named lets no other run in its place
        function = partial(function, backend=first.device.type)

    def forward() -> tuple[Tensor]:
        result = function(first, *rest)
        return (result if isinstance(result, Tensor) else result.alpha,)

    if not backward:
        return forward
    grad = forward()[0].detach().sign()
    return lambda: torch.autograd.grad(forward(), first, grad)


def tables(results: Results) -> list[str]:
    speed_ups: dict[str, dict[str, str]] = {}  # by operator, and then by size
    for case, rows in by_case(results, "operator").items():
        if speed_up := ratio(rows, "reference"):
            operator, size = case.split()
            speed_ups.setdefault(operator, {})[size] = f"{speed_up:.2f}×"
    sizes = list(dict.fromkeys(size for found in speed_ups.values() for size in found))
    rows = [
        [f"`{operator}`", *(found.get(size, "") for size in sizes)]
        for operator, found in speed_ups.items()
    ]
    return [table("Each operator over `fastvrf.reference`", ["operator", *sizes], rows)]


PART = Part(cases, tables, in_manual=False)
