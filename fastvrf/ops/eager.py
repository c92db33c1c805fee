"""Functions that decide by their tensors' values, and so can only run eagerly."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch

from fastvrf import _torch_compat as compat

Function = TypeVar("Function", bound=Callable[..., Any])


def eagerly(name: str, cure: str) -> Callable[[Function], Function]:
    """A decorator under which ``torch.compile`` breaks its graph, and other transforms raise."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def run(*arguments: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling():
                return torch.compiler.disable(run)(*arguments, **keywords)
            if compat.is_traced() or compat.transforms_are_active() or compat.in_forward_mode():
                raise NotImplementedError(
                    f"{name} cannot run under torch.func, forward-mode differentiation or "
                    f"tracing; {cure}"
                )
            return function(*arguments, **keywords)

        return cast(Function, run)

    return decorate
