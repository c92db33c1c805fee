"""Every kernel over its edges. As a program, it runs each instruction set of a given build."""

import functools
import importlib.util
import itertools
import re
import sys
from pathlib import Path
from unittest import mock

import torch

from fastvrf._activations import ACTIVATIONS
from fastvrf.backends import BACKENDS, native
from fastvrf.backends.cpu import single_call
from tests.covariances.test_wide_points import clustered
from tests.cpu_kernels import elementary
from tests.ops import random_cases
from tests.ops.conftest import Target
from tests.ops.problems import Sizes, assert_accurate, problem, ragged, structured
from tests.ops.test_gram_matmul import CPU_SHAPES as MATMUL_SHAPES

CPU = Target("cpu")
DTYPES = (torch.float32, torch.float64)
SHAPES = {
    "lanes, with some left over at any width": Sizes((19,), 7, 5, 17, 70, 3),
    "a blocked solve of more than one panel; queries in blocks": Sizes((1,), 67, 131, 9, 130, 65),
    "a gram too large to fuse; more than one run over d": Sizes((1,), 259, 2, 258, 260, 1),
    "dot products, with every edge of their tiles": Sizes((2,), 7, 5, 131, 271, 2),
    "dot products for few bases, and of more than one run": Sizes((1,), 2, 70, 4133, 3, 1),
    "the primal route": Sizes((2,), 70, 3, 5, 33, 2),
}
ACTIVATION_SHAPES = {
    "a last tile that is cut; other points in blocks": Sizes((2,), 7, 131, 5, 261, 3),
    "more outputs than points, and than a panel": Sizes((1,), 3, 2, 5, 7, 259),
}
UNPACKED_SHAPES = {
    "few points, and outputs past a whole vector": Sizes((2,), 3, 2, 5, 261, 147),
    "few features, and more than one run over the points": Sizes((2,), 259, 259, 5, 3, 37),
}
HADAMARD_SHAPES = {
    "the smallest block, filled; a tile of several, and a last one cut": Sizes((2,), 7, 3, 64, 270),
    "a padded block that is wider than D; rows in blocks": Sizes((1,), 5, 70, 131, 67),
    "blocks wider than the usual tile, with fewer rows": Sizes((1,), 35, 3, 520, 1030),
}
FAST_SHAPES = {
    "every product in integers, with each edge of their tiles": Sizes((2,), 71, 67, 83, 301, 75),
    "a gram too large to fuse; more than one run over d": Sizes((1,), 261, 70, 259, 270, 1),
    "tasks that together repay rounding their draws": Sizes((19,), 5, 3, 40, 130, 2),
    "too small for any": Sizes((2,), 7, 5, 17, 70, 3),
}
EXACT_SHAPES = {
    "two blocks of rows, and two runs over the other side": Sizes((1,), 53, 259, 3),
    "the same for points too wide for direct differences": Sizes((1,), 53, 259, 17),
    "two runs over d, which is odd": Sizes((2,), 17, 5, 67),
    "groups of tasks, the last of them short; dot products": Sizes((19,), 2, 5, 67),
    "few points of x, and a last block of the others that is cut": Sizes((2,), 4, 35, 19),
    "few points of x2, so that the gram is written by columns": Sizes((2,), 35, 3, 3),
    "a mixture's lanes are emptied twice": Sizes((1,), 67, 18, 1),
}


def far(tensors, seed):
    """Biases past both limits of the polynomials, on phases that are otherwise exact."""
    bias = tensors["bias"] * 10 ** torch.linspace(0, 9, len(tensors["bias"]))
    return tensors | {"x": 0 * tensors["x"], "bias": bias}


def check(name, sizes, dtype, draws=lambda tensors, seed: tensors, **options):
    """Through Python, and then with each pass as one native call."""

    def make(seed):
        return draws(problem(name, sizes, dtype, cross=True, seed=seed), seed)

    def masked(seed):
        return ragged(make(seed)) if "y" in make(0) else make(seed)

    canceled = {"bias"} if options.get("activation") == "sincos" and name != "rff_fit" else set()
    wrt = [key for key in make(0) if key not in canceled]
    with mock.patch.object(single_call, "OPERATORS", ()):
        assert_accurate(name, CPU, masked, wrt=wrt, **options)
    assert_accurate(name, CPU, masked, wrt=wrt, **options)
    assert_accurate(name, CPU, make, wrt=[k for k in wrt if k not in ("omega", "bias")], **options)


