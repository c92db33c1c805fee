"""How every operator meets autograd, ``torch.func`` and ``torch.compile``.

A call takes one of three routes:

- direct, in ordinary eager code: the native passes, behind one autograd node if one is needed,
  unless the call is cheaper as other calls (``rewrites.py``);
- registered, while torch traces or watches the call: the same passes as two dispatcher operators;
- formula, under ``torch.func``, in forward mode and for a gradient that will be differentiated:
  plain torch, whose derivatives of any order are right by construction.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from itertools import compress
from typing import Any, Literal

import torch
from torch import Tensor

from fastvrf import _torch_compat as compat
from fastvrf._cholesky import raise_if_failed
from fastvrf.engine import arguments, gpu, shapes
from fastvrf.engine.chunking import Options
from fastvrf.engine.operator import OPERATORS, Operator
from fastvrf.engine.shapes import INPUTS, PHASES, Layout

_PLAIN = (Tensor, torch.nn.Parameter)
_Route = Literal["direct", "registered", "formula"]
_REGISTERED: _Route = "registered" if compat.CAN_TRACE_OPERATORS else "formula"


def apply(
    operator: Operator,
    tensors: dict[str, Tensor],
    backend: str | None,
    precision: str,
    scale: float | None = None,
    jitter: float = 0.0,
    check: bool = False,
    every: bool = False,
    activation: str = "cos",
) -> Sequence[Tensor]:
    """Check the arguments and run the operator. Gives its first output, or ``every`` result."""
    route = _route(tensors.values())
    layout = (shapes.remembered if route == "direct" else shapes.check)(tensors, (), activation)
    chosen = arguments.options(backend, precision, layout.device)
    options = Options(chosen, precision, scale, jitter, activation)
    if layout.half:
        tensors = {name: t if name == "mask" else t.float() for name, t in tensors.items()}
    if "sample_weight" in tensors:
        raw = arguments.raw_weight(tensors) if operator.takes_raw_weight else {}
        tensors = arguments.absent_rows_masked(tensors, check) | raw
        layout = layout_of(tensors, (), activation)
    if route == "formula" or options.backend == "reference" or layout.empty:
        return operator.run_formula(tensors, options, check)
    rewriter = operator.rewriter
    if route == "direct" and rewriter and (rewrite := rewriter(operator, tensors, layout)):
        results = rewrite(tensors, functools.partial(_step_of_rewrite, backend, options))
    elif route == "registered":
        results = torch.ops.fastvrf.forward(
            operator.name, " ".join(tensors), list(tensors.values()), *options
        )
    elif torch.is_grad_enabled() and compat.any_requires_grad(*tensors.values()):
        results = _bare_apply(operator.name)(
            (operator, tuple(tensors), options, layout), *tensors.values()
        )
    elif compat.is_profiling():
        with torch.profiler.record_function(operator.shown_as or operator.name):
            results = list(operator.run_forward(tensors, options, layout, operator.public).values())
    elif options.backend in gpu.NAMES:
        kept = None if every or check else 1  # the others need no allocation of their own
        results = gpu.run(operator, False, tensors, options, layout, operator.public, kept)
    else:
        results = list(operator.run_forward(tensors, options, layout, operator.public).values())
    if check:
        info = results[len(operator.outputs) + operator.reports.index("info")]
        raise_if_failed(info if info.shape == layout.batch else info.expand(layout.batch))
    return results


def _step_of_rewrite(
    backend: str | None, options: Options, name: str, tensors: dict[str, Tensor]
) -> Sequence[Tensor]:
    operator = OPERATORS[name]
    jitter = options.jitter if "info" in operator.reports else 0.0
    activation = options.activation if "bias" in tensors else "cos"
    return apply(
        operator,
        tensors,
        backend,
        options.precision,
        options.scale,
        jitter,
        every=True,
        activation=activation,
    )


def layout_of(
    tensors: dict[str, Tensor], tasks: tuple[int, ...], activation: str = "cos"
) -> Layout:
    """The checks alone, for a function that is made of several operators."""
    direct = _route(tensors.values()) == "direct"
    return (shapes.remembered if direct else shapes.check)(tensors, tasks, activation)


def is_plain_eager(tensors: Collection[Tensor]) -> bool:
    """Whether nothing traces, transforms or differentiates what is done with these tensors."""
    if _route(tensors) != "direct":
        return False
    return not (torch.is_grad_enabled() and compat.any_requires_grad(*tensors))


def _route(tensors: Collection[Tensor]) -> _Route:
    if compat.transforms_are_active() or compat.in_forward_mode():
        return "formula"
    if torch.compiler.is_compiling() or compat.dispatch_modes():
        return _REGISTERED
    if torch.jit.is_tracing():
        return "formula"
    for tensor in tensors:
        # The dispatcher knows subclasses, and views whose sign is a flag that a pointer would miss.
        if type(tensor) not in _PLAIN or tensor.is_nested or tensor.is_neg():
            return _REGISTERED
        # The wrappers of is_grads_batched or of a finished transform, and zeros that are a flag.
        if not compat.has_storage(tensor) or compat.is_zero_flag(tensor):
            return "formula"
    return "direct"


class Node(torch.autograd.Function):
    """It has no ``jvp`` or ``vmap``, so a transform that reaches it anyway raises."""

    @staticmethod
    def forward(ctx: Any, setup: tuple[Any, ...], *inputs: Tensor) -> tuple[Tensor, ...]:
        operator, names, options, layout = ctx.setup = setup
        tensors = dict(zip(names, inputs, strict=True))
        needs = ctx.needs = tuple(compress(names, ctx.needs_input_grad[1:]))
        if "signs" in needs or "lengths" in needs:
            raise ValueError("HadamardDraws are not learned; detach them, or learn their dense()")
        if layout is None:  # called from the registered operator
            results = compat.below_autograd(
                torch.ops.fastvrf.forward, operator.name, " ".join(names), list(inputs), *options
            )
            made = dict(zip(operator.results, results, strict=True))
        else:
            made = operator.run_forward(tensors, options, layout, operator.results, needs)
            for name in operator.outputs:
                if compat.is_view(made[name]):  # autograd would forbid writing to it in place
                    made[name] = made[name].detach()
            results = [made[name] for name in operator.public]
        for name, tensor in made.items():
            if name in operator.saved or name in PHASES:
                tensors[name] = tensor
        ctx.saved_names = tuple(tensors)
        ctx.save_for_backward(*tensors.values())
        ctx.mark_non_differentiable(*results[len(operator.outputs) :])
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        operator, names, options, layout = ctx.setup
        given = {n: g for n, g in zip(operator.outputs, grads, strict=False) if g is not None}
        if not given:
            return (None,) * (1 + len(names))
        tensors, needs = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True)), ctx.needs
        route = _route(given.values())
        empty = layout is None and any(tensor.numel() == 0 for tensor in tensors.values())
        if route == "formula" or torch.is_grad_enabled() or empty:
            gradients = _differentiate_formula(operator, tensors, options, given, needs)
        else:
            tensors |= {f"{name}.grad": grad for name, grad in given.items()}
            if route == "direct" and layout is not None:
                gradients = operator.run_backward(tensors, options, layout, needs)
            else:
                gradients = torch.ops.fastvrf.backward(
                    operator.name,
                    " ".join(tensors),
                    list(tensors.values()),
                    " ".join(needs),
                    *options,
                )
        found = dict(zip(needs, gradients, strict=True))
        return (None, *map(found.get, names))


@functools.cache
def node_of(name: str) -> Any:
    """A class for each operator, since ``grad_fn`` and the profiler show the class's name."""
    return type(OPERATORS[name].shown_as or name, (Node,), {})


