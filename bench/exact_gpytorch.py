"""The marginal likelihood in GPyTorch: a process for each class, and its ways to batch them."""

import functools
import itertools

import gpytorch
import torch
from gpytorch.constraints import GreaterThan
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import LinearKernel, RBFKernel, ScaleKernel
from torch import Tensor

from bench.exact import NOISE, Cell
from bench.machine import median_time
from fastvrf.diagnostics.jobs import Inputs, Run


class Process(gpytorch.models.ExactGP):
    """Parameters have no transform, so that their gradients are ours, and less work."""

    def __init__(self, t: Inputs, y: Tensor, batch: tuple[int, ...] = ()) -> None:
        super().__init__(t["x"], y, gpytorch.likelihoods.GaussianLikelihood())
        options = {"batch_shape": torch.Size(batch)}
        raw = GreaterThan(0, transform=None)
        rbf = "lengthscale" in t
        base = RBFKernel(lengthscale_constraint=raw, **options) if rbf else LinearKernel()
        self.kernel = ScaleKernel(base, outputscale_constraint=raw, **options)
        self.to(t["x"].device)
        self.likelihood.noise, self.kernel.outputscale = NOISE, t["scale"].expand(batch)
        base.initialize(**({"lengthscale": t["lengthscale"]} if rbf else {"variance": 1.0}))
        self.requires_grad_(False)
        self.trained = [*([base.raw_lengthscale] if rbf else []), self.kernel.raw_outputscale]
        for parameter in self.trained:
            parameter.requires_grad_()
        self.objective = (gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self),)

    def forward(self, x: Tensor) -> MultivariateNormal:
        return MultivariateNormal(x.new_zeros(*self.kernel.batch_shape, len(x)), self.kernel(x))

    def log_marginal(self, x: Tensor) -> Tensor:
        self.set_train_data(x, strict=False)
        return len(x) * self.objective[0](self(x), self.train_targets).sum()


def _run(cell: Cell, t: Inputs, processes: list[Process], fast: bool) -> Run:
    x = t["x"].detach().requires_grad_()
    trained = [parameter for process in processes for parameter in process.trained]
    each = len(processes[0].trained)

    def step() -> tuple[Tensor, ...]:
        points = torch.nn.functional.normalize(x, dim=-1) if cell.covariance == "cosine" else x
        with gpytorch.settings.fast_computations(log_prob=fast), gpytorch.settings.debug(False):
            total = sum(process.log_marginal(points) for process in processes)
            of_x, *rest = torch.autograd.grad(total, [x, *trained], t["grad"])
        return total.detach(), of_x, *(torch.stack(rest[k::each]).sum() for k in range(each))

    return step


def _fastest(cell: Cell, t: Inputs, forms: list[list[Process]]) -> Run:
    """Both of its routes to a log density are exact at this size."""
    runs = [_run(cell, t, form, fast) for form, fast in itertools.product(forms, (False, True))]
    return min(runs, key=functools.partial(median_time, device=t["x"].device.type))


def per_class(cell: Cell, t: Inputs) -> Run:
    """As in the code released with Deep Kernel Transfer."""
    return _fastest(cell, t, [[Process(t, y) for y in t["y"].mT.contiguous()]])


def batched(cell: Cell, t: Inputs) -> Run:
    """One covariance for a batch of targets, or a batch of covariances."""
    y = t["y"].mT.contiguous()
    return _fastest(cell, t, [[Process(t, y)], [Process(t, y, (cell.C,))]])
