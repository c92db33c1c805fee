"""Modules whose buffers ``DistributedDataParallel`` must not overwrite with the first process's.

It asks only the outermost module which buffers to spare, and only once. So a hook of torch's tells
it of ours, when it wraps a model and when one of ours joins a wrapped model.
"""

from weakref import WeakSet

from torch import nn
from torch.nn.parallel import DistributedDataParallel

_WRAPPERS: WeakSet[DistributedDataParallel] = WeakSet()


class ProcessLocal(nn.Module):
    """A module whose buffers, and its children's, are each process's own."""


def _exempt_local_buffers(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """Keep the process-local buffers of a newly added child out of every wrapper's broadcast.

    Torch calls this whenever any module gets a child.
    """
    if child is None:
        return
    if isinstance(parent, DistributedDataParallel) and name == "module":
        _WRAPPERS.add(parent)
        parent.parameters_to_ignore.update(_local_buffer_names(child, ""))
    elif _WRAPPERS and (buffer_names := _local_buffer_names(child, name)):
        for wrapper in _WRAPPERS:
            _exempt_in_wrapper(wrapper, parent, buffer_names)


def _exempt_in_wrapper(
    wrapper: DistributedDataParallel, parent: nn.Module, buffer_names: list[str]
) -> None:
    """Make a wrapper ignore these buffers of ``parent``, if that is a part of its model."""
    for path, part in wrapper.module.named_modules():
        if part is parent:
            prefix = f"{path}." if path else ""
            wrapper.parameters_to_ignore.update(prefix + name for name in buffer_names)


def _local_buffer_names(module: nn.Module, prefix: str) -> list[str]:
    """List the buffers of every ``ProcessLocal`` within a module, by their dotted names."""
    return [
        name
        for path, part in module.named_modules(prefix=prefix)
        if isinstance(part, ProcessLocal)
        for name, _ in part.named_buffers(path)
    ]


nn.modules.module.register_module_module_registration_hook(_exempt_local_buffers)
