"""The spectral mixture in torch operations, which completes the backend's ``Pairs``."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from fastvrf._cholesky import mirrored
from fastvrf.backends.torch.products import product
from fastvrf.backends.torch.radial import RadialPairs
from fastvrf.covariances.geometry import both
from fastvrf.engine.chunking import chunks, row_chunks
from fastvrf.engine.interface import Mixture, MixtureGradients

DECAY = -2 * math.pi**2


class Block(NamedTuple):
    """Some pairs of points under a spectral mixture."""

    tasks: slice
    rows: slice
    columns: slice
    lags: Tensor  # [tasks, d, rows, columns]
    phases: Tensor  # [tasks, Q, d, pairs]
    components: Tensor  # [tasks, Q, pairs], before their weights


class TorchPairs(RadialPairs):
    """``Pairs`` in torch operations."""

    def mixture(self, covariance: Mixture) -> Tensor:
        gram = self.x.new_empty(*self.x.shape[:2], self._others().shape[1])
        for tasks, rows, columns, lags, _, components in self._blocks(covariance):
            total = components.mul_(covariance.weights[tasks, :, None]).sum(1)
            gram[tasks, rows, columns] = total.unflatten(1, lags.shape[2:])
        return mirrored(gram) if self.x2 is None else gram

    def mixture_gradients(self, covariance: Mixture, grad: Tensor) -> MixtureGradients:
        # By the phase θ of one dimension, a component's derivative is itself times −tan θ.
        weights, means, variances = covariance
        of_x, of_weights, of_means, of_variances = (
            tensor.new_zeros(tensor.shape) for tensor in (self.x, *covariance)
        )
        of_x2 = of_x if self.x2 is None else self.x2.new_zeros(self.x2.shape)
        for tasks, rows, columns, lags, phases, terms in self._blocks(covariance):
            tau = lags.flatten(2)
            terms.mul_(grad[tasks, rows, columns].flatten(1)[:, None])
            of_weights[tasks].add_(terms.sum(2))
            terms.mul_(weights[tasks, :, None])
            of_variances[tasks].add_(product(terms, tau.square().mT), alpha=DECAY)
            turns = phases.tan_().mul_(terms[:, :, None])
            of_means[tasks].add_((turns * tau[:, None]).sum(3), alpha=-math.tau)
            of_lags = product(variances[tasks].mT, terms).mul_(tau).mul_(2 * DECAY)
            of_lags.add_(turns.mul_(means[tasks, :, :, None]).sum(1), alpha=-math.tau)
            of_x[tasks, rows].add_(of_lags.view(lags.shape).sum(3).mT)
            of_x2[tasks, columns].sub_(of_lags.view(lags.shape).sum(2).mT)
        second = None if self.x2 is None else of_x2
        return MixtureGradients(of_x, second, of_weights, of_means, of_variances)

    def _blocks(self, covariance: Mixture) -> Iterator[Block]:
        """All pairs, in blocks whose phases fit a tile."""
        x, x2 = both(lambda points: points.mT.contiguous(), self.x, self._others())
        room = self.tile_numbers // covariance.means[0].numel()  # in pairs
        for columns in chunks(x2.shape[2], room=room):
            for tasks, rows in row_chunks(len(x), x.shape[2], room=room // x2.shape[2]):
                lags = x[tasks, :, rows, None] - x2[tasks, :, None, columns]
                tau = lags.flatten(2)
                phases = (math.tau * tau)[:, None] * covariance.means[tasks, :, :, None]
                decay = product(covariance.variances[tasks], tau.square()).mul_(DECAY).exp_()
                yield Block(tasks, rows, columns, lags, phases, decay.mul_(phases.cos().prod(2)))
