"""Run an operator's formula in plain torch, and differentiate it, in place of its two passes."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fastvrf._activations import features_per_basis
from fastvrf._bases import GaussianBases, HadamardDraws
from fastvrf._cholesky import needs_float64
from fastvrf._torch_compat import assume_constant_result
from fastvrf.engine.operator import Operator
from fastvrf.engine.options import Options
from fastvrf.engine.selection import BACKENDS, REFERENCE
from fastvrf.engine.shapes import INPUTS, Tensors, in_dtype


def run_formula(
    operator: Operator, tensors: Mapping[str, Tensor], options: Options, backend: str
) -> list[Tensor]:
    """The formula's results, as accurate as this backend's whatever torch's global flags say."""
    first = next(iter(tensors.values()))
    kind = first.device.type
    # Float64 escapes autocast and TF32 in the backward pass too, and changes no global state.
    widen = kind != "mps" and products_are_rounded(kind)
    fits_features = "y" in tensors and "bias" in tensors
    if fits_features and (backend == REFERENCE or BACKENDS[backend].has_float64):
        features = features_per_basis(options.activation) * tensors["bias"].shape[-1]
        widen = widen or needs_float64(tensors["x"], features)
    widen = widen and first.dtype == torch.float32
    if widen:
        tensors = in_dtype(tensors, torch.float64)
    with torch.autocast(kind, enabled=False) if kind == "mps" else contextlib.nullcontext():
        values = call_formula(operator, tensors, options)
    if not widen:
        return values
    return [value.float() if value.is_floating_point() else value for value in values]


def call_formula(
    operator: Operator, tensors: Mapping[str, Tensor], options: Options
) -> list[Tensor]:
    """Call the formula as it is, with the passes' tensors put back together as its arguments."""
    arguments: dict[str, Any] = dict(tensors)
    if "signs" in arguments:
        width = tensors["x" if "x" in tensors else "query"].shape[-1]
        arguments["omega"] = HadamardDraws(arguments.pop("signs"), arguments.pop("lengths"), width)
    if "mean" in arguments:
        mean, std = arguments.pop("mean"), arguments.pop("std")
        arguments["omega"] = GaussianBases(mean, std, arguments["omega"])
    if (raw := arguments.pop("raw_weight", None)) is not None:
        zero = (raw == 0) & ~arguments["mask"]
        arguments["sample_weight"] = torch.where(zero, raw, arguments["sample_weight"])
        arguments["mask"] = arguments["mask"] | zero
    keywords = {name: getattr(options, name) for name in operator.formula_options}
    value = operator.formula(**arguments, **keywords)
    return [value] if isinstance(value, Tensor) else list(value)


def formula_gradients(
    operator: Operator,
    tensors: Tensors,
    options: Options,
    backend: str,
    *,
    grads: Tensors,
    needs: tuple[str, ...],
) -> Sequence[Tensor]:
    """The gradients of the inputs in ``needs``, by autograd, given those of some outputs."""
    create_graph = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        # Aliases, so that a tensor passed twice, or made from another, gets partial derivatives.
        inputs = {name: t.view_as(t) for name, t in tensors.items() if name in INPUTS}
        given = dict(inputs)
        if options.jitter and "ridge" in inputs:  # the forward pass's system, with no new search
            given["ridge"] = inputs["ridge"] + tensors["jitter"]
        values = run_formula(operator, given, options._replace(jitter=0.0, check=False), backend)
        if needs == ("y",) and grads.keys() <= {"logdet", "factor"}:  # which y has no path to
            return [torch.zeros_like(inputs["y"])]
        outputs = dict(zip(operator.outputs, values, strict=False))
        used = [name for name in grads if outputs[name].requires_grad] or list(grads)
        return torch.autograd.grad(
            [outputs[name] for name in used],
            [inputs[name] for name in needs],
            [grads[name] for name in used],
            create_graph=create_graph,
            materialize_grads=True,
        )


def autocast_is_on(kind: str) -> bool:
    """Whether autocast is enabled for this type of device."""
    return torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)


def products_are_rounded(kind: str) -> bool:
    """Whether autocast or a global flag makes float32 matrix products less exact."""
    if autocast_is_on(kind):
        return True
    library = torch.backends.cuda if kind == "cuda" else torch.backends.mkldnn
    return library.matmul.fp32_precision in ("tf32", "bf16")


assume_constant_result(autocast_is_on)
assume_constant_result(products_are_rounded)
