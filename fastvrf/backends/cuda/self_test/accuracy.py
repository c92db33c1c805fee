"""The error of a pass on the card against the reference on the CPU, on random values."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf._accuracy import error_ratio, rms
from fastvrf.backends.cuda.recorder import Work
from fastvrf.backends.cuda.self_test.unrounded import unrounded_products
from fastvrf.backends.cuda.self_test.values import (
    away_from_zero_phase,
    partly_remote,
    random_values,
)
from fastvrf.engine.formulas import call_formula
from fastvrf.engine.passes import Pass
from fastvrf.engine.selection import BACKENDS
from fastvrf.engine.shapes import INPUTS, STRUCTURE, Tensors, in_dtype
from fastvrf.errors import KernelError

DRAWS = 16  # a result with few numbers needs this many for its error to be known
GROSS = 100  # two draws that miss the rule by this much need no others


class Comparison(NamedTuple):
    """One result, three times."""

    ours: Tensor
    plain: Tensor  # the reference's, in the same dtype
    truth: Tensor  # the reference's, in float64


def worst_error(job: Pass, on_card: Work, tensors: Tensors, remote: bool) -> float:
    """The largest error of a result over what is allowed, pooled over as many draws as it takes.

    The tensors are overwritten. With ``remote``, some points lie far from the others.
    """
    precision = job.options.precision if "omega" in tensors else "full"  # the rest has no "fast"
    draws = []
    for seed in range(DRAWS):
        given = _fill(job, tensors, torch.Generator().manual_seed(seed), remote)
        made = {name: t.cpu() for name, t in zip(job.names, on_card(tensors), strict=True)}
        draws.append(_compare(job, given, made))
        worst = max(_pooled_ratio([each[name] for each in draws], precision) for name in draws[0])
        if worst <= 1 or (seed > 0 and worst > GROSS):
            break
    return worst


def _fill(job: Pass, tensors: Tensors, generator: torch.Generator, remote: bool) -> Tensors:
    """Fill the tensors on the card, and give their copies with the gradients of the outputs."""
    operator = job.operator
    given = {}
    for name, tensor in tensors.items():
        if name in operator.saved:
            continue
        values = random_values(name, tensor.shape, generator)
        if remote:
            values = partly_remote(name, values)
        if job.backward and job.options.activation == "relu":
            values = away_from_zero_phase(name, values)
        given[name] = _write(tensor, values)
    if "sample_weight" in given:  # a pass takes a weight of 1 for every masked row
        weights = given["sample_weight"].where(given["mask"], 1)
        given["sample_weight"] = _write(tensors["sample_weight"], weights)

    if not job.backward:
        for output in operator.outputs:
            name = f"{output}.grad"
            grad = random_values(name, torch.Size(job.layout.shapes[name]), generator)
            given[name] = grad.to(job.layout.dtype)
    elif operator.saved:
        inputs = {name: tensor for name, tensor in given.items() if name in INPUTS}
        saved = _by_torch(replace(job, backward=False, names=operator.saved), inputs)
        for name, values in saved.items():
            _write(tensors[name], values)
    return given


def _write(tensor: Tensor, values: Tensor) -> Tensor:
    """Write values to a tensor that may be expanded, and give a CPU copy of what it then holds."""
    index = tuple(slice(None if stride else 1) for stride in tensor.stride())
    tensor[index].copy_(values[index])
    return tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)


def _compare(job: Pass, given: Tensors, made: Tensors) -> dict[str, Comparison]:
    """Each result that the card has made, beside the reference's."""
    if job.backward:
        outputs = {}
        gradients = made
    else:
        outputs = _outputs(job, made)
        gradients = _gradients_from_saved(job, given, made)
    ours = outputs | {f"gradient of {name}": tensor for name, tensor in gradients.items()}
    with unrounded_products():
        plain = _reference(job, given, tuple(gradients))
    truth = _reference(job, in_dtype(given, torch.float64), tuple(gradients))
    return {name: Comparison(tensor, plain[name], truth[name]) for name, tensor in ours.items()}


def _outputs(job: Pass, made: Tensors) -> Tensors:
    """The outputs of a forward pass; NaN if it reports a failure, which no test problem has."""
    outputs = {name: made[name] for name in job.operator.outputs}
    if "info" not in made:
        return outputs
    return {name: t.masked_fill(made["info"].any(), torch.nan) for name, t in outputs.items()}


def _gradients_from_saved(job: Pass, given: Tensors, made: Tensors) -> Tensors:
    """The gradients that the torch backend makes of what a forward pass saved, if it saved any."""
    saved = job.operator.saved
    if not saved or not set(saved) <= made.keys():
        return {}
    differentiable = INPUTS.keys() - {"mask", *STRUCTURE}
    needs = tuple(name for name in given if name in differentiable)
    tensors = given | {name: made[name] for name in saved}
    gradients = _by_torch(replace(job, backward=True, names=needs), tensors)
    return in_dtype(gradients, job.layout.dtype)


def _reference(job: Pass, given: Tensors, needs: tuple[str, ...]) -> Tensors:
    """The outputs of the operator's formula, and autograd's gradients of these inputs."""
    inputs = {
        name: tensor.detach().requires_grad_(name in needs)
        for name, tensor in given.items()
        if name in INPUTS
    }
    values = call_formula(job.operator, inputs, job.options._replace(check=False))
    results = dict(zip(job.operator.outputs, values, strict=False))
    if needs:
        terms = [
            (output * given[f"{name}.grad"]).sum()
            for name, output in results.items()
            if f"{name}.grad" in given
        ]
        leaves = [inputs[name] for name in needs]
        total = torch.stack(terms).sum() + 0 * leaves[0].sum()  # y has no path to a determinant
        gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
        for name, gradient in zip(needs, gradients, strict=True):
            results[f"gradient of {name}"] = gradient
    return {name: tensor.detach() for name, tensor in results.items()}


def _by_torch(job: Pass, tensors: Tensors) -> Tensors:
    """Run a pass on the torch backend, on the CPU and in float64, so that it adds no error."""
    layout = job.layout._replace(dtype=torch.float64, device=torch.device("cpu"))
    wide = in_dtype(tensors, torch.float64)
    results = replace(job, layout=layout).run_steps(BACKENDS["torch"], wide)
    return dict(zip(job.names, results, strict=True))


def _pooled_ratio(draws: list[Comparison], precision: str) -> float:
    """The error of one result over what the accuracy rule allows, in all these draws together."""
    ours, plain, truth = map(torch.stack, zip(*draws, strict=True))
    if not plain.isfinite().all():
        raise KernelError("the reference fails on the test problem for this layout")
    if rms(truth) < 1e-12 and ours.isfinite().all():  # zero but for rounding: no relative error
        return rms(ours) / torch.finfo(ours.dtype).eps ** 0.5
    return error_ratio(ours, plain, truth, precision)
