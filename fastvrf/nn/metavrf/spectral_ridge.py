"""Ridge regression under a Gaussian spectrum: on random features drawn from it, or exactly."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from fastvrf._bases import GaussianBases, HadamardDraws
from fastvrf._legacy import heads as legacy
from fastvrf.covariances import GaussianSpectrum
from fastvrf.nn.arguments import require_counts
from fastvrf.nn.metavrf.evidence import RidgeProblem, joint_shares, log_evidence
from fastvrf.nn.ridge_head import RidgeRegression
from fastvrf.nn.spectral_draws import orthogonal_draws, uniform_biases
from fastvrf.ops.exact.gram import gram
from fastvrf.ops.exact.matmul import gram_matmul, storing_pays
from fastvrf.ops.rff.ridge import rff_krr
from fastvrf.ops.solve import krr_solve

FIRST_STRETCH = 0.2  # several spectra start with log-bandwidths this far to either side


class SpectralRidge(RidgeRegression):
    """Owns the draws and biases. The spectrum's mean and deviation come with each call."""

    _version = 2  # of the state_dict

    draws: Tensor  # [samples · D, d]; no rows in the exact limit, or with Hadamard draws
    signs: Tensor  # [3, samples · padded D], with Hadamard draws alone
    lengths: Tensor  # [samples · D], likewise
    bias: Tensor  # [samples · D]
    width: int
    hadamard: bool
    samples: int
    spectra: int
    weigh_ridges: bool
    resample: bool
    backend: str | None
    precision: str
    _settings: ClassVar = RidgeRegression._settings | {"samples": 1, "weigh_ridges": False}

    @property
    def bases(self) -> int | Literal["exact"]:
        """D, the number of random features in each sample, or ``"exact"``."""
        return len(self.bias) // self.samples or "exact"

    @torch.inference_mode(False)  # the buffers must outlive it, to be loaded into and trained with
    def redraw(
        self, bases: int | Literal["exact"], samples: int = 1, *, hadamard: bool | None = None
    ) -> None:
        """Replace the saved draws and biases by new ones. No retraining is needed.

        Args:
            bases: D, or ``"exact"`` for the kernel function that the features tend to as D grows.
            samples: average the predictions of this many independent sets of D features.
            hadamard: whether the draws are ``HadamardDraws``; by default as before.
        """
        require_counts(samples=samples)
        hadamard = self.hadamard if hadamard is None else hadamard
        if bases != "exact":
            require_counts(bases=bases)
        elif samples != 1:
            raise ValueError(f"samples is {samples}, but the exact limit draws nothing")
        buffers = self._new_buffers(0 if bases == "exact" else bases, samples, hadamard)
        if hasattr(self, "signs"):
            del self.signs, self.lengths
        self.samples = samples
        self.hadamard = hadamard
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor.to(self.log_ridge))

    def _make_spectra(self, count: int) -> None:
        """Set the number of spectra and, for several, make their stretches and the amplitude."""
        self.spectra = count
        if count > 1:
            self.log_stretches = nn.Parameter(torch.linspace(-FIRST_STRETCH, FIRST_STRETCH, count))
            self.log_amplitude = nn.Parameter(torch.zeros(()))

    def _new_buffers(self, bases: int, samples: int, hadamard: bool) -> dict[str, Tensor]:
        """Draw the buffers for this many sets of random features."""
        buffers = {"draws": torch.empty(0, self.width)}
        if bases and hadamard:
            sets = [HadamardDraws.sample(bases, self.width) for _ in range(samples)]
            buffers["signs"] = torch.cat([draws.signs for draws in sets], 1)
            buffers["lengths"] = torch.cat([draws.lengths for draws in sets])
        elif bases:
            buffers["draws"] = torch.cat(
                [orthogonal_draws(bases, self.width) for _ in range(samples)]
            )
        return buffers | {"bias": uniform_biases(bases * samples)}

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        key = f"{prefix}_samples"
        if not self._has_room_for_draws(state, prefix):
            state[key] = torch.tensor(self.samples, device="cpu")  # as the draws will not load
        elif key not in state:
            samples = self.samples if legacy.omits_samples(metadata) else 1
            state[key] = torch.tensor(samples, device="cpu")
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def _has_room_for_draws(self, state: dict[str, Any], prefix: str) -> bool:
        """Return whether a state holds draws of the shapes that ours have."""
        ours = {name: getattr(self, name) for name in ("bias", "signs") if hasattr(self, name)}
        return all(
            getattr(state.get(prefix + name), "shape", ()) == tensor.shape
            for name, tensor in ours.items()
        )

    def _fitted(self, problem: RidgeProblem) -> Tensor:
        """Predict the queries, as an average over the spectra and ridges that the head tries."""
        if self.weigh_ridges and not self.training:
            return self._weigh_ridges(problem)
        return self._weigh_spectra(problem) if self.spectra > 1 else self._regress(problem)

    def _weigh_spectra(self, problem: RidgeProblem) -> Tensor:
        """Average the stretched spectra's fits, weighted by their exact marginal likelihoods."""
        problem = problem.with_spectra(self.log_stretches.exp())
        scaled = problem._replace(y=problem.y / self.log_amplitude.exp())
        evidence = log_evidence(scaled, self._evidence_options())
        return _average(self._regress(problem), evidence.softmax(-1))

    def _weigh_ridges(self, problem: RidgeProblem) -> Tensor:
        """Average the fits of every spectrum under the learned ridge and under larger ones."""
        stretches = amplitude = problem.std.new_ones(1)
        if self.spectra > 1:
            stretches = self.log_stretches.exp()
            amplitude = self.log_amplitude.exp()
        problem = problem.with_spectra(stretches)
        shares = joint_shares(problem, amplitude, self._evidence_options())
        fits = torch.stack([self._regress(each) for each in problem.with_larger_ridges()])
        return _average(fits, shares.to(fits.dtype)).sum(0)

    def _evidence_options(self) -> dict[str, Any]:
        options = self._solver_options() | {"backend": self.backend, "precision": self.precision}
        del options["ridge"]  # the problem has its own
        return options

    def _regress(self, problem: RidgeProblem) -> Tensor:
        """Fit each task's support under its spectrum, and predict its queries."""
        x, y, query, mask, weights, mean, std, ridge = problem
        options: dict[str, Any] = {"backend": self.backend, "precision": self.precision}
        solving = options | self._solver_options()
        solving.update(ridge=ridge, mask=mask, sample_weight=weights)
        if self.bases == "exact":
            covariance = GaussianSpectrum(mean, std)
            alpha = krr_solve(gram(covariance, x, **options), y, **solving)
            if storing_pays({"x": query, "x2": x, "values": alpha}):
                return gram(covariance, x, query, **options).mT @ alpha
            return gram_matmul(covariance, query, alpha, x, **options)
        fresh = self.training and self.resample
        draws = self._draws_of_samples(fresh)
        bias = uniform_biases(len(self.bias), like=self.bias) if fresh else self.bias
        first, *others = (
            rff_krr(x, y, query, GaussianBases(mean, std, some), their_bias, **solving)
            for some, their_bias in zip(draws, bias.chunk(self.samples), strict=True)
        )
        return sum(others, first) / self.samples if others else first

    def _draws_of_samples(self, fresh: bool) -> Sequence[Tensor | HadamardDraws]:
        """Return the draws of each sample: the saved ones, or new ones like them."""
        if not self.hadamard:
            return (torch.randn_like(self.draws) if fresh else self.draws).chunk(self.samples)
        sets = zip(self.signs.chunk(self.samples, 1), self.lengths.chunk(self.samples), strict=True)
        return [
            HadamardDraws.sample(len(lengths), self.width, dtype=signs.dtype, device=signs.device)
            if fresh
            else HadamardDraws(signs, lengths, self.width)
            for signs, lengths in sets
        ]


def _average(fits: Tensor, shares: Tensor) -> Tensor:
    """Average ``[..., k, m, C]`` with the shares ``[..., k]``."""
    return (shares[..., None, None] * fits).sum(-3)
