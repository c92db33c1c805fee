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


def _on_new_child(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if child is None:
        return
    if isinstance(parent, DistributedDataParallel) and name == "module":
        _WRAPPERS.add(parent)
        parent.parameters_to_ignore.update(_local_buffers(child, ""))
    elif _WRAPPERS and (buffers := _local_buffers(child, name)):
        for wrapper in _WRAPPERS:
            for path, part in wrapper.module.named_modules():
                if part is parent:
                    prefix = f"{path}." if path else ""
                    wrapper.parameters_to_ignore.update(prefix + key for key in buffers)


def _local_buffers(module: nn.Module, prefix: str) -> list[str]:
    return [
        key
        for path, part in module.named_modules(prefix=prefix)
        if isinstance(part, ProcessLocal)
        for key, _ in part.named_buffers(path)
    ]


nn.modules.module.register_module_module_registration_hook(_on_new_child)
