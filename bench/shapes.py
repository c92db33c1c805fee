"""Shapes off the benchmark, each against straightforward torch: random ones, or those of note."""

import argparse
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fastvrf
from bench import machine, straightforward
from fastvrf._accuracy import error_ratio
from fastvrf.covariances import RBF
from fastvrf.diagnostics.memory import warm_allocator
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
MOST_TERMS, MOST_NUMBERS = 2e9, 2e7  # of a random case, so that a few hundred take minutes
NOTICED = 2e-4  # seconds, below which a call is mostly Python
LIMIT, MEAN = 1.2, 2  # the targets: our time over torch's in any case, and the mean speed-up
DRAWS = 16  # to pool, if one has too few numbers to meet the accuracy rule
Run = Callable[[], tuple[Tensor, ...]]


class Case(NamedTuple):
    operator: str
    sizes: dict[str, int]  # by letter; a gram without m is that of x with itself
    shared: str = ""  # the tensors that have no task dimension
    trained: str = ""  # those whose gradients are timed too
    extras: str = ""  # any of gaussian, mask, jitter, far (phases near 1e4), float64, sincos, relu

    def __str__(self) -> str:
        sizes = ", ".join(f"{letter} {size:,}" for letter, size in self.sizes.items())
        return " | ".join([f"`{self.operator}`", sizes, *self[2:]])

    def names(self) -> list[str]:
        names = [n for n in ARGUMENTS[self.operator].split() if n != "x2" or "m" in self.sizes]
        return names + ["mean", "std"] * ("gaussian" in self.extras)

    def is_affordable(self) -> bool:
        """By bounds on the work and memory of straightforward torch, if nothing were shared."""
        tasks, n, m, d, bases, outputs = (self.sizes.get(letter, 0) for letter in LARGEST)
        width, pairs = bases or d, n * (n + m)
        terms = (n + m) * bases * (d + outputs) + pairs * (width + outputs + n * bool(outputs))
        numbers = (n + m) * (d + bases + outputs) + bases * (d + outputs) + pairs
        return tasks * terms <= MOST_TERMS and tasks * numbers <= MOST_NUMBERS


def _letters(name: str) -> str:
    return INPUTS[name].replace("F", "D")  # no case with weights has pairs


def _sized(operator: str, sizes: str, *rest: str) -> Case:
    return Case(operator, {size[0]: int(size[1:]) for size in sizes.split()}, *rest)


