"""How every operator meets autograd, ``torch.func`` and ``torch.compile``.

A call takes one of four routes:

- direct, in ordinary eager code: a backend runs the passes, behind one autograd node if one is
  needed, unless the call is cheaper as other calls or as its formula (``rewrites.py``);
- registered, while torch traces or watches the call: the same passes as two dispatcher operators
  (``library.py``);
- mapped, under ``vmap`` alone: the same call outside it, with one more task dimension
  (``mapping.py``);
- formula, under the rest of ``torch.func``, in forward mode and for a gradient that will be
  differentiated: plain torch, whose derivatives of any order are right by construction
  (``formulas.py``).
"""

import functools
from collections.abc import Callable, Collection, Sequence
from itertools import compress
from typing import Any, Literal

import torch
from torch import Tensor

from fastvrf import _torch_compat as compat
from fastvrf._cholesky import raise_if_failed
from fastvrf.engine import arguments, formulas, mapping, projection, rewrites, shapes
from fastvrf.engine.operator import OPERATORS, Operator, Rewrite
from fastvrf.engine.options import Options, to_schema
from fastvrf.engine.passes import Pass
from fastvrf.engine.selection import BACKENDS, REFERENCE, select
from fastvrf.engine.shapes import PHASES, Layout, Tensors

_PLAIN = (Tensor, torch.nn.Parameter)
_Route = Literal["direct", "registered", "mapped", "formula"]
_REGISTERED: _Route = "registered" if compat.CAN_TRACE_OPERATORS else "formula"


def apply(
    operator: Operator, tensors: Tensors, options: Options, *, all_results: bool = False
) -> Sequence[Tensor]:
    """Check the tensors and run the operator.

    Returns:
        Its first output or, with ``all_results``, all its outputs and reports. More may follow.
    """
    route = _route(tensors.values())
    cached = route == "direct" or (route == "mapped" and _have_plain_sizes(tensors.values()))
    layout = (shapes.cached_layout if cached else shapes.check)(tensors, (), options.activation)
    backend = select(options.backend, layout.device)
    if route == "mapped" and backend != REFERENCE and not layout.empty:
        return _apply_mapped(operator, tensors, options, layout, all_results)
    if layout.half:
        tensors = shapes.in_dtype(tensors, torch.float32)
    if "sample_weight" in tensors:
        raw = arguments.raw_weight(tensors) if operator.takes_raw_weight else {}
        tensors = arguments.absent_rows_masked(tensors, options.check) | raw
        layout = layout_of(tensors, (), options.activation)
    if route == "formula" or backend == REFERENCE or layout.empty:
        return formulas.run_formula(operator, tensors, options, backend)

    check = options.check and "info" in operator.reports
    if route == "registered":
        results = torch.ops.fastvrf.forward(
            operator.name, " ".join(tensors), list(tensors.values()), *to_schema(backend, options)
        )
    elif rewrite := _rewrite_of(operator, tensors, layout):
        results = rewrite(tensors, functools.partial(_step_of_rewrite, options))
    elif not all_results and rewrites.formula_pays(tensors, layout, options):
        output = formulas.run_formula(operator, tensors, options, backend)[0].contiguous()
        # A solve's gradient reads its result, which the caller must be free to change in place.
        return [output.clone() if "y" in tensors else output]
    elif torch.is_grad_enabled() and compat.any_requires_grad(*tensors.values()):
        setup = operator, tuple(tensors), options, backend, layout
        results = _bare_apply(operator.name)(setup, *tensors.values())
    else:
        first_only = not (all_results or check)
        job = Pass(operator, options, layout, operator.public, first_only=first_only)
        if compat.is_profiling():
            with torch.profiler.record_function(operator.shown_as or operator.name):
                results = BACKENDS[backend].run(job, tensors)
        else:
            results = BACKENDS[backend].run(job, tensors)

    if check:
        info = results[len(operator.outputs) + operator.reports.index("info")]
        raise_if_failed(info if info.shape == layout.batch else info.expand(layout.batch))
    return results


def _apply_mapped(
    operator: Operator, tensors: Tensors, options: Options, layout: Layout, all_results: bool
) -> Sequence[Tensor]:
    """``apply``, outside the innermost ``vmap``."""
    weights = tensors.get("sample_weight")
    if options.check and weights is not None and not compat.mapped_levels(weights):
        arguments.absent_rows_masked(tensors, check=True)  # for its check
    run = functools.partial(apply, operator, all_results=all_results)
    names = operator.public if all_results else operator.outputs[:1]
    return mapping.run_mapped(run, tensors, options, layout, names)


def _rewrite_of(operator: Operator, tensors: Tensors, layout: Layout) -> Rewrite | None:
    """The operator's own rewrite of a call, or else one that any random features may have."""
    if operator.rewriter and (rewrite := operator.rewriter(operator, tensors, layout)):
        return rewrite
    return projection.rewriter(operator, tensors, layout)


def _step_of_rewrite(options: Options, name: str, tensors: Tensors) -> Sequence[Tensor]:
    """Run one of the calls that replace another. Failures are raised for the whole, afterwards."""
    activation = options.activation if "bias" in tensors else "cos"
    options = options._replace(check=False, activation=activation)
    return apply(OPERATORS[name], tensors, options, all_results=True)


