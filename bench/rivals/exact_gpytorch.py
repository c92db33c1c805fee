"""The marginal likelihood in GPyTorch: a process for each class, and its ways to batch them."""

import functools
import itertools

import gpytorch
import torch
from gpytorch.constraints import GreaterThan
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import LinearKernel, RBFKernel, ScaleKernel
from torch import Tensor

from bench.exact import NOISE, ExactCell
from fastvrf.diagnostics.jobs import Run
from fastvrf.diagnostics.problems import Tensors
from fastvrf.diagnostics.timer import estimate_seconds


class Process(gpytorch.models.ExactGP):
    """An exact process. Its parameters have no transform, so their gradients are ours."""

    def __init__(self, inputs: Tensors, y: Tensor, batch: tuple[int, ...] = ()) -> None:
        super().__init__(inputs["x"], y, gpytorch.likelihoods.GaussianLikelihood())
        options = {"batch_shape": torch.Size(batch)}
        raw = GreaterThan(0, transform=None)
        rbf = "lengthscale" in inputs
        base = RBFKernel(lengthscale_constraint=raw, **options) if rbf else LinearKernel()
        self.kernel = ScaleKernel(base, outputscale_constraint=raw, **options)
        self.to(inputs["x"].device)
        self.likelihood.noise = NOISE
        self.kernel.outputscale = inputs["scale"].expand(batch)
        base.initialize(**({"lengthscale": inputs["lengthscale"]} if rbf else {"variance": 1.0}))
        self.requires_grad_(False)
        self.trained = [*([base.raw_lengthscale] if rbf else []), self.kernel.raw_outputscale]
        for parameter in self.trained:
            parameter.requires_grad_()
        # In a tuple, so that the module does not become its own descendant.
        self.objective = (gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self),)

    def forward(self, x: Tensor) -> MultivariateNormal:
        return MultivariateNormal(x.new_zeros(*self.kernel.batch_shape, len(x)), self.kernel(x))

    def log_marginal(self, x: Tensor) -> Tensor:
        self.set_train_data(x, strict=False)
        return len(x) * self.objective[0](self(x), self.train_targets).sum()


def _run(cell: ExactCell, inputs: Tensors, processes: list[Process], fast: bool) -> Run:
    """Sum the processes' log marginals, with the gradients of x and of each shared parameter."""
    x = inputs["x"].detach().requires_grad_()
    trained = [parameter for process in processes for parameter in process.trained]
    each = len(processes[0].trained)

    def step() -> tuple[Tensor, ...]:
        points = torch.nn.functional.normalize(x, dim=-1) if cell.covariance == "cosine" else x
        with gpytorch.settings.fast_computations(log_prob=fast), gpytorch.settings.debug(False):
            total = sum(process.log_marginal(points) for process in processes)
            of_x, *rest = torch.autograd.grad(total, [x, *trained], inputs["grad"])
        return total.detach(), of_x, *(torch.stack(rest[k::each]).sum() for k in range(each))

    return step


def _fastest(cell: ExactCell, inputs: Tensors, forms: list[list[Process]]) -> Run:
    """Return the fastest of these forms, by either route to a log density. Both are exact here."""
    runs = [
        _run(cell, inputs, form, fast) for form, fast in itertools.product(forms, (False, True))
    ]
    return min(runs, key=functools.partial(estimate_seconds, device=inputs["x"].device.type))


def per_class(cell: ExactCell, inputs: Tensors) -> Run:
    """Give each class its own process, as the code released with Deep Kernel Transfer does."""
    return _fastest(cell, inputs, [[Process(inputs, y) for y in inputs["y"].mT.contiguous()]])


def batched(cell: ExactCell, inputs: Tensors) -> Run:
    """Batch the targets under one covariance, or batch the covariances, whichever is faster."""
    y = inputs["y"].mT.contiguous()
    return _fastest(cell, inputs, [[Process(inputs, y)], [Process(inputs, y, (cell.C,))]])
