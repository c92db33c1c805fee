"""What ``fastvrf tune`` times on both of a card's backends: each operator, on a grid of sizes."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

import fastvrf
from fastvrf._progress import note
from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda import CudaBackend
from fastvrf.backends.cuda.timings import Timing, write
from fastvrf.covariances import Cosine, GaussianSpectrum, Linear
from fastvrf.covariances.built_in import BUILT_IN
from fastvrf.covariances.geometry import Profile
from fastvrf.diagnostics import operators
from fastvrf.diagnostics.problems import Sizes, Tensors, operator_inputs
from fastvrf.diagnostics.timer import measure
from fastvrf.engine.operator import OPERATORS
from fastvrf.engine.options import Options
from fastvrf.engine.shapes import INPUTS
from fastvrf.errors import KernelError
from fastvrf.ops.cholesky import factored

COMPARED = ("cuda", "torch")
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


def _of_lengthscale(kind: Any, profile: Profile, mean: Tensor, std: Tensor) -> Any:
    """The covariance of this class and profile, with the std as its lengthscale."""
    return kind(lengthscale=std, **dict(profile.settings))


COVARIANCES: dict[str, Callable[[Tensor, Tensor], Any]] = {  # from a mean and a std
    "gram_linear": lambda mean, std: Linear(),
    "gram_cosine": lambda mean, std: Cosine(),
    **{
        f"gram_{profile.name}": partial(_of_lengthscale, kind, profile)
        for kind in BUILT_IN
        for profile in kind.PROFILES
    },
    "gram_gaussian_spectrum": GaussianSpectrum,
    "gram_spectral_mixture": operators.mixture,
}
MATMULS = {  # each with the gram that it multiplies by
    name: name.replace("matmul_", "gram_") for name in OPERATORS if name.startswith("matmul_")
}
ARGUMENTS = {name: names for name, names in operators.ARGUMENTS.items() if name in OPERATORS}
ARGUMENTS |= dict.fromkeys(COVARIANCES, ("x",))
ARGUMENTS |= dict.fromkeys(MATMULS, ("x", "y"))
ARGUMENTS |= dict.fromkeys(["log_density", "krr_factor"], ("gram", "y", "ridge"))


def compare_backends(
    device: torch.device, precision: str, seconds: float, report: Callable[[float], None]
) -> tuple[list[Timing], Path]:
    """Time as much of the grid as about ``seconds`` allow, and store the timings for later runs.

    ``report`` is given the share of the grid that is done. Returns the timings and their file.
    """
    deadline = time.monotonic() + seconds
    count = len(GRID) * len(ARGUMENTS)
    timings: list[Timing] = []
    for done, (operator, sizes, inputs) in enumerate(_cases(device)):
        if time.monotonic() >= deadline:
            note(f"Time ran out after {done} of {count} cases; raise --minutes, or run it again.")
            break
        try:
            timings += _time_both_passes(operator, sizes, inputs, precision)
        except (KernelError, torch.OutOfMemoryError) as error:
            note(f"{operator} is not timed at {sizes}: {error}")
        report((done + 1) / count)
    return timings, write(cast(CudaBackend, BACKENDS["cuda"]), device, precision, timings)


def _cases(device: torch.device) -> Iterator[tuple[str, Sizes, Tensors]]:
    """Yield every operator at every size of the grid, with its inputs."""
    for sizes in GRID:
        inputs = operator_inputs(sizes, device, torch.float32)
        for name in inputs.keys() - {"omega", "bias"}:  # draws are not learned
            inputs[name].requires_grad_()
        for operator in ARGUMENTS:
            yield operator, sizes, inputs


def _time_both_passes(operator: str, sizes: Sizes, inputs: Tensors, precision: str) -> list[Timing]:
    """Time an operator's forward pass and its backward pass, each on both backends."""
    if operator.endswith("spectral_mixture"):
        sizes = sizes._replace(d=min(sizes.d, operators.NARROW))
        inputs = inputs | {name: inputs[name][..., : sizes.d] for name in ("x", "mean", "std")}
    device = inputs["x"].device
    calls = [
        partial(_call, operator, inputs, backend=backend, precision=precision)
        for backend in COMPARED
    ]
    with torch.no_grad():
        forward = measure(calls, device)
    leaves = [tensor for tensor in inputs.values() if tensor.requires_grad]
    gradients = partial(torch.autograd.grad, retain_graph=True, allow_unused=True)
    outputs = [call() for call in calls]
    backward_calls = [partial(gradients, out, leaves, torch.ones_like(out)) for out in outputs]
    backward = measure(backward_calls, device)
    used = _sizes_used(operator, sizes)
    return [Timing(operator, False, used, *forward), Timing(operator, True, used, *backward)]


def _sizes_used(operator: str, sizes: Sizes) -> dict[str, int]:
    """Pick the sizes that the operator's inputs have, by their letters."""
    letters = "T" + "".join(INPUTS[name] for name in ARGUMENTS[operator]).replace("F", "D")
    used = {letter: getattr(sizes, letter) for letter in letters}
    used.setdefault("m", sizes.n)  # a gram of x with itself
    return used


def _call(operator: str, inputs: Tensors, **options: Any) -> Tensor:
    """Run the forward pass of one of the engine's operators, and of no other."""
    if operator in COVARIANCES:
        covariance = COVARIANCES[operator](inputs["mean"], inputs["std"])
        return fastvrf.gram(covariance, inputs["x"], **options)
    if operator in MATMULS:
        covariance = COVARIANCES[MATMULS[operator]](inputs["mean"], inputs["std"])
        return fastvrf.gram_matmul(covariance, inputs["x"], inputs["y"], **options)
    if operator == "log_density":  # a covariance that costs nothing leaves only the density
        system = inputs["x"], inputs["y"], inputs["ridge"]
        return fastvrf.gp_log_marginal(lambda x, x2: inputs["gram"], *system, **options)
    if operator == "krr_factor":
        ridge = {"ridge": inputs["ridge"]}
        return factored(inputs["gram"], inputs["y"], ridge, Options(**options)).alpha
    result = operators.bind(operator, inputs)(**options)
    return result if isinstance(result, Tensor) else result[0]