def layout_of(tensors: Tensors, tasks: tuple[int, ...], activation: str = "cos") -> Layout:
    """Check tensors without running anything, for a function that is made of several operators.

    ``tasks`` are the task dimensions of other arguments, which were checked apart from these.
    """
    route = _route(tensors.values())
    cached = route == "direct" or (route == "mapped" and _have_plain_sizes(tensors.values()))
    return (shapes.cached_layout if cached else shapes.check)(tensors, tasks, activation)


def is_plain_eager(tensors: Collection[Tensor]) -> bool:
    """Whether nothing traces, transforms or differentiates what is done with these tensors."""
    if _route(tensors) != "direct":
        return False
    return not (torch.is_grad_enabled() and compat.any_requires_grad(*tensors))


def _route(tensors: Collection[Tensor]) -> _Route:
    """The route that a pass on these tensors must take just now."""
    if compat.transforms_are_active() or compat.in_forward_mode():
        return "mapped" if compat.only_vmap_is_active() else "formula"
    if torch.compiler.is_compiling() or compat.dispatch_modes():
        return _REGISTERED
    if compat.is_jit_tracing():
        return "formula"
    for tensor in tensors:
        # The dispatcher knows subclasses, and views whose sign is a flag that a pointer would miss.
        if type(tensor) not in _PLAIN or tensor.is_nested or tensor.is_neg():
            return _REGISTERED
        # The wrappers of is_grads_batched or of a finished transform, and zeros that are a flag.
        if not compat.has_storage(tensor) or compat.is_zero_flag(tensor):
            return "formula"
    return "direct"


def _have_plain_sizes(tensors: Collection[Tensor]) -> bool:
    """Whether these are dense tensors whose sizes are numbers, by which a layout can be cached."""
    if compat.dispatch_modes():
        return False
    return all(type(t) in _PLAIN and t.layout == torch.strided and not t.is_nested for t in tensors)


class Node(torch.autograd.Function):
    """The autograd node of every operator.

    Its ``setup`` holds the operator, the inputs' names, the options, the selected backend and the
    layout, which is None on the registered route. It has no ``jvp`` or ``vmap``, so a transform
    that reaches it anyway raises.
    """

    @staticmethod
    def forward(ctx: Any, setup: tuple[Any, ...], *inputs: Tensor) -> tuple[Tensor, ...]:
        operator, names, options, backend, layout = setup
        tensors = dict(zip(names, inputs, strict=True))
        needs = tuple(compress(names, ctx.needs_input_grad[1:]))
        if "signs" in needs or "lengths" in needs:
            raise ValueError("HadamardDraws are not learned; detach them, or learn their dense()")

        made = operator.results
        if layout is None:
            results = compat.below_autograd(
                torch.ops.fastvrf.forward,
                operator.name,
                " ".join(names),
                list(inputs),
                *to_schema(backend, options),
            )
            returned = len(results)
        else:
            job = Pass(operator, options, layout, made, later_gradients=needs)
            results = BACKENDS[backend].run(job, tensors)
            if len(results) > len(made):
                made += shapes.phases_of(tensors)
            for index in range(len(operator.outputs)):
                if compat.is_view(results[index]):  # autograd would forbid writing to it in place
                    results[index] = results[index].detach()
            returned = len(operator.public)

        for name, result in zip(made, results, strict=True):
            if name in operator.saved or name in PHASES:
                tensors[name] = result
        ctx.setup = setup
        ctx.needs = needs
        ctx.saved_names = tuple(tensors)
        ctx.save_for_backward(*tensors.values())
        ctx.mark_non_differentiable(*results[len(operator.outputs) : returned])
        ctx.set_materialize_grads(False)
        return tuple(results[:returned])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        operator, names, options, backend, layout = ctx.setup
        needs = ctx.needs
        named_grads = zip(operator.outputs, grads, strict=False)
        given = {name: grad for name, grad in named_grads if grad is not None}
        if not given:
            return (None,) * (1 + len(names))

        tensors = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
        route = _route(given.values())
        empty = layout is None and any(tensor.numel() == 0 for tensor in tensors.values())
        if route in ("mapped", "formula") or torch.is_grad_enabled() or empty:
            gradients = formulas.formula_gradients(
                operator, tensors, options, backend, grads=given, needs=needs
            )
        else:
            for name, grad in given.items():
                tensors[f"{name}.grad"] = grad
            if route == "direct" and layout is not None:
                job = Pass(operator, options, layout, needs, backward=True)
                gradients = BACKENDS[backend].run(job, tensors)
            else:
                gradients = torch.ops.fastvrf.backward(
                    operator.name,
                    " ".join(tensors),
                    list(tensors.values()),
                    " ".join(needs),
                    *to_schema(backend, options),
                )
        found = dict(zip(needs, gradients, strict=True))
        return (None, *map(found.get, names))


@functools.cache
def node_of(name: str) -> Any:
    """The operator's own subclass of ``Node``, whose name ``grad_fn`` and the profiler show."""
    return type(OPERATORS[name].shown_as or name, (Node,), {})


@functools.cache
def _bare_apply(name: str) -> Callable[..., Any]:
    """The node's ``apply`` without its search for ``torch.func``, which the route has ruled out."""
    return compat.bare_apply(node_of(name))
