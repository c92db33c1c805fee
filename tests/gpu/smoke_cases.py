"""The smoke list: small calls that together reach every tile and every route of the solver.

``test_smoke_cases.py`` shows that they do. The sizes suit a card of ``PROCESSORS`` multiprocessors,
and a larger card gets as many times the tasks. Few of them are multiples of a tile.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tests.cuda_solver import problems as systems
from tests.ops.problems import Sizes, problem, structured

PROCESSORS = 8


class OperatorCase(NamedTuple):
    """A call of a public operator."""

    operator: str
    sizes: Sizes
    wrt: tuple[str, ...] | None = ()  # the inputs whose gradients are taken; None means all
    bases: str = "gaussian"  # whose draws all tasks share; or "dense", or "hadamard"
    cross: bool = False
    activation: str = "cos"
    dtype: torch.dtype = torch.float32
    precision: str = "full"
    portable: bool = False  # with the tiles of every card but Hopper

    def inputs(self, processors: int, seed: int) -> dict[str, Tensor]:
        tasks = self.sizes.tasks[0] * max(processors // PROCESSORS, 1)
        tensors = problem(
            self.operator,
            self.sizes._replace(tasks=(tasks,)),
            self.dtype,
            gaussian=self.bases != "dense",
            cross=self.cross,
            seed=seed,
            activation=self.activation,
        )
        return structured(tensors, seed) if self.bases == "hadamard" else tensors

    def options(self) -> dict[str, object]:
        """The arguments of ``evaluate`` that the reference takes too."""
        activation = {} if self.activation == "cos" else {"activation": self.activation}
        return {"wrt": self.wrt, **activation}


class SolverCase(NamedTuple):
    """A batch of systems, made from the dtype and the largest n that one block solves."""

    make: Callable[[torch.dtype, int], systems.Problem]
    dtype: torch.dtype
    ours: bool = True  # False for the route through torch.linalg
    portable: bool = False


_QUERY = ("query", "weights", "mean", "std")
_TRAINED = ("x", "query", "mean", "std")

# Points and draws become float16 pairs beforehand from 128 points and about 3.4e7 terms.
_RANDOM_FEATURES = {
    "gram-small": OperatorCase("rff_gram", Sizes((2,), n=25, d=72, D=300), bases="dense"),
    "gram-large": OperatorCase("rff_gram", Sizes((2,), n=100, d=200, D=300), bases="dense"),
    "gram-large-pairs": OperatorCase("rff_gram", Sizes((4,), n=100, d=200, D=500)),
    "gram-stacked-pairs": OperatorCase("rff_gram", Sizes((16,), n=25, d=200, D=500)),
    "gram-stored": OperatorCase("rff_gram", Sizes((2,), n=25, m=120, d=72, D=300), cross=True),
    "gram-stored-pairs": OperatorCase("rff_gram", Sizes((1,), n=380, d=200, D=500), bases="dense"),
    "features-small": OperatorCase("rff_features", Sizes((2,), n=25, d=72, D=300), wrt=None),
    "features-large": OperatorCase("rff_features", Sizes((1,), n=120, d=72, D=300), bases="dense"),
    "predict-small": OperatorCase("rff_predict", Sizes((1,), m=50, d=72, D=300, C=5)),
    "predict-large": OperatorCase("rff_predict", Sizes((1,), m=120, d=72, D=300, C=20)),
    "predict-small-pairs": OperatorCase("rff_predict", Sizes((2,), m=190, d=200, D=500, C=20)),
    "predict-large-pairs": OperatorCase("rff_predict", Sizes((1,), m=380, d=200, D=500, C=5)),
    "backward-small": OperatorCase("rff_predict", Sizes((2,), m=50, d=72, D=300, C=5), _QUERY),
    "backward-large": OperatorCase("rff_predict", Sizes((2,), m=190, d=200, D=500, C=20), _QUERY),
    "many-outputs": OperatorCase("rff_predict", Sizes((1,), m=380, d=200, D=500, C=70), _QUERY),
    "train": OperatorCase("rff_krr", Sizes((4,), 100, 120, 200, 500, 20), _TRAINED),
}
_EXACT = {
    "product-small": OperatorCase("gram_linear", Sizes((1,), 150, 20, 300), None, cross=True),
    "product-large": OperatorCase("gram_cosine", Sizes((1,), n=150, d=300), None),
    "rbf-few-points": OperatorCase("gram_rbf", Sizes((2,), 25, 75, 64), None, cross=True),
    "rbf-few-tiles": OperatorCase("gram_rbf", Sizes((1,), n=105, d=1600), None),
    "rbf-many-tiles": OperatorCase("gram_rbf", Sizes((1,), n=520, d=72), None),
    "spectrum-few-points": OperatorCase(
        "gram_gaussian_spectrum", Sizes((2,), 5, 15, 40), None, cross=True
    ),
    "spectrum-few-tiles": OperatorCase(
        "gram_gaussian_spectrum", Sizes((1,), 25, 60, 1000), None, cross=True
    ),
    "spectrum-many-tiles": OperatorCase(
        "gram_gaussian_spectrum", Sizes((1,), 520, 270, 72), None, cross=True
    ),
}
# The table of tiles makes little or no difference to these.
_OTHERS = {
    "matern-narrow": OperatorCase("gram_matern52", Sizes((2,), n=70, d=5), None),
    "matmul-narrow": OperatorCase("matmul_matern52", Sizes((1,), n=300, d=8, C=1)),
    "matmul-wide": OperatorCase(
        "matmul_gaussian_spectrum", Sizes((2,), 75, 40, 72, C=20), None, cross=True
    ),
    "matmul-many-outputs": OperatorCase("matmul_rbf", Sizes((1,), 150, 70, 72, C=70), cross=True),
    "mixture": OperatorCase("gram_spectral_mixture", Sizes((2,), n=40, d=20, Q=3), None),
    "hadamard": OperatorCase("rff_krr", Sizes((2,), 25, 30, 72, 300, 5), _TRAINED, "hadamard"),
    "sincos": OperatorCase(
        "rff_krr", Sizes((2,), 25, 30, 72, 150, 5), _TRAINED, activation="sincos"
    ),
    "primal": OperatorCase("rff_fit", Sizes((2,), n=150, d=40, D=70, C=5), ("x", "y")),
    "narrow": OperatorCase("rff_krr", Sizes((2,), 25, 30, 5, 150, 5), _TRAINED),
    "float64": OperatorCase("rff_krr", Sizes((2,), 70, 30, 40, 150, 5), None, dtype=torch.float64),
}


def _with_retries(system: systems.Problem) -> systems.Problem:
    """Three masked tasks: one is sound, one needs jitter, and one fails."""
    return systems.padded(systems.needing_jitter(system, [0, 1, 6]))


_ROUTES = {
    "warp": lambda dtype, _: systems.problem(64, 25, 5, dtype),
    "block": lambda dtype, _: systems.problem(16, 100, 20, dtype),
    "block-largest": lambda dtype, limit: systems.problem(2, limit, 2, dtype),
    # With so many tasks, a block loops over the columns.
    "block-columns": lambda dtype, _: systems.transposed(systems.problem(129, 33, 33, dtype)),
    "block-retries": lambda dtype, _: _with_retries(systems.problem(3, 70, 33, dtype)),
    "panels": lambda dtype, _: systems.transposed(systems.problem(2, 290, 65, dtype)),
    "panels-retries": lambda dtype, limit: _with_retries(systems.problem(3, limit + 1, 3, dtype)),
    "huge": lambda dtype, _: systems.problem(1, 2049, 2, dtype),
}
_SOLVES = {
    f"solve-{route}-{name}": SolverCase(make, dtype, ours=route != "huge")
    for name, dtype in (("float32", torch.float32), ("float64", torch.float64))
    for route, make in _ROUTES.items()
}
_FAST = {f"{name}-fast": case._replace(precision="fast") for name, case in _RANDOM_FEATURES.items()}
_TILED = _RANDOM_FEATURES | _EXACT | _FAST
_PORTABLE = {f"portable-{name}": case._replace(portable=True) for name, case in _TILED.items()}

CASES: dict[str, OperatorCase | SolverCase] = _TILED | _SOLVES | _OTHERS | _PORTABLE
