"""Batch norm for a backbone that changes with each task, where running statistics cannot follow."""

import copy
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fastvrf._torch_compat import BatchNorm
from fastvrf.errors import InputError

STATISTICS = ("running_mean", "running_var")
PLAIN_FORWARDS = (BatchNorm.forward, nn.SyncBatchNorm.forward)  # they only normalize


class SupportNorm(nn.Module):
    """Normalizes a batch by the statistics of its first ``points`` rows; by default, of all.

    A frozen one keeps the batch norm's running statistics, and uses those instead.
    """

    def __init__(self, norm: BatchNorm, frozen: bool = False) -> None:
        super().__init__()
        self.weight = norm.weight
        self.bias = norm.bias
        self.eps = norm.eps
        self.points: int | None = None
        if frozen and norm.running_mean is not None:
            for name in STATISTICS:
                self.register_buffer(name, getattr(norm, name))

    def drop_statistics(self) -> None:
        """From now on, use the batch's statistics even if it is frozen."""
        self._buffers.clear()

    def match_state_dict(
        self, state: dict[str, Any], prefix: str, like: Tensor, is_whole: bool
    ) -> None:
        """Make room for running statistics if a ``state_dict`` has them, and else drop them.

        Args:
            state: the ``state_dict`` that is about to be loaded.
            prefix: of this layer's keys.
            like: it has the model's device and dtype.
            is_whole: False for only some of a model's weights, which drop nothing.
        """
        if prefix + STATISTICS[0] not in state:
            if is_whole:
                self.drop_statistics()
        elif not self._buffers:
            for name in STATISTICS:
                self.register_buffer(name, like.new_empty(state[prefix + name].shape))

    def forward(self, x: Tensor) -> Tensor:
        if self._buffers:
            mean, variance = map(self.get_buffer, STATISTICS)
            return F.batch_norm(x, mean, variance, self.weight, self.bias, False, eps=self.eps)
        if self.points in (None, len(x)):
            return F.batch_norm(x, None, None, self.weight, self.bias, True, eps=self.eps)
        others = (0, *range(2, x.ndim))  # all dimensions but the channels'
        channels = (-1, *[1] * (x.ndim - 2))  # the shape that broadcasts along those
        support = x[: self.points]
        mean = support.mean(others).view(channels)
        variance = (support - mean).square().mean(others).view(channels)
        weight = 1 if self.weight is None else self.weight.view(channels)
        bias = 0 if self.bias is None else self.bias.view(channels)
        scale = weight * (variance + self.eps).rsqrt()
        return torch.addcmul(bias - mean * scale, x, scale)


class SupportNormInSubclass(SupportNorm):
    """For a subclass of batch norm that does more, such as timm's, which ends with an activation.

    The subclass's own ``forward`` runs, and its call of ``batch_norm`` is answered here.
    """

    def __init__(self, norm: BatchNorm, frozen: bool = False) -> None:
        super().__init__(norm, frozen)
        subclass = copy.deepcopy(norm)
        for name in ("weight", "bias", *STATISTICS, "num_batches_tracked"):
            setattr(subclass, name, None)
        subclass.track_running_stats = False
        like = next((x for x in (norm.weight, norm.running_mean) if x is not None), torch.empty(0))
        subclass.register_buffer("runs", like.new_ones(()))  # so that a state_dict shows it
        self.subclass = subclass

    def forward(self, x: Tensor) -> Tensor:
        with _BatchNormReplaced(super().forward) as replaced:
            result = self.subclass(x)
        if not replaced.was_called:
            raise InputError(
                f"{type(self.subclass).__name__} is a batch norm whose forward does not call "
                "torch.nn.functional.batch_norm, so it cannot use the support's statistics; "
                "replace it by one of torch's"
            )
        return result


class _BatchNormReplaced(TorchFunctionMode):
    """Within it, ``normalize`` gets the input of each call of ``batch_norm``, and answers it."""

    def __init__(self, normalize: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.normalize = normalize
        self.was_called = False

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not F.batch_norm:
            return function(*args, **(kwargs or {}))
        self.was_called = True
        return self.normalize(args[0])


def normalize_by_support(network: nn.Module, frozen: Collection[nn.Module]) -> list[SupportNorm]:
    """Replace each batch norm of the network, and return the replacements.

    Args:
        network: it is changed in place.
        frozen: those of its layers that keep their running statistics.
    """
    replaced = {part.subclass for part in network.modules() if type(part) is SupportNormInSubclass}
    for name, module in list(network.named_modules()):
        if isinstance(module, BatchNorm) and module not in replaced:
            is_plain = type(module).forward in PLAIN_FORWARDS
            replacement = SupportNorm if is_plain else SupportNormInSubclass
            network.set_submodule(name, replacement(module, module in frozen))
    return [module for module in network.modules() if isinstance(module, SupportNorm)]