BASES = "omega bias"
OF_NOTE = [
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


def random_cases(seed: int) -> Iterator[Case]:
    """Sizes are log-uniform from 1, and a case that is too large is drawn again."""
    choose = random.Random(seed)

    def some(names: list[str], chance: float) -> str:
        return " ".join(name for name in names if choose.random() < chance)

    while True:
        operator = choose.choice(list(ARGUMENTS))
        names = [n for n in ARGUMENTS[operator].split() if n != "x2" or choose.random() < 0.5]
        letters = "T" + "".join(map(_letters, names))
        extras = ["float64"] + ["gaussian"] * ("omega" in names)
        extras += ["mask", "jitter"] * ("y" in names)
        case = Case(operator, {}, extras=some(extras, 0.25))
        while not case.sizes or not case.is_affordable():
            sizes = {c: int(LARGEST[c] ** choose.random()) for c in LARGEST if c in letters}
            case = case._replace(sizes=sizes)
        shared = some([name for name in case.names() if name not in BASES.split()], 0.25)
        if "omega" in names and choose.random() < 0.75:
            shared = f"{shared} {BASES}".strip()
        if set(shared.split()) != set(case.names()):
            trained = some(case.names(), 0.5) if choose.random() < 0.5 else ""
            yield case._replace(shared=shared, trained=trained)


def inputs(case: Case, seed: int, device: str) -> dict[str, Tensor]:
    generator, tensors = torch.Generator().manual_seed(seed), {}
    for name in case.names():
        tasks = [] if name in case.shared.split() else [case.sizes["T"]]
        normal = torch.randn(tasks + [case.sizes[c] for c in _letters(name)], generator=generator)
        if name in ("x", "x2", "query"):
            normal *= (1e4 if "far" in case.extras else 1) / math.sqrt(normal.shape[-1])
        elif name == "gram":
            products = normal @ normal.mT  # whose two triangles may be rounded differently
            normal = (products + products.mT) / (2 * normal.shape[-1])
        tensors[name] = {"bias": 3 * normal % math.tau, "std": normal.sigmoid()}.get(name, normal)
    dtype = torch.float64 if "float64" in case.extras else torch.float32
    tensors = {name: tensor.to(device, dtype) for name, tensor in tensors.items()}
    if "mask" in case.extras:
        mask = torch.rand(case.sizes["T"], case.sizes["n"], generator=generator) < 0.8
        tensors["mask"] = mask.to(device)
    return tensors


def _ours(case: Case, **tensors: Any) -> Tensor | tuple[Tensor, ...]:
    if "mean" in tensors:
        mean, std = tensors.pop("mean"), tensors.pop("std")
        tensors["omega"] = fastvrf.GaussianBases(mean, std, tensors["omega"])
    if "omega" not in tensors and "gram" not in tensors:
        tensors["covariance"] = RBF(straightforward.LENGTHSCALE)
    if "y" in tensors:
        tensors["noise_variance" if "covariance" in tensors else "ridge"] = straightforward.RIDGE
        tensors |= {"check": False, "jitter": 1e-6 * ("jitter" in case.extras)}
    return getattr(fastvrf, case.operator)(**tensors)


def as_run(case: Case, tensors: dict[str, Tensor], ours: bool) -> Run:
    """It gives the outputs, and the gradients that the case asks for."""
    function = partial(_ours, case) if ours else getattr(straightforward, case.operator)
    for activation in {"sincos", "relu"}.intersection(case.extras.split()):
        function = partial(function, activation=activation)
    leaves = {name: tensors[name].detach().requires_grad_() for name in case.trained.split()}
    given, grads = tensors | leaves, []

    def run() -> tuple[Tensor, ...]:
        outputs = function(**given)
        outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
        used = [output for output in outputs if output.requires_grad]
        if not used:
            return tuple(outputs)
        if not grads:
            generator = torch.Generator().manual_seed(0)
            grads.extend(torch.randn(t.shape, generator=generator).to(t) for t in used)
        return *outputs, *torch.autograd.grad(used, list(leaves.values()), grads)

    return run


def error(case: Case, device: str) -> float:
    """The worst of our results' errors, over what the accuracy rule allows."""
    draws = []
    for seed in range(DRAWS):
        tensors = inputs(case, seed, device)
        doubles = {n: t.double() if t.is_floating_point() else t for n, t in tensors.items()}
        runs = as_run(case, tensors, True), *(as_run(case, t, False) for t in (tensors, doubles))
        draws.append(list(zip(*(run() for run in runs), strict=True)))
        pooled = (
            map(torch.stack, zip(*result, strict=True)) for result in zip(*draws, strict=True)
        )
        if (worst := max(error_ratio(*sides) for sides in pooled)) <= 1:
            break
    return worst


def times(case: Case, device: str, seconds: float, clock: Callable[[], float]) -> list[float]:
    """Our median and that of torch."""
    tensors = inputs(case, 0, device)
    runs = [machine.synchronised(as_run(case, tensors, ours), device) for ours in (True, False)]
    return machine.in_turns(runs, 3, clock, seconds)


def report(rows: list[tuple[Case, float, float]], most: int) -> str:
    lines = ["| call | sizes | shared | gradients | with | ours, ms | torch, ms | speed-up |"]
    lines.append("| --- " * 8 + "|")
    for case, ours, theirs in sorted(rows, key=lambda row: row[2] / row[1])[:most]:
        lines.append(f"| {case} | {1e3 * ours:.3g} | {1e3 * theirs:.3g} | {theirs / ours:.2f}× |")
    mean = statistics.geometric_mean(theirs / ours for _, ours, theirs in rows)
    noticed = [ours / theirs for _, ours, theirs in rows if ours > NOTICED]
    slow, twice = (sum(ratio > limit for ratio in noticed) for limit in (LIMIT, 2))
    return "\n".join(lines) + (
        f"\n\nThe geometric mean of {len(rows)} speed-ups is {mean:.2f}× (target {MEAN}). Of the "
        f"{len(noticed)} calls over {1e3 * NOTICED} ms, {slow} take over "
        f"{LIMIT} times torch's time (target 0), and {twice} over twice."
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.shapes", description=__doc__)
    parser.add_argument("--of-note", action="store_true", help="in place of random shapes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--worst", type=int, default=20, help="how many to list")
    parser.add_argument("--seconds", type=float, default=0.2, help="of timing for each shape")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--process-time", action="store_true", help="for one thread on a busy CPU")
    args = parser.parse_args()
    if args.count < 1:
        parser.error("--count must be at least 1")
    if args.process_time and (args.device != "cpu" or torch.get_num_threads() > 1):
        parser.error("--process-time needs the CPU, and OMP_NUM_THREADS=1")
    clock = time.process_time if args.process_time else time.perf_counter
    warm_allocator()
    rows, wrong = [], []
    for case in islice(OF_NOTE if args.of_note else random_cases(args.seed), args.count):
        if (worst := error(case, args.device)) > 1:
            wrong.append(f"{case}: errs by {worst:.3g} times what the accuracy rule allows")
        rows.append((case, *times(case, args.device, args.seconds, clock)))
    print(f"torch {torch.__version__}, threads: {torch.get_num_threads()}\n")
    print(report(rows, args.worst))
    if wrong:
        raise SystemExit("\n".join(wrong))


if __name__ == "__main__":
    main()
