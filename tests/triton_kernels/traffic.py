"""A job's launches on an H100, and the bytes of their operands: planned, and not run."""

import math
from collections.abc import Callable
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import fastvrf
from bench.workloads import Workload
from fastvrf._triton.matrix import Matrix
from fastvrf.backends import BACKENDS
from fastvrf.engine.interface import Solution
from tests.triton_kernels.simulated import PROCESSORS, ImaginaryBackend


class Traffic(TorchDispatchMode):
    """Counts torch's operations too, and stands in for the solver, whose call counts as one."""

    launches = bytes = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not func.is_view and "empty" not in func.__name__:
            self.note(args, result)
        return result

    def note(self, *operands) -> None:
        """A tensor counts once for each time that it is named, and a broadcast as what it holds."""
        self.launches += 1
        for t in _tensors(operands):
            sizes = (size for size, stride in zip(t.shape, t.stride(), strict=True) if stride)
            self.bytes += math.prod(sizes) * t.itemsize

    def solve(self, gram, y, ridge, *options) -> Solution:
        logdet, info, jitter = (ridge.new_empty(len(y), dtype=t) for t in (None, torch.int32, None))
        solution = Solution(torch.empty_like(y), logdet, info, jitter, gram)
        self.note(gram, y, solution)
        return solution

    def substitute(self, factor, y):
        self.note(factor, y, y)
        return torch.empty_like(y)


def _tensors(value) -> list[Tensor]:
    if isinstance(value, Matrix):
        return [value.start] if value.rows else []
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def traffic(job: str, workload: Workload, each: Callable = lambda launch: None) -> Traffic:
    """Of gram, predict or train. ``each`` is given every launch of a Triton kernel."""
    _, tasks, n, m, d, bases, outputs = workload
    shapes = (n, d), (m, d), (d,), (d,)
    leaves = [torch.empty(tasks, *shape, requires_grad=job == "train") for shape in shapes]
    x, query, mean, std = leaves
    y, bias, ridge = torch.empty(tasks, n, outputs), torch.empty(bases), torch.ones(tasks)
    omega = fastvrf.GaussianBases(mean, std, torch.empty(bases, d))
    backend = ImaginaryBackend(90, PROCESSORS[90])
    backend.calls_before_recording = 1
    backend.solver = counter = Traffic()

    def submit(launch) -> None:
        counter.note(launch.arguments)
        given = dict(zip(launch.kernel.arg_names, launch.arguments, strict=False))
        if "totals" in given and given["totals"].right.rows:  # too large to stay in the cache
            visits = math.ceil(given["point_steps"] / given["stack"]) + (given["stack"] > 1)
            counter.bytes += 2 * (visits - 1) * given["totals"].right.start.nbytes
        each(launch)

    def counted(*arguments, run=backend.run):  # from outside, a mode sees a pass as one operation
        with counter, mock.patch("fastvrf._triton.launch.submit", submit):
            return run(*arguments)

    backend.run = counted
    with mock.patch.dict(BACKENDS, cuda=backend):
        if job == "gram":
            fastvrf.rff_gram(x, torch.empty(tasks, bases, d), bias, backend="cuda")
        else:
            result = fastvrf.rff_krr(x, y, query, omega, bias, ridge, check=False, backend="cuda")
        if job == "train":
            torch.autograd.grad(result, leaves, torch.empty_like(result))
    return counter