@functools.cache
def _bare_apply(name: str) -> Callable[..., Any]:
    return compat.bare_apply(node_of(name))  # the direct route has ruled out torch.func


def _differentiate_formula(
    operator: Operator,
    tensors: dict[str, Tensor],
    options: Options,
    grads: dict[str, Tensor],
    needs: tuple[str, ...],
) -> Sequence[Tensor]:
    create_graph = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        # Aliases, so that a tensor passed twice, or made from another, gets partial derivatives.
        inputs = {name: t.view_as(t) for name, t in tensors.items() if name in INPUTS}
        given = dict(inputs)
        if options.jitter:  # the system that the forward pass solved, with no new search
            given["ridge"] = inputs["ridge"] + tensors["jitter"]
        values = operator.run_formula(given, options._replace(jitter=0.0), check=False)
        used = [
            (value, grads[name])
            for name, value in zip(operator.outputs, values, strict=False)
            if name in grads
        ]
        if needs == ("y",) and grads.keys() <= {"logdet", "factor"}:  # which y has no path to
            return [torch.zeros_like(inputs["y"])]
        used = [pair for pair in used if pair[0].requires_grad] or used
        return torch.autograd.grad(
            [value for value, _ in used],
            [inputs[name] for name in needs],
            [grad for _, grad in used],
            create_graph=create_graph,
            materialize_grads=True,
        )
