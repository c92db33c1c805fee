"""Runs one smoke case against float64, and again and again for the same bits.

Without a GPU the kernels run in the simulator.
"""

import argparse
import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from unittest import mock

import torch
from torch import Tensor

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported

import fastvrf
from fastvrf._accuracy import error_ratio
from fastvrf._triton.launch import TritonLaunch
from fastvrf._triton.tiles import Card
from fastvrf._triton.watch import Launch
from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda import CudaBackend
from fastvrf.backends.cuda.solver import SolverLaunch
from tests.cuda_solver import problems as systems
from tests.gpu.smoke_cases import CASES, PROCESSORS, OperatorCase, SolverCase
from tests.ops.problems import SOLVERS, evaluate, moved
from tests.triton_kernels.simulated import Credulous, simulated_backend

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DRAWS = 16  # over which the error is pooled if the first draw alone misses the rule
Results = dict[str, Tensor]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m tests.gpu.smoke", description=__doc__)
    parser.add_argument("case", choices=CASES, metavar="case", help=f"one of {', '.join(CASES)}")
    parser.add_argument("--runs", type=int, default=20, help="that must give the same bits")
    parser.add_argument("--small", action="store_true", help="do not fill the card with tasks")
    options = parser.parse_args(arguments)
    case = CASES[options.case]
    backend = backend_for(case, options.small)
    with mock.patch.dict(BACKENDS, cuda=backend), _unforgiving():
        if isinstance(case, SolverCase):
            print(check_solver(case, backend, options.runs))
        else:
            print(check_operator(case, backend, options.runs))


def backend_for(case: OperatorCase | SolverCase, small: bool = False) -> CudaBackend:
    """A backend with default tiles and without the check at first use, which would hide a fault."""
    backend = CudaBackend() if DEVICE.type == "cuda" else simulated_backend()
    backend.calls_before_recording = CudaBackend.calls_before_recording
    real = backend.card(DEVICE)
    capability = 80 if case.portable else real.capability
    card = Card("Untuned", capability, PROCESSORS if small else real.processors)
    credulous = Credulous()
    backend.card = lambda device: card
    backend.self_test_results = lambda *key: credulous
    return backend


def check_operator(case: OperatorCase, backend: CudaBackend, runs: int) -> str:
    processors = backend.card(DEVICE).processors
    tensors = case.inputs(processors, seed=0)
    with _traced() as launches:
        first = call_operator(case, tensors)
    assert launches, "none of fastvrf's kernels ran"
    draws = [_with_references(case, tensors, first)]
    if max(_ratios(draws, case.precision).values()) > 1:
        for seed in range(1, DRAWS):
            others = case.inputs(processors, seed)
            draws.append(_with_references(case, others, call_operator(case, others)))
    ratios = _ratios(draws, case.precision)
    worst = max(ratios.values())
    listed = ", ".join(f"{name} {ratio:.3g}" for name, ratio in ratios.items())
    assert worst <= 1, f"wrong: the errors over what the accuracy rule allows are {listed}"
    _assert_repeatable(lambda: call_operator(case, tensors), first, runs)
    return f"the error is {worst:.2f} of what is allowed; runs with the same bits: {runs}"


def call_operator(case: OperatorCase, tensors: Results) -> Results:
    options = case.options() | {"backend": "cuda", "precision": case.precision}
    if case.operator in SOLVERS:
        options["check"] = False  # a failed solve gives NaN, which shows beside the other errors
    return evaluate(case.operator, moved(tensors, DEVICE), **options)


def check_solver(case: SolverCase, backend: CudaBackend, runs: int) -> str:
    system = system_of(case, backend)
    with _traced() as launches:
        first = call_solver(backend, system)
    assert bool(launches) == case.ours, "the system took another route"
    systems.check(backend, system)
    _assert_repeatable(lambda: call_solver(backend, system), first, runs)
    return f"within the accuracy rule; runs with the same bits: {runs}"


def system_of(case: SolverCase, backend: CudaBackend) -> systems.Problem:
    kernels = backend.solver._kernels(torch.empty(0, device=DEVICE).get_device(), case.dtype)
    assert not isinstance(kernels, str), kernels
    return case.make(case.dtype, kernels.resident_limit).to(DEVICE.type)


def call_solver(backend: CudaBackend, system: systems.Problem) -> Results:
    """A solve that keeps its factor, a substitution with that, and a solve that keeps none."""
    solution = backend.solve(*system, keep_factor=True)
    substituted = backend.substitute(solution.factor, system.y.nan_to_num())
    without_factor = backend.solve(*system, keep_factor=False).alpha
    return solution._asdict() | {"substituted": substituted, "without factor": without_factor}


@contextlib.contextmanager
def _unforgiving() -> Iterator[None]:
    """A warning of a slower route is an error, and memory that no kernel writes holds NaN."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*fastvrf", RuntimeWarning)
            yield
    finally:
        torch.use_deterministic_algorithms(before)


@contextlib.contextmanager
def _traced() -> Iterator[list[Launch]]:
    """Print each launch and wait for it, so that a crash or a hang follows its kernel's name."""
    launches: list[Launch] = []
    originals = {kind: kind.run for kind in (TritonLaunch, SolverLaunch)}

    def run(launch: Launch) -> None:
        launches.append(launch)
        options = getattr(launch, "options", {})
        tile = [f"{key}={options[key]}" for key in ("ROWS", "COLUMNS", "DEPTH") if key in options]
        print("launching", launch.traits()[0], *tile, flush=True)
        originals[type(launch)](launch)
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()

    with mock.patch.object(TritonLaunch, "run", run), mock.patch.object(SolverLaunch, "run", run):
        yield launches


def _with_references(
    case: OperatorCase, tensors: Results, ours: Results
) -> dict[str, tuple[Tensor, Tensor, Tensor]]:
    """Each result with plain torch's, in its dtype and in float64. Both are made on the CPU."""
    plain = evaluate(case.operator, tensors, fastvrf.reference, **case.options())
    doubles = moved(tensors, "cpu", torch.float64)
    truth = evaluate(case.operator, doubles, fastvrf.reference, **case.options())
    return {name: (ours[name].cpu(), plain[name], truth[name]) for name in truth}


def _ratios(draws: list[dict[str, tuple[Tensor, ...]]], precision: str) -> dict[str, float]:
    ratios = {}
    for name in draws[0]:
        ours, plain, truth = map(torch.stack, zip(*(draw[name] for draw in draws), strict=True))
        ratios[name] = error_ratio(ours, plain, truth, precision)
    return ratios


def _assert_repeatable(call: Callable[[], Results], first: Results, runs: int) -> None:
    """An operator's second call is recorded, and the later ones are replays."""
    for run in range(2, runs + 1):
        for name, result in call().items():
            same = (result == first[name]) | (result.isnan() & first[name].isnan())
            assert same.all(), (
                f"run {run} gives other bits in {(~same).sum()} of {same.numel()} elements "
                f"of {name}, first at {(~same).nonzero()[0].tolist()}"
            )


if __name__ == "__main__":
    main()
