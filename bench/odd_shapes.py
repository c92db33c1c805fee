"""Calls of any operator at any shape, with fastvrf's run and straightforward torch's."""

import math
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fastvrf
from bench.rivals import straightforward
from fastvrf._accuracy import error_ratio
from fastvrf.covariances import RBF
from fastvrf.diagnostics.jobs import Run
from fastvrf.diagnostics.problems import RandomTensors, Tensors, in_float64
from fastvrf.engine.shapes import INPUTS

ARGUMENTS = {
    "rff_features": "x omega bias",
    "rff_gram": "x x2 omega bias",
    "rff_fit": "x y omega bias",
    "rff_predict": "query weights omega bias",
    "rff_krr": "x y query omega bias",
    "krr_solve": "gram y",
    "gram": "x x2",
    "gp_log_marginal": "x y",
    "gp_predict": "x y query",
}
LARGEST = {"T": 2048, "n": 2048, "m": 4096, "d": 1024, "D": 16384, "C": 1024}
MOST_TERMS, MOST_NUMBERS = 2e9, 2e7  # of a random shape, so that a few hundred take minutes
DRAWS = 16  # to pool, if one has too few numbers to meet the accuracy rule


class Shape(NamedTuple):
    """One call: its operator and sizes, and its choices as lists of words."""

    operator: str
    sizes: dict[str, int]  # by letter; a gram without m is that of x with itself
    shared: str = ""  # the tensors that have no task dimension
    trained: str = ""  # those whose gradients are timed too
    extras: str = ""  # any of gaussian, mask, jitter, far (phases near 1e4), float64, sincos, relu

    def __str__(self) -> str:
        sizes = ", ".join(f"{letter} {size}" for letter, size in self.sizes.items())
        choices = {"sharing": self.shared, "gradients of": self.trained, "with": self.extras}
        chosen = [f"{choice} {words}" for choice, words in choices.items() if words]
        return "; ".join([f"{self.operator} at {sizes}", *chosen])

    def names(self) -> list[str]:
        """List the call's tensors."""
        names = ARGUMENTS[self.operator].split()
        if "x2" in names and "m" not in self.sizes:
            names.remove("x2")
        if "gaussian" in self.extras:
            names += ["mean", "std"]
        return names

    def is_affordable(self) -> bool:
        """Say whether straightforward torch's work and memory are small, even with no sharing."""
        tasks, n, m, d, bases, outputs = (self.sizes.get(letter, 0) for letter in LARGEST)
        width = bases or d
        pairs = n * (n + m)
        solved = n if outputs else 0
        terms = (n + m) * bases * (d + outputs) + pairs * (width + outputs + solved)
        numbers = (n + m) * (d + bases + outputs) + bases * (d + outputs) + pairs
        return tasks * terms <= MOST_TERMS and tasks * numbers <= MOST_NUMBERS


def _letters(name: str) -> str:
    """Return the letters of a tensor's sizes."""
    return INPUTS[name].replace("F", "D")  # no call with weights has pairs of features


def _sized(operator: str, sizes: str, *rest: str) -> Shape:
    """Build a shape from sizes that are written as in "T8 n25"."""
    return Shape(operator, {size[0]: int(size[1:]) for size in sizes.split()}, *rest)


BASES = "omega bias"
COMMON = [
    _sized("rff_krr", "T128 n5 m5 d256 D1024 C5", BASES, BASES),
    _sized("rff_features", "T1024 n1 d256 D1024", BASES, BASES),
    _sized("rff_gram", "T256 n5 d256 D1024", BASES, BASES),
    _sized("rff_krr", "T64 n100 m300 d256 D1024 C1", f"x query {BASES}"),
    _sized("gp_predict", "T64 n200 m300 d16 C1", "x query"),
    _sized("gp_log_marginal", "T64 n200 d16 C1", "x"),
    _sized("krr_solve", "T64 n200 C1", "gram"),
    _sized("rff_krr", "T64 n10 m1000 d256 D1024 C1", f"query {BASES}"),
    _sized("rff_krr", "T4 n25 m75 d256 D1024 C1000", BASES),
    _sized("rff_krr", "T4 n25 m75 d256 D1024 C1000", BASES, "x query"),
    _sized("krr_solve", "T1 n1024 C5", "", "", "jitter"),
    _sized("krr_solve", "T1 n4096 C5"),
    _sized("rff_features", "T1 n1 d1024 D16384", BASES),
    _sized("rff_features", "T2000 n1 d256 D1024", BASES),
    _sized("rff_features", "T1 n1000 d16 D1024", BASES, "", "far"),
    _sized("rff_krr", "T8 n25 m75 d256 D512 C5", BASES, "", "gaussian mask"),
    _sized("rff_gram", "T8 n25 m75 d256 D512", BASES),
    _sized("rff_krr", "T6 n100 m300 d256 D1024 C20", BASES, "", "sincos"),
    _sized("rff_krr", "T6 n100 m300 d256 D1024 C20", BASES, "x query", "sincos"),
    _sized("rff_krr", "T1 n500 m1500 d768 D10000 C100", BASES, "", "relu"),
    _sized("gp_predict", "T8 n25 m75 d64 C5"),
    _sized("gp_predict", "T1 n500 m1500 d256 C5"),
]


