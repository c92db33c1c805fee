"""Problems for the backend's own interface, and their answers in plain torch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf import GaussianBases, HadamardDraws, reference
from fastvrf._accuracy import error_ratio
from fastvrf.covariances.built_in import BUILT_IN
from fastvrf.engine.interface import FeatureMap, Mixture, Radial, Wanted

Tensors = dict[str, Tensor]
SCALE = 0.3  # no float32, so that a float64 kernel which takes it as one is found out
ALL = Wanted(points=True, bases=True, right=True)
NO_BASES = ALL._replace(bases=False)  # then no slopes are stored

PROFILES = {profile.name: profile for kind in BUILT_IN for profile in kind.PROFILES}


class Sizes(NamedTuple):
    T: int
    n: int
    d: int
    D: int
    C: int
    gaussian: bool = True
    shared: bool = False  # one matrix of draws for all tasks
    stacked: bool = False  # and one bias, so that their points may share a tile


def problem(sizes: Sizes, dtype: torch.dtype = torch.float32, device: str = "cpu") -> Tensors:
    tasks, n, d, count, outputs, gaussian, shared, stacked = sizes
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int, spread: float = 1.0) -> Tensor:
        return (spread * torch.randn(shape, generator=generator)).to(device, dtype)

    tensors = {
        "x": normal(tasks, n, d, spread=2 * d**-0.5),
        "draws": normal(1 if shared or stacked else tasks, count, d).expand(tasks, -1, -1),
        "bias": normal(1 if stacked else tasks, count, spread=3).expand(tasks, -1),
        "left": normal(tasks, n, outputs),
        "right": normal(tasks, count, outputs),
    }
    return tensors | ({"mean": normal(tasks, d), "std": normal(tasks, d)} if gaussian else {})


def on(backend, sizes: Sizes, dtype: torch.dtype = torch.float32) -> Tensors:
    return problem(sizes, dtype, backend.device_type)


def features(backend, t: Tensors, precision: str = "full", activation: str = "cos"):
    feature_map = FeatureMap(t["draws"], t["bias"], t.get("mean"), t.get("std"), SCALE, activation)
    return backend.features(t["x"], feature_map, precision)


def run_methods(backend, t: Tensors, precision: str = "full", activation: str = "cos") -> None:
    """For the launches alone: ``tests/ops`` checks the values."""
    z = features(backend, t, precision, activation)
    if activation == "sincos":
        t = t | {"right": t["right"].repeat(1, 2, 1)}
    for method in METHODS.values():
        method(z, t)


def run_hadamard(backend, t: Tensors, precision: str = "full", activation: str = "cos") -> None:
    x = t["x"]
    draws = HadamardDraws.sample(*t["draws"].shape[1:], dtype=x.dtype, device=x.device)
    run_methods(backend, t | {"draws": draws}, precision, activation)


def run_exact(backend, t: Tensors, precision: str = "full", formulas=("spectrum",)) -> None:
    """Both passes of the exact grams, for their launches alone: ``tests/ops`` checks the values."""
    x, row = t["x"], t["x"][:, 0]
    for x2 in None, t["draws"]:
        pairs = backend.pairs(x, x2, precision)
        for name in formulas:
            radial = (
                Radial(PROFILES["rbf"], row, row)
                if name == "spectrum"
                else Radial(PROFILES[name], row, None)
            )
            pairs.radial_gradients(radial, *pairs.radial(radial, keep=True))
            pairs.radial_matmul(radial, (x if x2 is None else x2)[..., :3])
        mixture = Mixture(x[:, :2, 0], x[:, :2], x[:, :2])
        pairs.mixture_gradients(mixture, pairs.mixture(mixture))


def _gradients(gradients) -> Tensors:
    return {name: value for name, value in gradients._asdict().items() if value is not None}


# What each method of `Features` gives, by the names that `plain` uses.
METHODS: dict[str, Callable[..., Tensors]] = {
    "gram": lambda z, t: {"gram": z.gram(None)},
    "dense": lambda z, t: {"z": z.dense()},
    "predict": lambda z, t: {"predictions": z.predict(t["right"])},
    "project": lambda z, t: {"right": z.project(t["left"])},
    "pull_back": lambda z, t: _gradients(z.pull_back(t["left"], t["right"], ALL)),
    "fused": lambda z, t: _gradients(z.pull_back(t["left"], t["right"], NO_BASES)),
}


def plain(t: Tensors) -> Tensors:
    t = {name: tensor.detach().cpu().requires_grad_(name != "left") for name, tensor in t.items()}
    omega = GaussianBases(t["mean"], t["std"], t["draws"]) if "mean" in t else t["draws"]
    z = reference.rff_features(t["x"], omega, t["bias"], scale=SCALE)
    predictions = z @ t["right"]
    predictions.backward(t.pop("left"))
    values = {"z": z, "gram": z @ z.mT, "predictions": predictions}
    return values | {name: tensor.grad for name, tensor in t.items()}


def ratios(ours: Tensors, t: Tensors, precision: str = "full") -> dict[str, float]:
    """Each result's error over what the accuracy rule allows."""
    same, truth = plain(t), plain({name: tensor.double() for name, tensor in t.items()})
    return {
        name: error_ratio(value, same[name], truth[name], precision) for name, value in ours.items()
    }


def check(backend, t: Tensors, methods=METHODS, precision: str = "full") -> None:
    z = features(backend, t, precision)
    for method in methods:
        ours = METHODS[method](z, t)
        found = ratios(ours, t, precision)
        assert max(found.values()) <= 1, f"{method} is inaccurate: {found}"
        if method == "gram":
            assert torch.equal(ours["gram"], ours["gram"].mT), "the gram is not symmetric"
