"""The passes as two dispatcher operators, which is how ``torch.compile`` and its kin see them.

Each takes an operator's name, its tensors with their names in one string, and then the options as
``options.SCHEMA`` lists them, which are called ``stored`` here.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fastvrf._torch_compat import below_autograd
from fastvrf.engine import shapes
from fastvrf.engine.autograd import node_of
from fastvrf.engine.formulas import run_formula
from fastvrf.engine.operator import OPERATORS
from fastvrf.engine.options import SCHEMA, Options, from_schema
from fastvrf.engine.passes import Pass
from fastvrf.engine.selection import BACKENDS, can_run, select
from fastvrf.engine.shapes import INPUTS, Layout, Tensors


def _checked(names: str, values: list[Tensor], options: Options) -> tuple[Tensors, Layout]:
    """The tensors by name, and their layout. Anyone can call a registered operator."""
    tensors = dict(zip(names.split(), values, strict=True))
    inputs = {name: tensor for name, tensor in tensors.items() if name in INPUTS}
    return tensors, shapes.with_shapes(shapes.check(inputs, (), options.activation))


def _run(backend: str, job: Pass, tensors: Tensors) -> list[Tensor]:
    """Run a pass on the stored backend, or on the default if the program has moved from it."""
    if not can_run(backend, job.layout.device):
        backend = select(None, job.layout.device)
        job = replace(job, options=job.options._replace(backend=None))
    return [_in_own_storage(result) for result in BACKENDS[backend].run(job, tensors)]


def _in_own_storage(result: Tensor) -> Tensor:
    """The result, contiguous and sharing no memory, as the schema promises."""
    if result.untyped_storage().nbytes() == result.nbytes:
        return result.contiguous()
    return result.clone(memory_format=torch.contiguous_format)


def _forward(name: str, names: str, values: list[Tensor], *stored: Any) -> list[Tensor]:
    """Compute ``fastvrf::forward``: all the operator's results."""
    operator = OPERATORS[name]
    backend, options = from_schema(*stored)
    tensors, layout = _checked(names, values, options)
    if layout.empty:  # an exported program can meet sizes that it was not traced with
        zeros = [blank.zero_() for blank in _forward_fake(name, names, values, *stored)]
        outputs = run_formula(operator, tensors, options, backend)
        return [output.contiguous() for output in outputs] + zeros[len(outputs) :]
    return _run(backend, Pass(operator, options, layout, operator.results), tensors)


def _forward_fake(name: str, names: str, values: list[Tensor], *stored: Any) -> list[Tensor]:
    """Give empty results of the right shapes, for tracing."""
    _, options = from_schema(*stored)
    _, layout = _checked(names, values, options)
    return [
        values[0].new_empty(layout.shapes[result], dtype=torch.int32 if result == "info" else None)
        for result in OPERATORS[name].results
    ]


def _forward_node(name: str, names: str, values: list[Tensor], *stored: Any) -> list[Tensor]:
    """Run ``fastvrf::forward`` behind the operator's autograd node."""
    backend, options = from_schema(*stored)
    setup = OPERATORS[name], tuple(names.split()), options, backend, None
    return list(node_of(name).apply(setup, *values))


def _backward(
    name: str, names: str, values: list[Tensor], needs: str, *stored: Any
) -> list[Tensor]:
    """Compute ``fastvrf::backward``: the gradients of the inputs in ``needs``."""
    backend, options = from_schema(*stored)
    tensors, layout = _checked(names, values, options)
    job = Pass(OPERATORS[name], options, layout, tuple(needs.split()), backward=True)
    return _run(backend, job, tensors)


def _backward_fake(
    name: str, names: str, values: list[Tensor], needs: str, *stored: Any
) -> list[Tensor]:
    """Give empty gradients of the right shapes, for tracing."""
    tensors = dict(zip(names.split(), values, strict=True))
    return [tensors[needed].new_empty(tensors[needed].shape) for needed in needs.split()]


class _LastDerivative(torch.autograd.Function):
    """The node of a traced backward pass, which raises where its derivative would be a false 0."""

    @staticmethod
    def forward(ctx: Any, head: tuple[str, str], tail: tuple[Any, ...], *values: Tensor) -> Any:
        return tuple(below_autograd(torch.ops.fastvrf.backward, *head, list(values), *tail))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> None:
        raise RuntimeError(
            "a traced fastvrf gradient has no derivative; trace with create_graph=True"
        )


def _backward_node(name: str, names: str, values: list[Tensor], *tail: Any) -> list[Tensor]:
    """Run ``fastvrf::backward`` behind a node that refuses to be differentiated."""
    return list(_LastDerivative.apply((name, names), tail, *values))


_TENSORS = "str operator, str names, Tensor[] tensors"
_LIBRARY = torch.library.Library("fastvrf", "DEF")
_LIBRARY.define(f"forward({_TENSORS}, {SCHEMA}) -> Tensor[]")
_LIBRARY.define(f"backward({_TENSORS}, str needs, {SCHEMA}) -> Tensor[]")
_LIBRARY.impl("forward", _forward, "CompositeExplicitAutograd")
_LIBRARY.impl("backward", _backward, "CompositeExplicitAutograd")
_LIBRARY.impl("forward", _forward_node, "Autograd")
_LIBRARY.impl("backward", _backward_node, "Autograd")
torch.library.register_fake("fastvrf::forward", _forward_fake, lib=_LIBRARY)
torch.library.register_fake("fastvrf::backward", _backward_fake, lib=_LIBRARY)
