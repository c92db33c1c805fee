"""An operator: its formula in plain torch, and its two passes on a native backend."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fastvrf._activations import features_per_basis
from fastvrf._bases import GaussianBases, HadamardDraws
from fastvrf._cholesky import needs_float64
from fastvrf._torch_compat import assume_constant_result
from fastvrf.backends import BACKENDS, select
from fastvrf.backends.interface import Backend
from fastvrf.engine import gpu, single_call
from fastvrf.engine.chunking import Call, Options
from fastvrf.engine.rewrites import Rewriter
from fastvrf.engine.shapes import Layout, flatten

OPERATORS: dict[str, "Operator"] = {}


@dataclass(frozen=True)
class Operator:
    """Tensors are passed by their names in ``shapes.DIMS``, which are also the formula's."""

    name: str
    formula: Callable[..., Any]
    keywords: tuple[str, ...]  # which of scale, activation, jitter and check the formula takes
    forward: Callable[[Call], None]
    backward: Callable[[Call], None]
    outputs: tuple[str, ...]  # the differentiable results
    reports: tuple[str, ...] = ()  # the other results that a caller sees
    saved: tuple[str, ...] = ()  # the results that the backward pass reads
    shown_as: str = ""  # in grad_fn and the profiler, if not by the name that programs store
    rewriter: Rewriter | None = None  # which may replace an eager call by cheaper ones
    takes_raw_weight: bool = False  # whether its backward pass has the gradient of a weight of 0

    def __post_init__(self) -> None:
        OPERATORS[self.name] = self

    @cached_property
    def public(self) -> tuple[str, ...]:
        return self.outputs + self.reports

    @cached_property
    def results(self) -> tuple[str, ...]:
        return self.public + tuple(name for name in self.saved if name not in self.public)

    def run_formula(
        self, tensors: Mapping[str, Tensor], options: Options, check: bool
    ) -> list[Tensor]:
        """What the formula returns, at the inputs' own accuracy whatever the global flags say."""
        first = next(iter(tensors.values()))
        kind = first.device.type
        # Float64 escapes autocast and TF32 in the backward pass too, and changes no global state.
        widen = kind != "mps" and _products_are_rounded(kind)
        if "y" in tensors and "bias" in tensors and options.backend != "torch":
            features = features_per_basis(options.activation) * tensors["bias"].shape[-1]
            widen = widen or needs_float64(tensors["x"], features)
        widen = widen and first.dtype == torch.float32
        if widen:
            tensors = {name: t if name == "mask" else t.double() for name, t in tensors.items()}
        with torch.autocast(kind, enabled=False) if kind == "mps" else contextlib.nullcontext():
            values = self.call_formula(tensors, options, check)
        return [v.float() if widen and v.is_floating_point() else v for v in values]

    def call_formula(
        self, tensors: Mapping[str, Tensor], options: Options, check: bool
    ) -> list[Tensor]:
        arguments: dict[str, Any] = dict(tensors)
        if "signs" in arguments:
            width = tensors["x" if "x" in tensors else "query"].shape[-1]
            arguments["omega"] = HadamardDraws(
                arguments.pop("signs"), arguments.pop("lengths"), width
            )
        if "mean" in arguments:
            mean, std = arguments.pop("mean"), arguments.pop("std")
            arguments["omega"] = GaussianBases(mean, std, arguments["omega"])
        if (raw := arguments.pop("raw_weight", None)) is not None:
            zero = (raw == 0) & ~arguments["mask"]
            arguments["sample_weight"] = torch.where(zero, raw, arguments["sample_weight"])
            arguments["mask"] = arguments["mask"] | zero
        keywords = {
            "activation": options.activation,
            "scale": options.scale,
            "jitter": options.jitter,
            "check": check,
        }
        value = self.formula(**arguments, **{key: keywords[key] for key in self.keywords})
        return [value] if isinstance(value, Tensor) else list(value)

    def run_forward(
        self,
        tensors: Mapping[str, Tensor],
        options: Options,
        layout: Layout,
        names: tuple[str, ...],
        gradients: Collection[str] = (),
    ) -> dict[str, Tensor]:
        """The named results, and after them anything that would speed up these gradients."""
        if options.backend in gpu.NAMES:
            return dict(
                zip(names, gpu.run(self, False, tensors, options, layout, names), strict=True)
            )
        if self.name in single_call.OPERATORS and (
            totals := single_call.forward(tensors, options, layout, names, gradients)
        ):
            return totals
        results = self.forward_on(BACKENDS[options.backend], tensors, options, layout, names)
        return dict(zip(names, results, strict=True))

    def run_backward(
        self, tensors: Mapping[str, Tensor], options: Options, layout: Layout, needs: Sequence[str]
    ) -> list[Tensor]:
        """The gradients of ``needs``, from the inputs, saved results and outputs' gradients."""
        if options.backend in gpu.NAMES:
            return gpu.run(self, True, tensors, options, layout, tuple(needs))
        if self.name in single_call.OPERATORS and (
            totals := single_call.backward(tensors, options, layout, needs)
        ):
            return [_summed(total, tensors[name]) for name, total in totals.items()]
        return self.backward_on(BACKENDS[options.backend], tensors, options, layout, needs)

    def forward_on(
        self,
        backend: Backend,
        tensors: Mapping[str, Tensor],
        options: Options,
        layout: Layout,
        names: Collection[str],
    ) -> list[Tensor]:
        call = Call(backend, options, layout, flatten(tensors, layout), names, {}, {})
        self.forward(call)
        results = [call.totals[name].contiguous() for name in names]
        if len(layout.batch) == 1:
            return results
        return [t.view(layout.shapes[name]) for name, t in zip(names, results, strict=True)]

    def backward_on(
        self,
        backend: Backend,
        tensors: Mapping[str, Tensor],
        options: Options,
        layout: Layout,
        needs: Collection[str],
    ) -> list[Tensor]:
        call = Call(backend, options, layout, flatten(tensors, layout), needs, {}, {})
        self.backward(call)
        gradients = []
        for name in needs:
            shape, total = tensors[name].shape, call.totals.get(name)
            if total is None:  # y, when the log-determinant is the only output in use
                total = tensors[name].new_zeros(shape)
            elif total.shape != shape:
                total = total.reshape(shape if name in layout.shared else layout.shapes[name])
            gradients.append(_summed(total, tensors[name]))
        return gradients


def _summed(gradient: Tensor, tensor: Tensor) -> Tensor:
    return gradient if gradient.shape == tensor.shape else gradient.sum_to_size(tensor.shape)


def autocast_is_on(kind: str) -> bool:
    return torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)


def _products_are_rounded(kind: str) -> bool:
    """Whether autocast or a global flag makes float32 matrix products less exact."""
    if autocast_is_on(kind):
        return True
    library = torch.backends.cuda if kind == "cuda" else torch.backends.mkldnn
    return library.matmul.fp32_precision in ("tf32", "bf16")


for _function in (autocast_is_on, _products_are_rounded, select):
    assume_constant_result(_function)
