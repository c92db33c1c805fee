"""Plain float32 products on the CPU, whatever ``torch.set_float32_matmul_precision`` says.

That flag belongs to the whole process, so it cannot be turned off for one thread. Nor would
float64 do: the self-test needs float32's own error as its yardstick.
"""

import contextlib
from typing import Any

import torch

from fastvrf import _torch_compat as compat
from fastvrf.backends.torch.products import kept_bits


def unrounded_products() -> contextlib.AbstractContextManager[Any]:
    """A context in which this thread's products of CPU tensors keep all their operands' bits."""
    rounded = kept_bits(torch.empty(0, dtype=torch.float32, device="cpu"))
    return _ProductsByNumpy() if rounded else contextlib.nullcontext()


class _ProductsByNumpy(compat.DispatchMode):
    """Hands matrix products to NumPy, which knows nothing of torch's flag."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else the first operation would import it, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.ops.aten.mm.default, torch.ops.aten.bmm.default):
            left, right = (operand.numpy(force=True) for operand in args)
            return torch.from_numpy(left @ right)
        return func(*args, **kwargs or {})
