"""fastvrf and its rivals. Each turns a job and its inputs into a call, if it does that job."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.machine import median_time
from fastvrf.cli.checks.jobs import Inputs, Run, as_run, by_cholesky_solve, ours, plain, system


def by_triangular_solves(gram: Tensor, y: Tensor, ridge: Tensor) -> Tensor:
    factor = torch.linalg.cholesky_ex(system(gram, ridge)).L
    half = torch.linalg.solve_triangular(factor, y, upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)


def _by_lu(gram: Tensor, y: Tensor, ridge: Tensor) -> Tensor:
    return torch.linalg.solve_ex(system(gram, ridge), y).result


def _tuned_gram(x: Tensor, omega: Tensor, bias: Tensor) -> Tensor:
    z = torch.baddbmm(bias, x, omega.mT).cos_()
    return (z @ z.mT).mul_(2 / len(bias))


def _tuned_predict(
    solve: Callable[..., Tensor], x: Tensor, y: Tensor, query: Tensor, **rest: Tensor
) -> Tensor:
    """Shared draws in one product that also adds both shifts, and predictions through weights."""
    mean, std, draws, bias, ridge = (rest[key] for key in ("mean", "std", "draws", "bias", "ridge"))
    columns = torch.cat([draws, torch.ones_like(bias)[:, None]], 1)

    def cosines(points: Tensor) -> Tensor:
        rows = torch.cat([points * std[:, None], points @ mean[..., None]], 2)
        phases = torch.addmm(bias, rows.flatten(0, 1), columns.T)
        z = phases.cos() if phases.requires_grad else phases.cos_()
        return z.unflatten(0, points.shape[:2])

    support, squared_scale = cosines(x), 2 / len(bias)
    alpha = solve(squared_scale * (support @ support.mT), y, ridge)
    return cosines(query) @ (squared_scale * alpha.mT @ support).mT


def _tuned_function(job: str, inputs: Inputs, capturable: bool) -> Callable[..., Tensor]:
    """With whichever solver is fastest on these inputs."""
    if job == "gram":
        return _tuned_gram
    # On a GPU the other two may go through MAGMA, which a CUDA graph cannot capture.
    solvers = [by_triangular_solves, *([] if capturable else [by_cholesky_solve, _by_lu])]
    functions = solvers if job == "solve" else [partial(_tuned_predict, s) for s in solvers]
    device = inputs["y"].device.type
    return min(functions, key=lambda function: median_time(as_run(function, job, inputs), device))


def tuned(job: str, inputs: Inputs, capturable: bool = False) -> Run:
    return as_run(_tuned_function(job, inputs, capturable), job, inputs)


def compiled(job: str, inputs: Inputs, capturable: bool = False) -> Run:
    torch.compiler.reset()  # or the cells would use up the limit on recompilations
    function = torch.compile(
        _tuned_function(job, inputs, capturable), dynamic=False, fullgraph=True
    )
    return as_run(function, job, inputs)


def gpytorch(job: str, inputs: Inputs) -> Run:
    """At the same number of features, but as cosine and sine pairs: timed, not checked."""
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


def scikit_learn(job: str, inputs: Inputs) -> Run | None:
    """One task at a time, on the CPU, with no gradients."""
    import numpy as np
    from sklearn.kernel_approximation import RBFSampler
    from sklearn.kernel_ridge import KernelRidge

    if job == "train" or any(tensor.is_cuda for tensor in inputs.values()):
        return None
    a = {key: tensor.numpy() for key, tensor in inputs.items()}

    def z(points: Any, omega: Any) -> Any:
        sampler = RBFSampler(n_components=len(omega))
        sampler.random_weights_, sampler.random_offset_ = omega.T, a["bias"]
        return sampler.transform(points)

    def fitted(gram: Any, task: int) -> Any:
        return KernelRidge(alpha=float(a["ridge"]), kernel="precomputed").fit(gram, a["y"][task])

    def one(task: int) -> Any:
        if job == "solve":
            return fitted(a["gram"][task], task).dual_coef_
        omega = a["omega"][task] if job == "gram" else a["mean"][task] + a["std"][task] * a["draws"]
        support = z(a["x"][task], omega)
        gram = support @ support.T
        if job == "gram":
            return gram
        return z(a["query"][task], omega) @ (support.T @ fitted(gram, task).dual_coef_)

    tasks = len(a["y" if job == "solve" else "x"])
    return lambda: (torch.from_numpy(np.stack([one(task) for task in range(tasks)])),)


# An entry whose name starts with "fastvrf" is timed, and is no rival.
RIVALS: dict[str, Callable[[str, Inputs], Run | None]] = {
    "fastvrf": ours,
    "fastvrf torch": partial(ours, backend="torch"),
    "plain": plain,
    "tuned": tuned,
    "compiled": compiled,
    "GPyTorch": gpytorch,
    "scikit-learn": scikit_learn,
}
# Those that a GPU also replays as a CUDA graph.
GRAPHED: dict[str, Callable[[str, Inputs], Run]] = {
    "fastvrf graph": ours,
    "tuned graph": partial(tuned, capturable=True),
    "compiled graph": partial(compiled, capturable=True),
}
