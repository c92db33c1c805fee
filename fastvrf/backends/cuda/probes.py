"""What the tuner runs: for each tile, a problem that it serves, and the answer in plain torch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf._accuracy import error_ratio
from fastvrf._triton import radial
from fastvrf._triton.backward import backward
from fastvrf._triton.distances import Points
from fastvrf._triton.features import cosine_pairs, features
from fastvrf._triton.gram import gram
from fastvrf._triton.halves import RUN
from fastvrf._triton.inputs import AnyInputs, Inputs, RoundedInputs, SplitDraws, SplitInputs
from fastvrf._triton.pair_product import pair_product
from fastvrf._triton.plan import Plan
from fastvrf._triton.predict import predict
from fastvrf._triton.product import product
from fastvrf._triton.split import halves


class ProbeSizes(NamedTuple):
    """The sizes of a probe's problem."""

    tasks: int
    n: int
    d: int
    bases: int
    outputs: int


# Few-shot shapes that fill a large card, with fewer tasks where sums should have to be split.
SIZES = {
    "features/small": ProbeSizes(512, 25, 256, 512, 5),
    "features/large": ProbeSizes(16, 500, 256, 2048, 100),
    "gram/small": ProbeSizes(128, 25, 256, 2048, 5),
    "gram/large": ProbeSizes(16, 100, 256, 16384, 20),
    "predict/small": ProbeSizes(32, 300, 256, 2048, 20),
    "predict/large": ProbeSizes(16, 1000, 256, 2048, 20),
    "backward/small": ProbeSizes(512, 25, 256, 512, 10),
    "backward/large": ProbeSizes(16, 500, 256, 2048, 20),
    "product/small": ProbeSizes(32, 100, 256, 8192, 20),
    "product/large": ProbeSizes(16, 500, 256, 2048, 100),
    "pair_product": ProbeSizes(16, 500, 256, 2048, 500),
    "radial/small": ProbeSizes(512, 25, 256, 75, 1),  # here the bases are the other points
    "radial/large": ProbeSizes(16, 500, 256, 1500, 1),
}


class Probe(NamedTuple):
    """A problem for one tile, with its right answers."""

    run: Callable[[Plan], list[Tensor]]  # launches the tile in every form that it serves
    plain: list[Tensor]  # the results in float32, on the CPU, where no TF32 flag reaches
    truth: list[Tensor]
    always_full: bool  # whether "fast" leaves its kernel as it is

    def error(self, results: list[Tensor], precision: str) -> float:
        """The worst error of the results, as a multiple of what the precision's bound allows."""
        if self.always_full:
            precision = "full"
        worst = 0.0
        for result, plain, truth in zip(results, self.plain, self.truth, strict=True):
            last = result[-1]
            if last.dtype == torch.float16:
                pairs = last.float().view(len(last), -1, 2, RUN.value)
                last = (pairs[:, :, 0] if precision == "fast" else pairs.sum(2)).flatten(1)
            worst = max(worst, error_ratio(last[:, : plain.shape[1]], plain, truth, precision))
        return worst


def probe(name: str, sizes: ProbeSizes, device: torch.device) -> Probe:
    """A random problem for the named tile. Its answers cover the last task only, for speed."""
    tasks, n, d, bases, outputs = sizes
    generator = torch.Generator(device).manual_seed(0)
    shapes = (n, d), (bases, d), (bases,), (n, outputs), (outputs, bases), (n, bases)
    tensors = [torch.randn(tasks, *shape, generator=generator, device=device) for shape in shapes]
    tensors[0] *= d**-0.5
    last = [tensor[-1].cpu() for tensor in tensors]
    return Probe(
        run=_launcher(name, *tensors),
        plain=_expected(name, *last),
        truth=_expected(name, *(tensor.double() for tensor in last)),
        always_full=name.startswith(("product", "radial")),
    )


def _launcher(name: str, *tensors: Tensor) -> Callable[[Plan], list[Tensor]]:
    """A function that launches the named tile's kernel, on operands that are split beforehand."""
    x, omega, bias, left, right, z = tensors
    raw: dict[str, AnyInputs] = {
        "full": Inputs.of(x, omega, bias, None, None),
        "fast": RoundedInputs.of(x, omega, bias, None, None),
    }
    split = SplitInputs.of(x, SplitDraws.of(omega), bias, None, None)

    def both(run: Callable[[Plan, AnyInputs], Tensor]) -> Callable[[Plan], list[Tensor]]:
        return lambda plan: [run(plan, raw[plan.precision]), run(plan, split)]

    def sweep(plan: Plan, as_pairs: bool, keep_slopes: bool) -> list[Tensor]:
        inputs = split if as_pairs else raw[plan.precision]
        totals = backward(plan, inputs, 1.0, left, right.mT, x.shape[2], True, keep_slopes)
        return [total for total in totals._replace(sums=None) if total is not None]

    match name.split("/"):
        case "features", _:
            stored = both(lambda plan, inputs: features(plan, inputs, 1.0))
            return lambda plan: stored(plan) + both(cosine_pairs)(plan)
        case "gram", _:
            return both(lambda plan, inputs: gram(plan, inputs, 1.0))
        case "predict", _:
            return both(lambda plan, inputs: predict(plan, inputs, 1.0, right.mT))
        case "backward", size:
            forms = [(True, False)]
            if size == "small":
                forms += [(False, True), (True, True)]
            return lambda plan: [total for form in forms for total in sweep(plan, *form)]
        case "product", "small":
            return lambda plan: [product(plan, z, right.mT), product(plan, left.mT, z)]
        case "product", "large":
            operands = (z, z.mT, True), (z, omega, False), (z.mT, x, False)
            return lambda plan: [product(plan, *each) for each in operands]
        case "radial", _:
            others = omega * x.shape[2] ** -0.5
            points = Points.of(x, others, torch.ones_like(x[:, 0]), None, narrow=False)
            return lambda plan: [radial.gram(plan, points, "rbf", symmetric=False, keep=False)[0]]
    a, a_terms = halves(z)
    b, b_terms = halves(right)
    return lambda plan: [pair_product(plan, a, b, 1.0, b_terms) * a_terms[..., :1]]


def _expected(name: str, *tensors: Tensor) -> list[Tensor]:
    """What ``_launcher`` should give for one task, in plain torch."""
    x, omega, bias, left, right, z = tensors
    phases = x @ omega.mT + bias
    cosines = phases.cos()
    match name.split("/"):
        case "features", _:
            return 4 * [cosines]
        case "gram", _:
            return 2 * [cosines @ cosines.mT]
        case "predict", _:
            return 2 * [cosines @ right.mT]
        case "backward", size:
            slopes = -phases.sin() * (left @ right)
            totals = [slopes @ omega, left.mT @ cosines]
            return totals if size == "large" else totals + 2 * [*totals, slopes]
        case "product", "small":
            return [z @ right.mT, left.mT @ z]
        case "product", "large":
            return [z @ z.mT, z @ omega, z.mT @ x]
        case "radial", _:
            others = omega * x.shape[1] ** -0.5
            squares = x.square().sum(1, keepdim=True) + others.square().sum(1) - 2 * x @ others.mT
            return [(-squares / 2).exp()]
    return [z @ right.mT]
