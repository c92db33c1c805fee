"""The strongest rivals: torch given our algebra, eager or compiled, in each kind of arithmetic."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from fastvrf.diagnostics.jobs import Run, add_ridge, as_run, by_cholesky_solve
from fastvrf.diagnostics.problems import Tensors
from fastvrf.diagnostics.timer import estimate_seconds

Function = Callable[..., Tensor]
Arithmetic = Literal["float32", "TF32", "bfloat16"]
ALIGNMENT = 8  # tensor cores read rows whose length is a multiple of 16 bytes fastest


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """Set TF32 for a GPU's matrix products, and then put it back.

    This flag also sets ``fp32_precision``. The other way round, torch raises on reading the flag.
    """
    matmul = torch.backends.cuda.matmul
    before = matmul.allow_tf32
    matmul.allow_tf32 = allowed
    try:
        yield
    finally:
        matmul.allow_tf32 = before


def by_triangular_solves(gram: Tensor, y: Tensor, ridge: Tensor) -> Tensor:
    """Solve the ridge system with a Cholesky factor and two triangular solves."""
    factor = torch.linalg.cholesky_ex(add_ridge(gram, ridge)).L
    half = torch.linalg.solve_triangular(factor, y, upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)


def _by_lu(gram: Tensor, y: Tensor, ridge: Tensor) -> Tensor:
    return torch.linalg.solve_ex(add_ridge(gram, ridge), y).result


class Variant(NamedTuple):
    """The choices that are made by timing."""

    solve: Function
    padded: bool  # whether the inner size of d + 1 is filled up with zeros


def _gram(on_gpu: bool, x: Tensor, omega: Tensor, bias: Tensor) -> Tensor:
    # Inductor folds a plain sum into the cosine. In torch 2.11 it keeps baddbmm, which writes the
    # bias into the phases and reads it back.
    phases = (x @ omega.mT).add_(bias) if on_gpu else torch.baddbmm(bias, x, omega.mT)
    z = phases.cos_()
    return (z @ z.mT).float().mul_(2 / len(bias))


def _predict(variant: Variant, x: Tensor, y: Tensor, query: Tensor, **rest: Tensor) -> Tensor:
    """Predict with shared draws, in one product that also adds both shifts, and by weights."""
    mean, std, draws, bias, ridge = (rest[key] for key in ("mean", "std", "draws", "bias", "ridge"))

    def joined(wide: Tensor, column: Tensor) -> Tensor:
        if variant.padded:
            column = torch.nn.functional.pad(column, (0, -(wide.shape[-1] + 1) % ALIGNMENT))
        return torch.cat([wide, column], -1)

    columns = joined(draws, torch.ones_like(bias)[:, None])

    def cosines(points: Tensor) -> Tensor:
        rows = joined(points * std[:, None], points @ mean[..., None])
        phases = torch.addmm(bias, rows.flatten(0, 1), columns.T)
        z = phases.cos() if phases.requires_grad else phases.cos_()
        return z.unflatten(0, points.shape[:2])

    support = cosines(x)
    squared_scale = 2 / len(bias)
    alpha = variant.solve(squared_scale * (support @ support.mT).float(), y, ridge)
    return (cosines(query) @ (squared_scale * alpha.mT @ support).mT).float()


class Tuned:
    """The tuned calls for one job's inputs, which share their timings and their compiled code.

    Args:
        compiler: the backend of ``torch.compile``.
    """

    def __init__(self, job: str, inputs: Tensors, compiler: str = "inductor") -> None:
        self.job = job
        self.inputs = inputs
        self.compiler = compiler
        self.device = next(iter(inputs.values())).device.type
        self._compiled: dict[tuple[Variant | None, Arithmetic], Function] = {}

    def eager(self, capturable: bool = False) -> Run:
        """Return the fastest eager run, or the fastest that a CUDA graph can capture."""
        function = self._function(self._fastest("float32", capturable))
        return as_run(function, self.job, self.inputs)

    def compiled(self, arithmetic: Arithmetic, capturable: bool = False) -> Run:
        """Return the compiled run. TF32 is a global flag, so call it inside ``tf32(True)``."""
        variant = self._fastest(arithmetic, capturable)
        if (variant, arithmetic) not in self._compiled:
            self._compiled[variant, arithmetic] = self._compile(variant, arithmetic)
        return as_run(self._compiled[variant, arithmetic], self.job, self.inputs)

    def _function(self, variant: Variant | None) -> Function:
        if variant is None:
            return partial(_gram, self.device == "cuda")
        return variant.solve if self.job == "solve" else partial(_predict, variant)

    def _compile(self, variant: Variant | None, arithmetic: Arithmetic) -> Function:
        function = self._function(variant)
        device = self.device

        def call(**tensors: Tensor) -> Tensor:
            if arithmetic != "bfloat16":
                return function(**tensors)
            with torch.autocast(device, torch.bfloat16):
                return function(**tensors)

        # Dynamo keeps its guards, and counts recompilations, by code object. Sharing one, the
        # rivals would try each other's guards, and soon reach the limit.
        call.__code__ = call.__code__.replace()
        return torch.compile(call, backend=self.compiler, dynamic=False, fullgraph=True)

    def _fastest(self, arithmetic: Arithmetic, capturable: bool) -> Variant | None:
        """Choose the variant for this arithmetic. A gram has none."""
        if self.job == "gram":
            return None
        variants = list(self._seconds)
        if capturable:  # the others may go through MAGMA, which a CUDA graph cannot capture
            variants = [variant for variant in variants if variant.solve is by_triangular_solves]
        best = min(variants, key=self._seconds.__getitem__)
        if arithmetic == "float32":
            return best
        return best._replace(padded=self._may_pad())

    def _may_pad(self) -> bool:
        """Say whether padding could help: only a GPU's products gain from it."""
        return self.device == "cuda" and self.job != "solve"

    @cached_property
    def _seconds(self) -> dict[Variant, float]:
        """The eager time of each variant, in float32."""
        seconds = {}
        for solve in (by_triangular_solves, by_cholesky_solve, _by_lu):
            for padded in (False, True) if self._may_pad() else (False,):
                variant = Variant(solve, padded)
                run = as_run(self._function(variant), self.job, self.inputs)
                with tf32(False):
                    seconds[variant] = estimate_seconds(run, self.device, 0.15)
        return seconds
