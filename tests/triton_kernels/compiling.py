"""Compile all that the backend can launch on one architecture, and print the findings as JSON.

    python -m tests.triton_kernels.compiling 90 full

It needs a process of its own, since Triton is either interpreted or compiled.
"""

import json
import random
import sys

import torch

from fastvrf.backends.cuda import features as cuda_features
from fastvrf.backends.cuda.features import LITTLE_WORK
from tests.triton_kernels import wgmma
from tests.triton_kernels.driver import stand_in
from tests.triton_kernels.problems import (
    PROFILES,
    Sizes,
    features,
    problem,
    run_exact,
    run_hadamard,
    run_methods,
)
from tests.triton_kernels.simulated import PROCESSORS, ImaginaryBackend
from tests.triton_kernels.test_layouts import far_apart, off_by_one_element, transposed

# Tasks, points and outputs that reach every tile.
SHAPES = (2, 7, 5), (2, 64, 5), (2, 128, 5), (30, 7, 5), (3, 64, 5), (2, 512, 5), (2, 512, 100)


def run(backend, t, precision: str) -> None:
    run_methods(backend, t, precision)
    run_exact(backend, t, precision)


def every_tile(backend, dtype: torch.dtype, precision: str) -> None:
    """Each kernel with its small tile and its large one, on pairs and floats, in each layout."""
    widths = [100] if precision == "fast" else [100, 3]  # few terms take no notice of "fast"
    for d in widths:
        for tasks, n, outputs in SHAPES:
            t = problem(Sizes(tasks, n, d, 260, outputs, shared=tasks > 2), dtype)
            run(backend, t, precision)
            z = features(backend, t, precision)
            z.gram(z.at(t["x"]))
            for other in None, t["right"]:
                backend.inner(t["left"], other, precision)
    run(backend, problem(Sizes(1, 7, 100, 2100, 100), dtype), precision)  # long rows of weights
    run(backend, problem(Sizes(1, 7, 20, 260, 5), dtype), precision)  # narrow gradients of draws
    run_exact(backend, problem(Sizes(1, 7, 600, 20, 1), dtype), precision)  # split over d
    run_hadamard(backend, problem(Sizes(2, 7, 200, 520, 5), dtype), precision)


def many_sizes(backend, dtype: torch.dtype, precision: str, count: int = 80) -> None:
    """Ways, shots, D and the rest at random, among them the values that Triton singles out."""
    pick = random.Random(0).choice
    for turn in range(count):
        cuda_features.LITTLE_WORK = LITTLE_WORK * (turn % 2)
        tasks, way, shot = pick([1, 2, 16]), pick([1, 2, 5, 16, 20, 50, 100]), pick([1, 3, 5])
        d, bases = pick([17, 40, 64] + [1, 16] * (precision != "fast")), pick([1, 16, 33, 512, 780])
        flags = (pick([True, False]) for _ in range(3))
        t = problem(Sizes(tasks, way * shot, d, bases, way, *flags), dtype)
        name = pick(list(t))
        run(backend, t | {name: transposed(t[name])}, precision)
        backend.inner(t["left"], pick([None, t["right"]]), precision)


def odd_addresses(backend) -> None:
    """The two things besides the tile that make Triton compile again."""
    for n in 7, 130:
        t = problem(Sizes(3, n, 100, 260, 5))
        run(backend, {name: off_by_one_element(tensor) for name, tensor in t.items()}, "full")
        run(backend, t | {"x": far_apart(t["x"], 1), "draws": far_apart(t["draws"], 0)}, "full")


def every_formula(backend) -> None:
    """``run`` takes the one with most to do, since each is another compilation."""
    for dtype, n, d in [
        (torch.float32, 7, 100),
        (torch.float32, 128, 100),
        (torch.float32, 7, 3),
        (torch.float64, 7, 100),
    ]:
        t = problem(Sizes(2, n, d, 20, 1), dtype)
        run_exact(backend, t, "full", tuple(PROFILES))


def every_block(backend) -> None:
    """Each size of a block of ``HadamardDraws`` is compiled once, whatever the other sizes."""
    for bits in range(6, 14):
        for tasks, n, less, bases in (1, 1, 0, 16), (2, 33, 31, 300):
            run_hadamard(backend, problem(Sizes(tasks, n, (1 << bits) - less, bases, 1, n > 1)))


def every_tile_with(backend, activation: str) -> None:
    """The kernels that make features, in float32."""
    for precision, d in ("full", 100), ("full", 3), ("fast", 100):
        for tasks, n, outputs in SHAPES:
            t = problem(Sizes(tasks, n, d, 260, outputs, shared=tasks > 2))
            run_methods(backend, t, precision, activation)
    for d in 64, 1024, 8192:
        run_hadamard(backend, problem(Sizes(2, 7, d, 520, 5)), activation=activation)


def main(architecture: int, variant: str) -> dict:
    cuda_features.LITTLE_WORK = 0  # so that small problems reach the pairs
    driver = stand_in(architecture, disassemble=architecture == 90 and variant != "float64")
    backend = ImaginaryBackend(architecture, PROCESSORS[architecture])
    dtype = torch.float64 if variant == "float64" else torch.float32
    precision = "fast" if variant == "fast" else "full"
    if variant == "odd addresses":
        odd_addresses(backend)
    elif variant == "formulas":
        every_formula(backend)
    elif variant == "blocks":
        every_block(backend)
    elif variant in ("sincos", "relu"):
        every_tile_with(backend, variant)
    else:
        every_tile(backend, dtype, precision)
    known = len(driver.binaries)
    if variant in ("full", "fast", "float64"):
        many_sizes(backend, dtype, precision)
        run(backend, problem(Sizes(70_000, 2, 20, 4, 1), dtype), precision)
    return {
        "binaries": [binary._asdict() for binary in driver.binaries],
        "unforeseen": [binary._asdict() for binary in driver.binaries[known:]],
        "races without waits": len(wgmma.races(wgmma.without_waits(driver.a_product))),
        "largest grid": max(programs for _, programs in driver.launches),
    }


if __name__ == "__main__":
    print(json.dumps(main(int(sys.argv[1]), sys.argv[2])))
