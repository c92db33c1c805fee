"""Every private or experimental name of torch that fastvrf uses, looked up once.

Any of them may go in a later torch. Each has a substitute that is correct and slower: mostly the
cautious answer to a question, which sends a call to the plain formulas.
"""

import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

FOUND: dict[str, bool] = {}


def _find(path: str, substitute: Any = None) -> Any:
    """The object at this path, or the substitute if this torch lacks it."""
    try:
        value = pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        FOUND[path] = False
        return substitute
    FOUND[path] = True
    return value


def _all_found(*values: Any) -> bool:
    return all(value is not None for value in values)


# Which route a call may take.
transforms_are_active = _find("torch._C:_are_functorch_transforms_active", lambda: True)
dispatch_modes = _find("torch._C:_len_torch_dispatch_stack", lambda: 1)
is_jit_tracing = _find("torch._C:_is_tracing", torch.jit.is_tracing)
has_storage = _find("torch._C:_has_storage", lambda tensor: False)
is_zero_flag = _find("torch:Tensor._is_zerotensor", lambda tensor: True)
is_view = _find("torch:Tensor._is_view", lambda tensor: True)
is_profiling = _find("torch._C:_autograd._profiler_enabled", lambda: True)
any_requires_grad = _find(
    "torch._C:_any_requires_grad", lambda *tensors: any(t.requires_grad for t in tensors)
)
_HAS_LEVELS = _find("torch.autograd.forward_ad:_current_level") is not None
_BelowAutograd = _find("torch._C:_AutoDispatchBelowAutograd")
CAN_TRACE_OPERATORS = _BelowAutograd is not None

# Whether a tensor's values can be read.
_is_fake = _find("torch._subclasses.fake_tensor:is_fake", lambda tensor: True)
_mode_of = _find("torch._C:_get_dispatch_mode")
_PROXY = _find("torch._C:_TorchDispatchModeKey.PROXY")
_is_wrapped = _find("torch._C:_functorch.is_functorch_wrapped_tensor")
_is_batched = _find("torch._C:_functorch.is_batchedtensor")
_unwrapped = _find("torch._C:_functorch.get_unwrapped")
_KNOWS_WRAPPERS = _all_found(_mode_of, _PROXY, _is_wrapped, _is_batched, _unwrapped)

# Stepping out of a vmap. Its public hook, an autograd.Function's ``vmap``, neither says which
# transforms lie outside it, nor runs when no tensor is mapped.
_transforms = _find("torch._C:_functorch.get_interpreter_stack")
_VMAP = _find("torch._C:_functorch.TransformType.Vmap")
_as_vmap = _find("torch._C:_functorch.CVmapInterpreterPtr")
_level_of = _find("torch._C:_functorch.maybe_get_level")
_unless_finished = _find("torch._C:_functorch.unwrap_if_dead")
_unwrap_batched = _find("torch._C:_functorch._unwrap_batched")
with_mapping = _find("torch._C:_functorch._add_batch_dim")  # (tensor, axis, level)
pop_transform = _find("torch._C:_functorch.pop_dynamic_layer_stack")
push_transform = _find("torch._C:_functorch.push_dynamic_layer_stack")
_compiler_hook = _find("torch._C:_dynamo.eval_frame.get_eval_frame_callback")
_CAN_LEAVE_VMAP = _KNOWS_WRAPPERS and _all_found(
    _transforms,
    _VMAP,
    _as_vmap,
    _level_of,
    _unless_finished,
    _unwrap_batched,
    with_mapping,
    pop_transform,
    push_transform,
    _compiler_hook,
)

