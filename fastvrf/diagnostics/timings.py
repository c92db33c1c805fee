"""What ``fastvrf tune`` times on both of a card's backends: each operator, on a grid of sizes."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import fastvrf
from fastvrf._progress import note
from fastvrf.backends.cuda.timings import Timing
from fastvrf.backends.cuda.verdicts import KernelError
from fastvrf.covariances import RBF, Cosine, GaussianSpectrum, Linear, Matern
from fastvrf.diagnostics import operators
from fastvrf.diagnostics.operators import Sizes, measure
from fastvrf.engine.operator import OPERATORS
from fastvrf.engine.shapes import INPUTS
from fastvrf.ops.factor import Solving, factored

BACKENDS = ("cuda", "torch")
GRID = [  # the commonest first, in case time runs out
    Sizes(8, 25, 75, 256, 512, 5),
    Sizes(8, 500, 1500, 256, 2048, 100),
    Sizes(6, 100, 300, 256, 512, 20),
    Sizes(600, 25, 75, 256, 512, 5),
    Sizes(8, 100, 300, 256, 32768, 20),
    Sizes(25, 10, 10, 40, 512, 1),
    Sizes(1, 3000, 6000, 640, 8192, 200),
    Sizes(1, 4000, 1000, 64, 1024, 10),  # fewer bases than points
]
COVARIANCES: dict[str, Callable[[Tensor, Tensor], Any]] = {  # from a mean and a std
    "gram_linear": lambda mean, std: Linear(),
    "gram_cosine": lambda mean, std: Cosine(),
    "gram_rbf": lambda mean, std: RBF(std),
    "gram_matern12": lambda mean, std: Matern(std, nu=0.5),
    "gram_matern32": lambda mean, std: Matern(std, nu=1.5),
    "gram_matern52": lambda mean, std: Matern(std),
    "gram_gaussian_spectrum": GaussianSpectrum,
    "gram_spectral_mixture": operators.mixture,
}
ARGUMENTS = {name: own for name, own in operators.ARGUMENTS.items() if name in OPERATORS}
ARGUMENTS |= dict.fromkeys(COVARIANCES, ("x",))
ARGUMENTS |= dict.fromkeys(["log_density", "krr_factor"], ("gram", "y", "ridge"))


def take(
    device: torch.device, precision: str, seconds: float, report: Callable[[float], None]
) -> list[Timing]:
    """As much of the grid as about this long allows."""
    end, timings, cases = time.monotonic() + seconds, [], len(GRID) * len(ARGUMENTS)
    for done, (operator, sizes, inputs) in enumerate(_cases(device)):
        if time.monotonic() >= end:
            note(f"Time ran out after {done} of {cases} cases; raise --minutes, or run it again.")
            break
        try:
            timings += _time(operator, sizes, inputs, precision)
        except (KernelError, torch.OutOfMemoryError) as error:
            note(f"{operator} is not timed at {sizes}: {error}")
        report((done + 1) / cases)
    return timings


def _cases(device: torch.device) -> Iterator[tuple[str, Sizes, dict[str, Tensor]]]:
    for sizes in GRID:
        inputs = operators.inputs_of(sizes, device, torch.float32)
        for name in inputs.keys() - {"omega", "bias"}:  # draws are not learned
            inputs[name].requires_grad_()
        yield from ((operator, sizes, inputs) for operator in ARGUMENTS)


def _time(operator: str, sizes: Sizes, inputs: dict[str, Tensor], precision: str) -> list[Timing]:
    if operator == "gram_spectral_mixture":
        sizes = sizes._replace(d=min(sizes.d, operators.NARROW))
        inputs = inputs | {name: inputs[name][..., : sizes.d] for name in ("x", "mean", "std")}
    letters = "T" + "".join(INPUTS[name] for name in ARGUMENTS[operator]).replace("F", "D")
    own = {letter: getattr(sizes, letter) for letter in letters}
    own.setdefault("m", sizes.n)  # a gram of x with itself
    device = inputs["x"].device
    calls = [partial(_call, operator, inputs, backend=b, precision=precision) for b in BACKENDS]
    with torch.no_grad():
        forward = measure(calls, device)
    leaves = [tensor for tensor in inputs.values() if tensor.requires_grad]
    gradients = partial(torch.autograd.grad, retain_graph=True, allow_unused=True)
    outputs = [call() for call in calls]
    backward = measure([partial(gradients, o, leaves, torch.ones_like(o)) for o in outputs], device)
    return [Timing(operator, False, own, *forward), Timing(operator, True, own, *backward)]


def _call(operator: str, inputs: dict[str, Tensor], **options: Any) -> Tensor:
    if operator in COVARIANCES:
        covariance = COVARIANCES[operator](inputs["mean"], inputs["std"])
        return fastvrf.gram(covariance, inputs["x"], **options)
    if operator == "log_density":  # a covariance that costs nothing leaves it alone
        system = inputs["x"], inputs["y"], inputs["ridge"]
        return fastvrf.gp_log_marginal(lambda x, x2: inputs["gram"], *system, **options)
    if operator == "krr_factor":
        ridge = {"ridge": inputs["ridge"]}
        return factored(inputs["gram"], inputs["y"], ridge, Solving(**options)).alpha
    result = operators.bind(operator, inputs)(**options)
    return result if isinstance(result, Tensor) else result[0]
