"""The jobs that ``demo`` and ``bench/`` time: their inputs, our call and plain PyTorch's."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fastvrf
from fastvrf import reference

Inputs = dict[str, Tensor]
Run = Callable[[], tuple[Tensor, ...]]
TRAINED = ("x", "query", "mean", "std")


class Workload(NamedTuple):
    name: str
    tasks: int
    n: int
    m: int = 0
    d: int = 0
    D: int = 0
    C: int = 1


class Cell(NamedTuple):
    job: str  # gram, predict, train or solve
    workload: Workload
    in_mean: bool = True

    def __str__(self) -> str:
        return f"{self.job}-{self.workload.name}"

    def operations(self) -> float:
        """Floating-point operations that any method needs; recomputation does not count."""
        _, tasks, n, m, d, bases, outputs = self.workload
        solve = n**3 / 3 + 2 * n * n * outputs
        predict = 2 * (n + m) * (d + outputs) * bases + n * n * bases + solve
        gram = 2 * n * d * bases + n * n * bases
        return (
            tasks
            * {"gram": gram, "predict": predict, "train": 3 * predict, "solve": solve}[self.job]
        )


def inputs(cell: Cell, device: str) -> dict[str, Tensor]:
    """Seeded float32 inputs: points of about unit length, and bases of about unit variance."""
    _, tasks, n, m, d, bases, outputs = cell.workload
    generator = torch.Generator(device).manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device=device)

    x, ridge = normal(tasks, n, d) / math.sqrt(d), torch.tensor(0.1, device=device)
    bias = math.tau * torch.rand(bases, generator=generator, device=device)
    if cell.job == "gram":
        return {"x": x, "omega": normal(tasks, bases, d), "bias": bias}
    y, draws = normal(tasks, n, outputs), normal(bases, d)
    if cell.job == "solve":
        return {"gram": reference.rff_gram(x, draws, bias), "y": y, "ridge": ridge}
    tensors = {"x": x, "y": y, "query": normal(tasks, m, d) / math.sqrt(d)}
    tensors |= {"mean": 0.1 * normal(tasks, d), "std": (0.1 * normal(tasks, d)).exp()}
    tensors |= {"draws": draws, "bias": bias, "ridge": ridge}
    return tensors | ({"grad": normal(tasks, m, outputs)} if cell.job == "train" else {})


def as_run(function: Callable[..., Tensor], job: str, inputs: Inputs) -> Run:
    """For the train job, the call also gives the gradients."""
    if job != "train":
        return lambda: (function(**inputs),)
    leaves = {key: inputs[key].detach().requires_grad_() for key in TRAINED}
    arguments = {key: value for key, value in inputs.items() if key != "grad"} | leaves

    def step() -> tuple[Tensor, ...]:
        out = function(**arguments)
        return out.detach(), *torch.autograd.grad(out, list(leaves.values()), inputs["grad"])

    return step


def ours(job: str, inputs: Inputs, backend: str | None = None, precision: str = "full") -> Run:
    """By default, on the native backend of the inputs' device."""
    backend = backend or inputs["y" if job == "solve" else "x"].device.type

    def predict(mean: Tensor, std: Tensor, draws: Tensor, **rest: Any) -> Tensor:
        bases = fastvrf.GaussianBases(mean, std, draws)
        return fastvrf.rff_krr(
            omega=bases, check=False, backend=backend, precision=precision, **rest
        )

    functions = {
        "gram": partial(fastvrf.rff_gram, backend=backend, precision=precision),
        "solve": partial(fastvrf.krr_solve, check=False, backend=backend, precision=precision),
    }
    return as_run(functions.get(job, predict), job, inputs)


def plain(job: str, inputs: Inputs) -> Run:
    """The reference's formulas as a researcher writes them, without its masks and reports."""

    def z(x: Tensor, omega: Tensor, bias: Tensor) -> Tensor:
        return math.sqrt(2 / len(bias)) * torch.cos(x @ omega.mT + bias)

    def gram(x: Tensor, omega: Tensor, bias: Tensor) -> Tensor:
        features = z(x, omega, bias)
        return features @ features.mT

    def predict(x: Tensor, y: Tensor, query: Tensor, bias: Tensor, **rest: Tensor) -> Tensor:
        omega = rest["mean"][:, None] + rest["std"][:, None] * rest["draws"]
        support = z(x, omega, bias)
        alpha = by_cholesky_solve(support @ support.mT, y, rest["ridge"])
        return z(query, omega, bias) @ support.mT @ alpha

    return as_run({"gram": gram, "solve": by_cholesky_solve}.get(job, predict), job, inputs)


def system(gram: Tensor, ridge: Tensor) -> Tensor:
    return gram + ridge * torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)


def by_cholesky_solve(gram: Tensor, y: Tensor, ridge: Tensor) -> Tensor:
    return torch.cholesky_solve(y, torch.linalg.cholesky_ex(system(gram, ridge)).L)
