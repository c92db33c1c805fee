"""One small trial of each operator: what ``info --check`` checks."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fastvrf
from fastvrf._accuracy import error_ratio
from fastvrf.covariances import RBF, Cosine, GaussianSpectrum, Matern, SpectralMixture
from fastvrf.reference import Posterior


class Sizes(NamedTuple):
    T: int  # tasks
    n: int
    m: int
    d: int
    D: int
    C: int


# Enough tasks to pool the error over, each 10-way 5-shot with 15 queries a class.
SIZES = Sizes(16, 50, 150, 256, 512, 10)
WARM_UPS, ROUNDS = 3, 7  # on a GPU the first calls compile, check and record
NARROW = 20  # the width at which every formula is checked: the reference mixture is costly

ARGUMENTS = {
    "rff_features": ("x", "omega", "bias"),
    "rff_gram": ("x", "omega", "bias"),
    "krr_solve": ("gram", "y", "ridge"),
    "krr_solve_ex": ("gram", "y", "ridge"),
    "krr_path": ("gram", "y", "ridge"),
    "rff_fit": ("x", "y", "omega", "bias", "ridge"),
    "rff_predict": ("query", "weights", "omega", "bias"),
    "rff_krr": ("x", "y", "query", "omega", "bias", "ridge"),
    "gram": ("covariance", "x"),
    "gp_fit": ("covariance", "x", "y", "ridge"),
    "gp_log_marginal": ("covariance", "x", "y", "ridge"),
    "gp_predict": ("covariance", "x", "y", "query", "ridge"),
}
_MADE_FROM = {"omega": ("omega", "mean", "std"), "covariance": ("std",)}


class Errors(NamedTuple):
    """The largest error over what the accuracy rule allows: at most 1 passes."""

    values: float
    gradients: float

    @property
    def passed(self) -> bool:
        return max(self) <= 1


def check(operator: str, backend: str, device: torch.device) -> Errors:
    """Compare the values, and the gradient of every input, with the float64 reference."""
    trials = [SIZES]
    if backend == "cuda" and "omega" in ARGUMENTS[operator]:
        trials.append(SIZES._replace(D=8 * SIZES.D))  # enough work for float16 pairs
    errors = [_errors(operator, sizes, backend, device) for sizes in trials]
    return Errors(*map(max, zip(*errors, strict=True)))


def _errors(operator: str, sizes: Sizes, backend: str, device: torch.device) -> Errors:
    ours = _results(operator, sizes, backend, device, torch.float32)
    plain = _results(operator, sizes, "reference", device, torch.float32)
    truth = _results(operator, sizes, "reference", torch.device("cpu"), torch.float64)
    return Errors(*(max(map(error_ratio, *kind)) for kind in zip(ours, plain, truth, strict=True)))


def measure(calls: Sequence[Callable[[], object]], device: torch.device) -> list[float]:
    """The median seconds of each eager call, the host's share included, taking them in turn."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(WARM_UPS + ROUNDS):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            if device.type != "cpu":
                torch.accelerator.synchronize(device)
            own.append(time.perf_counter() - start)
    return [statistics.median(own[WARM_UPS:]) for own in times]


def _results(
    operator: str, sizes: Sizes, backend: str, device: torch.device, dtype: torch.dtype
) -> tuple[list[Tensor], list[Tensor]]:
    inputs = {
        name: tensor.requires_grad_() for name, tensor in inputs_of(sizes, device, dtype).items()
    }
    result = bind(operator, inputs)(backend=backend)
    values = [result] if isinstance(result, Tensor) else list(result[:2])  # no reports
    used = [part for name in ARGUMENTS[operator] for part in _MADE_FROM.get(name, [name])]
    if operator == "gram":
        values += _other_grams(inputs, backend)
        used += ["mean"]
    generator = torch.Generator().manual_seed(1)
    incoming = [torch.randn(value.shape, generator=generator).to(value) for value in values]
    torch.autograd.backward(values, incoming)
    gradients = [inputs[name].grad for name in used]
    return values, [torch.tensor(math.nan) if grad is None else grad for grad in gradients]


def _other_grams(inputs: dict[str, Tensor], backend: str) -> list[Tensor]:
    """One from each kernel that the trials' own covariance does not reach."""
    x, mean, std = (inputs[name][..., :NARROW] for name in ("x", "mean", "std"))
    covariances = (
        RBF(std / 4),
        Matern(std / 4, nu=0.5),
        Matern(std / 4, nu=1.5),
        GaussianSpectrum(mean, std),
        Cosine(),
        mixture(mean, std),
    )
    return [fastvrf.gram(covariance, x, backend=backend) for covariance in covariances]


def mixture(mean: Tensor, std: Tensor) -> SpectralMixture:
    return SpectralMixture(std[:, :2], torch.stack([mean, std], 1), torch.stack([std, std], 1) / 9)


def bind(operator: str, inputs: dict[str, Tensor]) -> Callable[..., Tensor | tuple[Tensor, ...]]:
    given = inputs | {
        "omega": fastvrf.GaussianBases(inputs["mean"], inputs["std"], inputs["omega"]),
        "covariance": Matern(inputs["std"]),
    }
    arguments = [given[name] for name in ARGUMENTS[operator]]
    function: Any = _gp_fit if operator == "gp_fit" else getattr(fastvrf, operator)
    return partial(function, *arguments)


def _gp_fit(covariance: Matern, x: Tensor, y: Tensor, noise: Tensor, **options: Any) -> Posterior:
    """With the steps that ``gp_predict`` lacks."""
    (x, more_x), (y, more_y) = x.chunk(2, 1), y.chunk(2, 1)
    return fastvrf.gp_fit(covariance, x, y, noise, **options).update(more_x, more_y).leave_one_out()


def inputs_of(sizes: Sizes, device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
    """The same float32 numbers at every call."""
    generator = torch.Generator().manual_seed(0)
    tasks, support, queries, width, bases, outputs = sizes

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator)

    x = normal(tasks, support, width) / math.sqrt(width)
    inputs = {
        "x": x,
        "y": normal(tasks, support, outputs),
        "query": normal(tasks, queries, width) / math.sqrt(width),
        "mean": normal(tasks, width).tanh(),
        "std": (normal(tasks, width).tanh() / 2).exp(),
        "omega": normal(bases, width),  # the draws, which all tasks share
        "bias": math.tau * torch.rand(bases, generator=generator),
        "ridge": 0.1 + torch.rand(tasks, generator=generator),
        "gram": (x @ x.mT - 1).exp(),
        "weights": normal(tasks, bases, outputs),
    }
    return {name: tensor.to(device, dtype) for name, tensor in inputs.items()}