def random_shapes(seed: int) -> Iterator[Shape]:
    """Yield calls whose sizes are log-uniform from 1, and are drawn again if too large."""
    choose = random.Random(seed)

    def some(names: list[str], chance: float) -> str:
        return " ".join(name for name in names if choose.random() < chance)

    while True:
        operator = choose.choice(list(ARGUMENTS))
        names = [n for n in ARGUMENTS[operator].split() if n != "x2" or choose.random() < 0.5]
        letters = "T" + "".join(map(_letters, names))
        extras = ["float64"]
        if "omega" in names:
            extras.append("gaussian")
        if "y" in names:
            extras += ["mask", "jitter"]
        shape = Shape(operator, {}, extras=some(extras, 0.25))
        while not shape.sizes or not shape.is_affordable():
            sizes = {c: int(LARGEST[c] ** choose.random()) for c in LARGEST if c in letters}
            shape = shape._replace(sizes=sizes)
        shared = some([name for name in shape.names() if name not in BASES.split()], 0.25)
        if "omega" in names and choose.random() < 0.75:
            shared = f"{shared} {BASES}".strip()
        if set(shared.split()) != set(shape.names()):
            trained = some(shape.names(), 0.5) if choose.random() < 0.5 else ""
            yield shape._replace(shared=shared, trained=trained)


def inputs(shape: Shape, seed: int, device: str) -> Tensors:
    """Draw a call's tensors."""
    source = RandomTensors(seed)
    dtype = torch.float64 if "float64" in shape.extras else torch.float32
    tensors = {name: _draw(source, shape, name).to(device, dtype) for name in shape.names()}
    if "mask" in shape.extras:
        mask = source.uniform(shape.sizes["T"], shape.sizes["n"]) < 0.8
        tensors["mask"] = mask.to(device)
    return tensors


def _draw(source: RandomTensors, shape: Shape, name: str) -> Tensor:
    tasks = [] if name in shape.shared.split() else [shape.sizes["T"]]
    normal = source.normal(*tasks, *(shape.sizes[letter] for letter in _letters(name)))
    width = normal.shape[-1]
    match name:
        case "x" | "x2" | "query":
            length = 1e4 if "far" in shape.extras else 1
            return normal * (length / math.sqrt(width))
        case "gram":
            products = normal @ normal.mT  # whose two triangles may be rounded differently
            return (products + products.mT) / (2 * width)
        case "bias":
            return 3 * normal % math.tau
        case "std":
            return normal.sigmoid()
    return normal


def ours(shape: Shape, tensors: Tensors) -> Run:
    """Return fastvrf's run of a call."""
    return _as_run(partial(_call_fastvrf, shape), shape, tensors)


def rival(shape: Shape, tensors: Tensors) -> Run:
    """Return straightforward torch's run of a call."""
    return _as_run(getattr(straightforward, shape.operator), shape, tensors)


def _call_fastvrf(shape: Shape, **tensors: Any) -> Tensor | tuple[Tensor, ...]:
    if "mean" in tensors:
        mean, std = tensors.pop("mean"), tensors.pop("std")
        tensors["omega"] = fastvrf.GaussianBases(mean, std, tensors["omega"])
    if "omega" not in tensors and "gram" not in tensors:
        tensors["covariance"] = RBF(straightforward.LENGTHSCALE)
    if "y" in tensors:
        tensors["noise_variance" if "covariance" in tensors else "ridge"] = straightforward.RIDGE
        tensors |= {"check": False, "jitter": 1e-6 if "jitter" in shape.extras else 0.0}
    return getattr(fastvrf, shape.operator)(**tensors)


def _as_run(function: Callable[..., Any], shape: Shape, tensors: Tensors) -> Run:
    """Bind a function, so that it gives its outputs and the gradients that the call asks for."""
    for activation in {"sincos", "relu"}.intersection(shape.extras.split()):
        function = partial(function, activation=activation)
    leaves = {name: tensors[name].detach().requires_grad_() for name in shape.trained.split()}
    given = tensors | leaves
    grads: list[Tensor] = []  # of the outputs, drawn at the first call

    def run() -> tuple[Tensor, ...]:
        outputs = function(**given)
        outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
        used = [output for output in outputs if output.requires_grad]
        if not used:
            return tuple(outputs)
        if not grads:
            source = RandomTensors()
            grads.extend(source.normal(*output.shape).to(output) for output in used)
        return *outputs, *torch.autograd.grad(used, list(leaves.values()), grads)

    return run


def error(shape: Shape, device: str) -> float:
    """Return the worst of our results' errors, over what the accuracy rule allows.

    While that is above 1, the results of further draws are pooled with those so far.
    """
    own, plain, truth = [], [], []  # each draw's results
    for seed in range(DRAWS):
        tensors = inputs(shape, seed, device)
        own.append(ours(shape, tensors)())
        plain.append(rival(shape, tensors)())
        truth.append(rival(shape, in_float64(tensors))())
        pooled = zip(_pool(own), _pool(plain), _pool(truth), strict=True)
        worst = max(error_ratio(*results) for results in pooled)
        if worst <= 1:
            break
    return worst


def _pool(draws: list[tuple[Tensor, ...]]) -> list[Tensor]:
    """Stack each result over the draws."""
    return [torch.stack(results) for results in zip(*draws, strict=True)]
