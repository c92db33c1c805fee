"""Every kernel over its edges. As a program, it runs each instruction set of a given build."""

import functools
import importlib.util
import itertools
import sys

import torch

from fastvrf.backends import BACKENDS, native
from tests.ops import random_cases
from tests.ops.conftest import Target
from tests.ops.problems import Sizes, assert_accurate, problem, ragged, structured

CPU = Target("cpu")
DTYPES = (torch.float32, torch.float64)
SHAPES = {
    "lanes, with some left over at any width": Sizes((19,), 7, 5, 17, 70, 3),
    "a blocked solve of more than one panel; queries in blocks": Sizes((1,), 67, 131, 9, 130, 65),
    "a gram too large to fuse; more than one run over d": Sizes((1,), 259, 2, 258, 260, 1),
    "the primal route": Sizes((2,), 70, 3, 5, 33, 2),
}
HADAMARD_SHAPES = {
    "the smallest block, filled; a tile of several, and a last one cut": Sizes((2,), 7, 3, 64, 270),
    "a padded block that is wider than D; rows in blocks": Sizes((1,), 5, 70, 131, 67),
    "blocks wider than the usual tile, with fewer rows": Sizes((1,), 35, 3, 520, 1030),
}
EXACT_SHAPES = {
    "two blocks of rows, and two runs over the other side": Sizes((1,), 53, 259, 3),
    "the same for points too wide for direct differences": Sizes((1,), 53, 259, 17),
    "two runs over d, which is odd": Sizes((2,), 17, 5, 67),
    "a mixture's lanes are emptied twice": Sizes((1,), 67, 18, 1),
}


def check(name, sizes, dtype, draws=lambda tensors, seed: tensors):
    """With a mask the passes go through Python; with fixed draws, each is one native call."""

    def make(seed):
        return draws(problem(name, sizes, dtype, seed=seed), seed)

    assert_accurate(name, CPU, lambda seed: ragged(make(seed)), jitter=1e-6)
    assert_accurate(name, CPU, make, wrt=[key for key in make(0) if key not in ("omega", "bias")])


def workout(cases):
    for dtype, sizes, name in itertools.product(
        DTYPES, SHAPES.values(), ("rff_krr", "krr_solve_ex")
    ):
        check(name, sizes, dtype)
    for dtype, sizes in itertools.product(DTYPES, HADAMARD_SHAPES.values()):
        check("rff_krr", sizes, dtype, structured)
    for dtype, sizes, name, cross in itertools.product(
        DTYPES,
        EXACT_SHAPES.values(),
        ("gram_gaussian_spectrum", "gram_matern32", "gram_spectral_mixture"),
        (False, True),
    ):
        make = functools.partial(problem, name, sizes, dtype, cross=cross)
        assert_accurate(name, CPU, lambda seed, make=make: make(seed=seed))
    random_cases.run(CPU, cases, largest=150)


def main(path):
    spec = importlib.util.spec_from_file_location("sanitized._cpu", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    native.load = lambda name: module
    for BACKENDS["cpu"].kernels in module.instruction_sets:
        workout(cases=40)
        print(BACKENDS["cpu"].kernels.vector_bytes)


if __name__ == "__main__":
    main(sys.argv[1])