# The GPU's launches, and the recording of them.
raw_stream = _find(
    "torch._C:_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)
DispatchMode = _find("torch.utils._python_dispatch:TorchDispatchMode", object)
enter_device = _find("torch.cuda:_exchange_device")
leave_device = _find("torch.cuda:_maybe_exchange_device")
CAN_RECORD = DispatchMode is not object and _all_found(
    enter_device,
    leave_device,
    _find("torch:UntypedStorage._cdata"),
    _find("torch:ops.aten.neg.default._schema"),
    _find("torch:ops.aten.neg.default._op"),
)

_VERSION = _find("torch:Tensor._version")

BatchNorm: Any = torch.nn.BatchNorm2d.__base__  # of every kind


def is_traced() -> bool:
    """Whether a graph is being made, which must leave sizes open and can read no values."""
    return torch.compiler.is_compiling() or is_jit_tracing()


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation has failed. Torch's allocator for the CPU has no error of its own."""
    is_typed = isinstance(error, (MemoryError, torch.OutOfMemoryError))
    return is_typed or "DefaultCPUAllocator" in str(error)


def in_forward_mode() -> bool:
    """Whether forward-mode differentiation may be under way."""
    return not _HAS_LEVELS or forward_ad._current_level >= 0


def only_vmap_is_active() -> bool:
    """Whether this is eager code within ``vmap``s, none of them empty, and no other transform.

    ``innermost_vmap``, ``without_mapping``, ``mapped_levels`` and ``all_indices`` need that.
    """
    if not (transforms_are_active() and _CAN_LEAVE_VMAP) or is_traced() or in_forward_mode():
        return False
    transforms = _transforms()
    # After a graph break, torch.compile would trace whatever runs outside the vmap, and fail.
    if not transforms or _compiler_hook() is not None:
        return False
    return all(each.key() == _VMAP and _as_vmap(each).batchSize() > 0 for each in transforms)


def innermost_vmap() -> tuple[int, int]:
    """The level that identifies the innermost ``vmap``, and the size that it maps over."""
    transform = _transforms()[-1]
    return transform.level(), _as_vmap(transform).batchSize()


def without_mapping(tensor: Tensor, level: int) -> tuple[Tensor, int | None]:
    """The tensor as it is outside the ``vmap`` of this level, and its mapped axis if it has one."""
    return _unwrap_batched(_unless_finished(tensor), level)


def mapped_levels(*tensors: Tensor) -> set[int]:
    """The levels of the ``vmap``s that map any of these tensors."""
    levels = set()
    for tensor in tensors:
        while _is_wrapped(tensor):
            if _is_batched(tensor):
                levels.add(_level_of(tensor))
            tensor = _unwrapped(tensor)
    return levels


def all_indices(tensor: Tensor) -> Tensor:
    """The tensor outside every ``vmap``, where it holds its values at all their indices."""
    while _is_wrapped(tensor):
        tensor = _unwrapped(tensor)
    return tensor


def below_autograd(operator: Callable[..., Sequence[Tensor]], *arguments: Any) -> list[Tensor]:
    """Call a dispatcher operator from within its own autograd kernel."""
    if _BelowAutograd is None:
        with torch.inference_mode():
            results = operator(*arguments)
        return [result.clone() for result in results]
    with _BelowAutograd():
        return list(operator(*arguments))


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """``function.apply`` without its Python wrapper, which only looks for ``torch.func``."""
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)


def assume_constant_result(function: Any) -> None:
    """Mark a function as ``torch.compiler``'s namesake does, without its two seconds of imports."""
    function._dynamo_marked_constant = True


def read_unless_zero(tensor: Tensor) -> list[int]:
    """The tensor's integers as a flat list; empty if all are 0, or where reading is not legal."""
    if is_traced():
        return []
    if _KNOWS_WRAPPERS:
        if _mode_of(_PROXY) is not None:  # make_fx
            return []
        while _is_wrapped(tensor):
            if _is_batched(tensor):
                return []
            tensor = _unwrapped(tensor)
    if tensor.is_meta or (type(tensor) is not Tensor and _is_fake(tensor)):
        return []
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return []
    try:
        return [int(value) for value in tensor.flatten().cpu()] if tensor.any() else []
    except RuntimeError:
        if _KNOWS_WRAPPERS:
            raise
        return []  # vmap or make_fx has refused


def version_of(tensor: Tensor) -> object:
    """A value that changes when the tensor is written to; at every call, if torch cannot tell."""
    return object() if _VERSION is None else _VERSION.__get__(tensor)


def may_wait_for(tensor: Tensor) -> bool:
    """Whether a pass may read values from this device. A CUDA pass may be recorded and replayed."""
    return not (tensor.is_cuda or tensor.is_meta)


def surely_none(flags: Tensor) -> bool:
    """Whether no flag is set. It is False wherever they cannot be read, or must not be."""
    if only_vmap_is_active():
        flags = all_indices(flags)
    return may_wait_for(flags) and bool(read_unless_zero(~flags.any()))


def storage_id(tensor: Tensor) -> int:
    """A number that identifies the tensor's storage. It needs ``CAN_RECORD``, like the next two."""
    return tensor.untyped_storage()._cdata


def writes_to_an_argument(operator: Any) -> bool:
    """Whether a dispatcher operator changes the values of one of its arguments."""
    return operator._schema.is_mutable and torch.Tag.inplace_view not in operator.tags


def bare_operator(operator: Any) -> Callable[..., Any]:
    """A dispatcher operator without its Python wrapper."""
    return operator._op


def always(condition: bool) -> bool:
    """Whether a condition on sizes holds for all that a program may meet. It constrains none."""
    if not torch.compiler.is_exporting():
        return condition
    try:  # only now, since it imports sympy
        from torch.fx.experimental.symbolic_shapes import statically_known_true
    except ImportError:
        return condition is True
    return statically_known_true(condition)