def near_pairs():
    """Wide points in clusters, whose pairs take direct differences."""
    for dtype, cross in itertools.product(DTYPES, (False, True)):
        for name in ("gram_gaussian_spectrum", "matmul_gaussian_spectrum"):
            tensors = clustered(name, 30, cross, Sizes((2,), 53, 259, 17), dtype)
            assert_accurate(name, CPU, lambda seed, tensors=tensors: tensors)


def products_with_grams():
    """The forward pass alone, since the backward pass is the gram's. One lengthscale serves all."""
    for dtype, sizes, name, cross in itertools.product(
        DTYPES,
        MATMUL_SHAPES.values(),
        ("matmul_gaussian_spectrum", "matmul_matern52"),
        (False, True),
    ):
        make = functools.partial(problem, name, sizes, dtype, gaussian=False, cross=cross)
        assert_accurate(name, CPU, lambda seed, make=make: make(seed=seed), wrt=[])


def some_far(tensors, seed):
    """Every third point, and the first block of queries, too far out for integer phases."""
    x, query = tensors["x"].clone(), tensors["query"].clone()
    x[..., ::3, :] *= 50
    query[..., :50, :] *= 50
    return tensors | {"x": x, "query": query}


def fast_products():
    for sizes in FAST_SHAPES.values():
        check("rff_krr", sizes, torch.float32, precision="fast")
    sizes = next(iter(FAST_SHAPES.values()))
    check("rff_gram", sizes, torch.float32, precision="fast", activation="sincos")
    for draws in (structured, some_far):
        check("rff_krr", sizes, torch.float32, draws, precision="fast")
    check("rff_features", Sizes(d=17, D=37), torch.float32, far, precision="fast")


def workout(cases):
    fast_products()
    for dtype, sizes, name in itertools.product(
        DTYPES, SHAPES.values(), ("rff_krr", "krr_solve_ex")
    ):
        check(name, sizes, dtype, jitter=1e-6)
    for name, activation in itertools.product(("rff_gram", "rff_fit", "rff_krr"), ACTIVATIONS):
        for sizes in ACTIVATION_SHAPES.values():
            check(name, sizes, torch.float64, activation=activation)
    for dtype, sizes, name in itertools.product(
        DTYPES, UNPACKED_SHAPES.values(), ("rff_predict", "rff_fit")
    ):
        check(name, sizes, dtype)
    for dtype in DTYPES:
        check("rff_features", Sizes(D=37), dtype, far)
        with mock.patch("torch.get_num_threads", return_value=3):  # which share the system
            check(
                "krr_solve_ex",
                Sizes((), 1571, C=70) if dtype == torch.float32 else Sizes((), 401),
                dtype,
            )
    for dtype, sizes in itertools.product(DTYPES, HADAMARD_SHAPES.values()):
        check("rff_krr", sizes, dtype, structured)
    for dtype, sizes, name, cross in itertools.product(
        DTYPES,
        EXACT_SHAPES.values(),
        ("gram_gaussian_spectrum", "gram_matern12", "gram_matern32", "gram_spectral_mixture"),
        (False, True),
    ):
        make = functools.partial(problem, name, sizes, dtype, cross=cross)
        assert_accurate(name, CPU, lambda seed, make=make: make(seed=seed))
    near_pairs()
    products_with_grams()
    random_cases.run(CPU, cases, largest=150)


def main(path, *options):
    """Prints each vector width that has passed, and then the OpenMP runtimes that are loaded."""
    spec = importlib.util.spec_from_file_location("another._cpu", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    native.load = lambda name: module
    assert module.openmp
    for BACKENDS["cpu"].kernels in module.instruction_sets[: 1 if "--one" in options else None]:
        workout(cases=40)
        for dtype in DTYPES:
            elementary.check_all(dtype)
        print(BACKENDS["cpu"].kernels.vector_bytes)
    print(*set(re.findall(r"/\S*/lib[gi]?omp[^/\s]*", Path("/proc/self/maps").read_text())))


if __name__ == "__main__":
    main(*sys.argv[1:])
