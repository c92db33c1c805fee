"""Random problems for any operator, and the comparison with the float64 reference."""

import inspect
import math
from typing import NamedTuple

import pytest
import torch

import fastvrf
from fastvrf._accuracy import error_ratio
from fastvrf._activations import features_per_basis
from fastvrf.covariances import RBF, Matern
from fastvrf.engine.operator import OPERATORS
from fastvrf.engine.shapes import INPUTS, STRUCTURE
from fastvrf.ops.exact import fused

# Each of these operators is reached through the public function that takes its covariance.
COVARIANCES = {
    **fused.COVARIANCES,
    "gp_log_marginal": lambda scale, lengthscale: scale * Matern(lengthscale),
    "gp_fit": lambda scale, lengthscale: scale * Matern(lengthscale, nu=1.5),
    "gp_predict": lambda scale, lengthscale: scale * RBF(lengthscale),
}
# A new operator joins every suite by being registered. The processes are made of several.
PROCESSES = ["gp_fit", "gp_log_marginal", "gp_predict"]
STEPS = {"log_density", "krr_factor", "solve_lower", "solve_upper"}  # of those, and of krr_path
NAMES = sorted({*OPERATORS, *PROCESSES, "krr_path"} - STEPS)
SOLVERS = ["krr_solve", "krr_solve_ex", "rff_fit", "rff_krr", *PROCESSES]
GRAMS = [name for name in NAMES if name.startswith("gram_")]
MATMULS = [name for name in NAMES if name.startswith("matmul_")]
# The processes take these through the same tests, or they differ from another in one formula.
COVERED = {"gram_linear", "gram_rbf", "gram_matern12", "gram_matern32", "gram_matern52"}
COVERED |= set(MATMULS) - {"matmul_gaussian_spectrum"}


def each_of(names, covered=COVERED):
    cases = [pytest.param(n, marks=pytest.mark.full if n in covered else ()) for n in names]
    return pytest.mark.parametrize("name", cases)


every_operator = each_of(NAMES)
every_single_operator = each_of([name for name in NAMES if name in OPERATORS])
every_solver = pytest.mark.parametrize("name", SOLVERS)
every_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])


class Sizes(NamedTuple):
    tasks: tuple = (2,)
    n: int = 5
    m: int = 4
    d: int = 3
    D: int = 12
    C: int = 2
    Q: int = 2


SMALL = Sizes()
OPTIONAL = ("mask", "sample_weight", "ridges")
POSITIVE = {"std", "ridge", "noise_variance"}
POSITIVE |= {f"covariance.{key}" for key in ("scale", "lengthscale", "std", "weights")}


def public(name, module=fastvrf):
    return getattr(module, "gram" if name in GRAMS else "gram_matmul" if name in MATMULS else name)


def ridge_of(name):
    return "noise_variance" if name in PROCESSES else "ridge"


def problem(
    name, sizes=SMALL, dtype=torch.float32, *, gaussian=True, cross=False, seed=0, activation="cos"
):
    """Well-conditioned inputs by name. Gaussian bases share their draws; others are per task.

    With ``gaussian``, a covariance has a lengthscale for each dimension.
    """
    generator = torch.Generator().manual_seed(seed)
    parameters = list(inspect.signature(public(name)).parameters)
    if name in COVARIANCES:
        parameters += [
            f"covariance.{key}" for key in inspect.signature(COVARIANCES[name]).parameters
        ]
    if name == "gram_cosine":  # else a gradient is 0 but for rounding, and has no relative error
        sizes = sizes._replace(n=sizes.n + (sizes.n == 1), d=sizes.d + (sizes.d == 1))
    if name == "krr_path":  # likewise for what no other point predicts
        sizes = sizes._replace(n=sizes.n + (sizes.n == 1))
    lengths = sizes._asdict() | {"l": sizes.d if gaussian else 1}
    if name in MATMULS and not cross:
        lengths["m"] = sizes.n
    lengths["F"] = sizes.D * features_per_basis(activation)
    keys = [
        key
        for key in INPUTS
        if key in parameters and key not in OPTIONAL and (key != "x2" or cross)
    ]
    keys += ["mean", "std"] if gaussian and "omega" in keys else []
    tensors = {}
    for key in keys:
        tasks = () if gaussian and key in ("omega", "bias") else sizes.tasks
        shape = (*tasks, *(lengths[letter] for letter in INPUTS[key]))
        normal = torch.randn(shape, generator=generator, dtype=torch.float64)
        if key in ("x", "x2", "query"):
            normal /= math.sqrt(max(sizes.d, 1))
        elif key == "gram":
            normal = normal @ normal.mT / max(sizes.n, 1)
        elif key in POSITIVE:
            normal = normal.sigmoid() + 0.25
        elif key == "covariance.variances":
            normal = normal.sigmoid() / 30
        elif key == "covariance.means":
            normal /= 5
        elif key == "bias":
            normal = 3 * normal % math.tau
        tensors[key] = normal.to(dtype)
    return tensors


def ragged(tensors, padding=math.nan, seed=0):
    """Adds a random mask, and fills the padding."""
    generator = torch.Generator().manual_seed(seed)
    mask = torch.rand(tensors["y"].shape[:-1], generator=generator) < 0.7
    tensors = tensors | {"mask": mask}
    for key in ("x", "y", "gram"):
        if key in tensors:
            real = mask[..., None] & mask[..., None, :] if key == "gram" else mask[..., None]
            tensors[key] = torch.where(real, tensors[key], padding)
    return tensors


