"""The passes as two dispatcher operators, which is how ``torch.compile`` and its kin see them."""

from typing import Any

import torch
from torch import Tensor

from fastvrf._torch_compat import below_autograd
from fastvrf.backends import BACKENDS
from fastvrf.engine import arguments, gpu, shapes
from fastvrf.engine.autograd import node_of
from fastvrf.engine.chunking import Options
from fastvrf.engine.operator import OPERATORS
from fastvrf.engine.shapes import INPUTS, Layout


def _unpack(
    names: str, values: list[Tensor], options: tuple[Any, ...]
) -> tuple[dict[str, Tensor], Layout]:
    """Anyone can call a registered operator, so everything is checked again."""
    tensors = dict(zip(names.split(), values, strict=True))
    inputs = {name: tensor for name, tensor in tensors.items() if name in INPUTS}
    return tensors, shapes.with_shapes(shapes.check(inputs, (), Options(*options).activation))


def _here(recorded: tuple[Any, ...], device: torch.device) -> Options:
    """An exported program may have moved to where its backend cannot run. The default does."""
    options = Options(*recorded)
    backend = BACKENDS["cuda" if options.backend in gpu.NAMES else options.backend]
    if options.backend == "torch" or (
        backend.device_type == device.type and not backend.unavailable(device)
    ):
        return options
    return options._replace(backend=arguments.options(None, options.precision, device))


def _apart(result: Tensor) -> Tensor:
    """Contiguous and in storage of its own, as the schema promises."""
    if result.untyped_storage().nbytes() == result.nbytes:
        return result.contiguous()
    return result.clone(memory_format=torch.contiguous_format)


def _forward(name: str, names: str, values: list[Tensor], *options: Any) -> list[Tensor]:
    operator, (tensors, layout) = OPERATORS[name], _unpack(names, values, options)
    if layout.empty:  # an exported program can meet sizes that it was not traced with
        results = [blank.zero_() for blank in _forward_fake(name, names, values, *options)]
        outputs = operator.run_formula(tensors, Options(*options), check=False)
        return [output.contiguous() for output in outputs] + results[len(outputs) :]
    by_name = operator.run_forward(tensors, _here(options, layout.device), layout, operator.results)
    return [_apart(result) for result in by_name.values()]


def _forward_fake(name: str, names: str, values: list[Tensor], *options: Any) -> list[Tensor]:
    _, layout = _unpack(names, values, options)
    return [
        values[0].new_empty(layout.shapes[result], dtype=torch.int32 if result == "info" else None)
        for result in OPERATORS[name].results
    ]


def _forward_node(name: str, names: str, values: list[Tensor], *options: Any) -> list[Tensor]:
    setup = (OPERATORS[name], tuple(names.split()), Options(*options), None)
    return list(node_of(name).apply(setup, *values))


def _backward(name: str, names: str, values: list[Tensor], needs: str, *rest: Any) -> list[Tensor]:
    tensors, layout = _unpack(names, values, rest)
    options = _here(rest, layout.device)
    gradients = OPERATORS[name].run_backward(tensors, options, layout, needs.split())
    return [_apart(gradient) for gradient in gradients]


def _backward_fake(
    _: str, names: str, values: list[Tensor], needs: str, *rest: Any
) -> list[Tensor]:
    tensors = dict(zip(names.split(), values, strict=True))
    return [tensors[name].new_empty(tensors[name].shape) for name in needs.split()]


class _LastDerivative(torch.autograd.Function):
    """Without a node of its own, a traced backward pass would have a derivative of zero."""

    @staticmethod
    def forward(ctx: Any, head: tuple[str, str], tail: tuple[Any, ...], *values: Tensor) -> Any:
        return tuple(below_autograd(torch.ops.fastvrf.backward, *head, list(values), *tail))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> None:
        raise RuntimeError(
            "a traced fastvrf gradient has no derivative; trace with create_graph=True"
        )


def _backward_node(name: str, names: str, values: list[Tensor], *tail: Any) -> list[Tensor]:
    return list(_LastDerivative.apply((name, names), tail, *values))


_TENSORS = "str operator, str names, Tensor[] tensors"
# Stored programs name these, so a new one needs a default.
_OPTIONS = 'str backend, str precision, float? scale, float jitter, str activation="cos"'
_LIBRARY = torch.library.Library("fastvrf", "DEF")
_LIBRARY.define(f"forward({_TENSORS}, {_OPTIONS}) -> Tensor[]")
_LIBRARY.define(f"backward({_TENSORS}, str needs, {_OPTIONS}) -> Tensor[]")
_LIBRARY.impl("forward", _forward, "CompositeExplicitAutograd")
_LIBRARY.impl("backward", _backward, "CompositeExplicitAutograd")
_LIBRARY.impl("forward", _forward_node, "Autograd")
_LIBRARY.impl("backward", _backward_node, "Autograd")
torch.library.register_fake("fastvrf::forward", _forward_fake, lib=_LIBRARY)
torch.library.register_fake("fastvrf::backward", _backward_fake, lib=_LIBRARY)
