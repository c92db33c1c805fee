"""The exact covariances on a CPU: each pass is one call of ``csrc/cpu``."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastvrf.engine.interface import (
    Mixture,
    MixtureGradients,
    Radial,
    RadialGradients,
    RadialGram,
)


@dataclass(slots=True)
class CpuPairs:
    """``Pairs`` on the kernels, which raise for a profile whose name they do not know."""

    kernels: Any
    x: Tensor
    x2: Tensor | None

    def radial(self, covariance: Radial, keep: bool) -> RadialGram:
        gram = self._empty_gram()
        slopes = self._empty_gram() if keep else None
        turns = self._empty_gram() if keep and covariance.frequencies is not None else None
        self._radial(covariance, gram=gram, slopes=slopes, turns=turns)
        return RadialGram(gram, slopes, turns)

    def radial_gradients(
        self, covariance: Radial, grad: Tensor, slopes: Tensor, turns: Tensor | None
    ) -> RadialGradients:
        inputs = self.x, self.x2, covariance.scales, covariance.frequencies
        results = _new_gradients(RadialGradients._fields, inputs)
        self._radial(covariance, grad=grad, slopes=slopes, turns=turns, **results)
        return RadialGradients(*results.values())

    def radial_matmul(self, covariance: Radial, values: Tensor) -> Tensor:
        multiplied = values.new_empty(*self.x.shape[:2], values.shape[2])
        self._radial(covariance, values=values, multiplied=multiplied)
        return multiplied

    def mixture(self, covariance: Mixture) -> Tensor:
        gram = self._empty_gram()
        self._mixture(covariance, gram=gram)
        return gram

    def mixture_gradients(self, covariance: Mixture, grad: Tensor) -> MixtureGradients:
        results = _new_gradients(MixtureGradients._fields, (self.x, self.x2, *covariance))
        self._mixture(covariance, grad=grad, **results)
        return MixtureGradients(*results.values())

    def _empty_gram(self) -> Tensor:
        """Allocate an uninitialized Gram matrix, ``[T, n, m]``."""
        tasks, n, _ = self.x.shape
        return self.x.new_empty(tasks, n, n if self.x2 is None else self.x2.shape[1])

    def _radial(self, covariance: Radial, **operands: Tensor | None) -> None:
        """Run the gram, its gradients or its product, whichever the operands ask for."""
        profile, scales, frequencies = covariance
        operands |= {"x2": self.x2, "scales": scales, "frequencies": frequencies}
        threads = torch.get_num_threads()
        self.kernels.radial(self.x.shape[0], profile.name, self.x, operands, threads)

    def _mixture(self, covariance: Mixture, **operands: Tensor | None) -> None:
        """Run the mixture's forward or backward kernel, whichever the operands ask for."""
        operands |= covariance._asdict() | {"x2": self.x2}
        self.kernels.mixture(self.x.shape[0], self.x, operands, torch.get_num_threads())


def _new_gradients(names: tuple[str, ...], inputs: tuple[Tensor | None, ...]) -> dict[str, Any]:
    """An empty gradient for each input that is given, under the kernels' name for it."""
    return {
        f"{name}_grad": None if tensor is None else tensor.new_empty(tensor.shape)
        for name, tensor in zip(names, inputs, strict=True)
    }