def weighted(tensors, seed=0):
    """Adds random weights."""
    y, generator = tensors["y"], torch.Generator().manual_seed(seed)
    return tensors | {"sample_weight": torch.randn(y.shape[:-1], generator=generator).exp().to(y)}


def structured(tensors, seed=0):
    """With the tensors of ``HadamardDraws`` in place of the dense draws."""
    tensors, generator = dict(tensors), torch.Generator().manual_seed(seed)
    omega = tensors.pop("omega")
    draws = fastvrf.HadamardDraws.sample(*omega.shape[-2:], generator=generator, dtype=omega.dtype)
    return tensors | {"signs": draws.signs, "lengths": draws.lengths}


def transposed(tensor):
    order = tuple(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def sliced(tensor):
    """Every other element of a buffer of NaN, from an odd address."""
    buffer = tensor.new_full([2 * size + 1 for size in tensor.shape], torch.nan)
    return buffer[(slice(1, None, 2),) * tensor.dim()].copy_(tensor)


def call(name, tensors, module=fastvrf, **options):
    """The operator's differentiable outputs, as a tuple."""
    arguments = dict(tensors)
    if "signs" in arguments:
        width = tensors["x" if "x" in tensors else "query"].shape[-1]
        arguments["omega"] = fastvrf.HadamardDraws(*map(arguments.pop, STRUCTURE), width)
    if "mean" in arguments:
        mean, std = arguments.pop("mean"), arguments.pop("std")
        arguments["omega"] = fastvrf.GaussianBases(mean, std, arguments["omega"])
    if name in COVARIANCES:
        keys = [key for key in tensors if key.startswith("covariance.")]
        fields = {key.removeprefix("covariance."): arguments.pop(key) for key in keys}
        arguments["covariance"] = COVARIANCES[name](**fields)
    if name == "krr_path":
        arguments = {"ridges": [0.3, 1.0]} | arguments
    result = public(name, module)(**arguments, **options)
    if name == "gp_fit":
        return _asked(result, arguments, iterative=options.get("solver") == "cg")
    return (result,) if isinstance(result, torch.Tensor) else result[:2]  # the rest are reports


def _asked(posterior, arguments, iterative):
    """What ``gp_predict`` does not reach. Sums over the points do not depend on their padding."""
    rows = {key: arguments[key] for key in ("mask", "sample_weight") if key in arguments}
    posterior = posterior.update(arguments["x"] / 2, -arguments["y"], **rows)
    if iterative:
        return tuple(posterior.predict(arguments["x"].nan_to_num() / 3))
    mean, variance = posterior.leave_one_out()
    return posterior.log_marginal(), mean.square().sum(-2), variance.sum(-1)


def cotangent(output, seed=1):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(output.shape, generator=generator).to(output.device, output.dtype)


def evaluate(name, tensors, module=fastvrf, *, wrt=None, cotangent=cotangent, **options):
    """Outputs, and gradients of the inputs in ``wrt`` (by default all), by name."""
    wrt = [key for key in (tensors if wrt is None else wrt) if key not in ("mask", *STRUCTURE)]
    leaves = {key: tensor.detach().requires_grad_(key in wrt) for key, tensor in tensors.items()}
    outputs = call(name, leaves, module, **options)
    results = {f"output {index}": output.detach() for index, output in enumerate(outputs)}
    if wrt:
        used = [output for output in outputs if output.requires_grad]
        grads = torch.autograd.grad(used, [leaves[key] for key in wrt], [*map(cotangent, used)])
        results |= {f"gradient of {key}": grad for key, grad in zip(wrt, grads, strict=True)}
    return results


def moved(tensors, *where):
    return {
        key: tensor.to(*where) if tensor.is_floating_point() else tensor.to(where[0])
        for key, tensor in tensors.items()
    }


def relocated(tensor, device):
    """With its strides and offset. ``Tensor.to`` would close gaps and fill in what is expanded."""
    storage = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
    return storage.to(device).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def error_ratios(name, target, make, seeds, precision="full", **options):
    """The rule's ratio for every output and gradient, pooled over ``make(seed)``."""
    draws = []
    for seed in seeds:
        tensors = make(seed)
        there = {key: relocated(tensor, target.device) for key, tensor in tensors.items()}
        ours = evaluate(name, there, backend=target.name, precision=precision, **options)
        plain = evaluate(name, tensors, fastvrf.reference, **options)
        truth = evaluate(name, moved(tensors, "cpu", torch.float64), fastvrf.reference, **options)
        draws.append((ours, plain, truth))
    pooled = {
        key: [torch.stack([draw[side][key] for draw in draws]) for side in range(3)]
        for key in draws[0][0]
    }
    return {key: error_ratio(*sides, precision) for key, sides in pooled.items()}


def assert_accurate(name, target, make, **options):
    """Holds ``make(seed)`` to the rule: pooled over 16 draws, unless the first alone meets it."""
    ratios = error_ratios(name, target, make, [0], **options)
    if max(ratios.values()) > 1:
        ratios = error_ratios(name, target, make, range(16), **options)
    assert max(ratios.values()) <= 1, {key: ratio for key, ratio in ratios.items() if ratio > 1}


def assert_same(actual, expected):
    """For float64 results, or nests of them."""
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1e-11, check_device=False)
