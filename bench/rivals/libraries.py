"""The rivals from other libraries. Each turns a job and its inputs into a call."""

from typing import Any

import torch
from torch import Tensor

from fastvrf.diagnostics.jobs import Run, as_run
from fastvrf.diagnostics.problems import Tensors


def gpytorch(job: str, inputs: Tensors) -> Run:
    """Do a job at the same number of features, as cosine and sine pairs: timed, not checked."""
    import gpytorch
    from linear_operator import to_linear_operator

    def solved(gram: Any, y: Tensor, ridge: Tensor) -> Tensor:
        with gpytorch.settings.fast_computations(solves=False):  # exact, as ours is
            return to_linear_operator(gram).add_diagonal(ridge).solve(y)

    if job == "solve":
        return as_run(solved, job, inputs)
    tasks, _, width = inputs["x"].shape
    kernel = gpytorch.kernels.RFFKernel(
        len(inputs["bias"]) // 2, num_dims=width, ard_num_dims=width, batch_shape=(tasks,)
    )
    kernel.to(inputs["x"].device).requires_grad_(False)

    def predict(x: Tensor, y: Tensor, query: Tensor, **rest: Tensor) -> Tensor:
        x, query = (p * rest["std"][:, None] + rest["mean"][:, None] for p in (x, query))
        return kernel(query, x) @ solved(kernel(x).evaluate_kernel(), y, rest["ridge"])

    return as_run((lambda x, **_: kernel(x).to_dense()) if job == "gram" else predict, job, inputs)


def scikit_learn(job: str, inputs: Tensors) -> Run:
    """Do a job one task at a time, on the CPU, with no gradients."""
    import numpy as np
    from sklearn.kernel_approximation import RBFSampler
    from sklearn.kernel_ridge import KernelRidge

    arrays = {key: tensor.numpy() for key, tensor in inputs.items()}

    def features(points: Any, omega: Any) -> Any:
        sampler = RBFSampler(n_components=len(omega))
        sampler.random_weights_ = omega.T
        sampler.random_offset_ = arrays["bias"]
        return sampler.transform(points)

    def fitted(gram: Any, task: int) -> Any:
        return KernelRidge(alpha=float(arrays["ridge"]), kernel="precomputed").fit(
            gram, arrays["y"][task]
        )

    def one_task(task: int) -> Any:
        if job == "solve":
            return fitted(arrays["gram"][task], task).dual_coef_
        if job == "gram":
            omega = arrays["omega"][task]
        else:
            omega = arrays["mean"][task] + arrays["std"][task] * arrays["draws"]
        support = features(arrays["x"][task], omega)
        gram = support @ support.T
        if job == "gram":
            return gram
        return features(arrays["query"][task], omega) @ (support.T @ fitted(gram, task).dual_coef_)

    tasks = len(arrays["y" if job == "solve" else "x"])
    return lambda: (torch.from_numpy(np.stack([one_task(task) for task in range(tasks)])),)
