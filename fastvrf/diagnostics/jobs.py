"""The four jobs that ``demo`` and ``bench/`` time: our call for each, and plain PyTorch's."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import fastvrf
from fastvrf.diagnostics.problems import Tensors

Run = Callable[[], tuple[Tensor, ...]]  # does a job, and returns its values and gradients

TITLES = {
    "gram": "Gram matrix",
    "predict": "fit and predict",
    "train": "forward and backward",
    "solve": "ridge solve",
}
TRAINED = ("x", "query", "mean", "std")  # the inputs whose gradients the train job takes


def as_run(function: Callable[..., Tensor], job: str, inputs: Tensors) -> Run:
    """Bind a function to a job's inputs. For the train job, the run also takes the gradients."""
    if job != "train":
        return lambda: (function(**inputs),)
    leaves = {name: inputs[name].detach().requires_grad_() for name in TRAINED}
    arguments = {name: tensor for name, tensor in inputs.items() if name != "grad"} | leaves

    def step() -> tuple[Tensor, ...]:
        out = function(**arguments)
        return out.detach(), *torch.autograd.grad(out, list(leaves.values()), inputs["grad"])

    return step


def ours(job: str, inputs: Tensors, backend: str | None = None, precision: str = "full") -> Run:
    """Return fastvrf's run of a job, by default on the native backend of the inputs' device."""
    backend = backend or inputs["y" if job == "solve" else "x"].device.type

    def predict(mean: Tensor, std: Tensor, draws: Tensor, **rest: Any) -> Tensor:
        bases = fastvrf.GaussianBases(mean, std, draws)
        return fastvrf.rff_krr(
            omega=bases, check=False, backend=backend, precision=precision, **rest
        )

    functions: dict[str, Callable[..., Tensor]] = {
        "gram": partial(fastvrf.rff_gram, backend=backend, precision=precision),
        "predict": predict,
        "train": predict,
        "solve": partial(fastvrf.krr_solve, check=False, backend=backend, precision=precision),
    }
    return as_run(functions[job], job, inputs)


def plain(job: str, inputs: Tensors) -> Run:
    """Return plain PyTorch's run of a job: the formulas as a researcher writes them."""
    functions: dict[str, Callable[..., Tensor]] = {
        "gram": _plain_gram,
        "predict": _plain_predict,
        "train": _plain_predict,
        "solve": by_cholesky_solve,
    }
    return as_run(functions[job], job, inputs)


def _plain_features(x: Tensor, omega: Tensor, bias: Tensor) -> Tensor:
    return math.sqrt(2 / len(bias)) * torch.cos(x @ omega.mT + bias)


def _plain_gram(x: Tensor, omega: Tensor, bias: Tensor) -> Tensor:
    features = _plain_features(x, omega, bias)
    return features @ features.mT


def _plain_predict(x: Tensor, y: Tensor, query: Tensor, bias: Tensor, **rest: Tensor) -> Tensor:
    omega = rest["mean"][:, None] + rest["std"][:, None] * rest["draws"]
    support = _plain_features(x, omega, bias)
    alpha = by_cholesky_solve(support @ support.mT, y, rest["ridge"])
    return _plain_features(query, omega, bias) @ support.mT @ alpha


def add_ridge(gram: Tensor, ridge: Tensor) -> Tensor:
    """Return gram + ridge · I."""
    return gram + ridge * torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)


def by_cholesky_solve(gram: Tensor, y: Tensor, ridge: Tensor) -> Tensor:
    """Solve (gram + ridge · I) α = y with ``torch.cholesky_solve``."""
    return torch.cholesky_solve(y, torch.linalg.cholesky_ex(add_ridge(gram, ridge)).L)
