"""The head of MetaVRF: "Learning to Learn Kernels with Variational Random Features"."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastvrf._cholesky import without_absent
from fastvrf._legacy import heads as legacy
from fastvrf.engine import arguments
from fastvrf.engine.autograd import is_plain_eager, layout_of
from fastvrf.nn.arguments import (
    log_of_positive,
    require_counts,
    require_features,
    require_matching_tasks,
    require_one_of,
)
from fastvrf.nn.class_means import attend, class_means, present_classes, span_factors
from fastvrf.nn.half_precision import at_least_float32
from fastvrf.nn.metavrf.context import CONTEXTS
from fastvrf.nn.metavrf.evidence import RidgeProblem
from fastvrf.nn.metavrf.posterior import (
    Gaussian,
    PairEncoder,
    PosteriorNetwork,
    Prior,
    kl_divergence,
)
from fastvrf.nn.metavrf.spectral_ridge import SpectralRidge
from fastvrf.nn.ridge_head import RIDGE_FLOOR
from fastvrf.reference import _real_rows, usable_rows

PRIORS = ("concat", "attention")


class _Task(NamedTuple):
    """The arguments as the networks take them: normalized, and with zeros for padding."""

    x: Tensor
    y: Tensor
    query: Tensor
    mask: Tensor | None
    weights: Tensor | None  # [..., n], with 1 for padding
    pooled: Tensor  # [..., d]


class MetaVRFHead(SpectralRidge):
    """Infers each task's Fourier frequencies from its support, and predicts by ridge regression.

    It goes on any backbone that gives one vector for each point, and ignores autocast.

    Args:
        width: d, the size of the backbone's features.
        bases: D, the number of random features, or ``"exact"`` for their limit.
        layers: the number of ELU layers before the cell.
        context: the memory of other tasks: ``"cell"`` (Eq. 13), ``"bilstm"`` or ``"none"``.
        prior: what the prior sees beside a query: the support's mean (``"concat"``), or the class
            means weighted by their nearness to it (``"attention"``).
        infer: False gives fixed random features: no posterior or prior, and a KL of zero.
        focus: for classes, draw the frequencies towards the subspace that the class means span.
        prototypes: for classes, regress on the class means in place of the points. ``normalize``
            then divides a task by its support's mean length, and in evaluation also takes the
            square root of each length. It suits a backbone that is trained, with ``ridge=300,
            logit_scale=20_000, bandwidth=0.45``. Labels must be one-hot. Weights move the means,
            but favor no class.
        targets: for regression, C. The posterior then sees the support's targets, its mean may pass
            the bounds of tanh, and the regression is about a learned mean function.
        spectra: for regression, try the spectrum at this many learned bandwidths, and weigh their
            predictions by the support's marginal likelihood.
        weigh_ridges: for regression, in evaluation also try four larger ridges, and weigh them
            likewise. A support may then be noisier than those of the training were. A
            ``state_dict`` brings its own value, which the attribute of this name can change.
        normalize: scale each feature vector to unit length, or near it with ``prototypes``; on by
            default. Without it, features must lie within a distance of about 1 of each other: much
            further apart, the Gram matrix is the identity and nothing is learned.
        resample: in training, take new draws and biases at every call. Evaluation always uses the
            saved ones.
        hadamard: use ``HadamardDraws``, which are faster and far smaller at large d and D.
        bandwidth: the first value of a learned factor on the frequencies.
        ridge: the first value of the learned ridge.
        ridge_floor: what the ridge stays above. Under 1e-4, a task that fails is solved again with
            jitter. A ``state_dict`` brings its own.
        logit_scale: the first value of a learned factor on the predictions. None for regression.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the device's own.
        precision: ``"full"``, or ``"fast"`` for fewer bits in the products with random features.

    Example:
        >>> head = MetaVRFHead(64)
        >>> support, query = torch.randn(8, 5, 64), torch.randn(8, 75, 64)
        >>> logits, kl = head.forward_with_kl(support, torch.eye(5), query)
        >>> logits.shape, kl.shape
        (torch.Size([8, 75, 5]), torch.Size([8, 75]))
    """

    _settings: ClassVar = SpectralRidge._settings | {"prototypes": False}
    _checked: ClassVar[dict[str, str]] = {"normalize": "normalize"}

    def __init__(
        self,
        width: int,
        bases: int | Literal["exact"] = 512,
        *,
        layers: int = 3,
        context: str = "cell",
        prior: str = "concat",
        infer: bool = True,
        focus: bool = False,
        prototypes: bool = False,
        targets: int | None = None,
        spectra: int = 1,
        weigh_ridges: bool = False,
        normalize: bool = True,
        resample: bool = True,
        hadamard: bool = False,
        bandwidth: float = 1.0,
        ridge: float = 0.1,
        ridge_floor: float = RIDGE_FLOOR,
        logit_scale: float | None = 10.0,
        backend: str | None = None,
        precision: str = "full",
    ) -> None:
        super().__init__(ridge, learn_ridge=True, logit_scale=logit_scale, floor=ridge_floor)
        require_counts(width=width, layers=layers, targets=1 if targets is None else targets)
        require_counts(spectra=spectra)
        require_one_of("context", context, CONTEXTS)
        require_one_of("prior", prior, PRIORS)
        if focus and (logit_scale is None or not infer):
            raise ValueError(
                "focus infers frequencies from classes; it needs infer and a logit_scale"
            )
        if prototypes and logit_scale is None:
            raise ValueError("prototypes are the means of classes; they need a logit_scale")
        for_regression = {"targets": targets, "spectra": spectra > 1, "weigh_ridges": weigh_ridges}
        for name, is_asked in for_regression.items():
            if is_asked and logit_scale is not None:
                raise ValueError(f"{name} is for regression; it needs logit_scale=None")
        self.width = width
        self.normalize = normalize
        self.resample = resample
        self.prototypes = prototypes
        self.weigh_ridges = weigh_ridges
        self.attends = prior == "attention"
        self.backend = backend
        self.precision = precision
        self.posterior = PosteriorNetwork(width, layers, context, bool(targets)) if infer else None
        self.prior = Prior(width) if infer else None
        self.pairs = PairEncoder(width, targets) if infer and targets else None
        self.mean = nn.Linear(width, targets) if targets else None
        self.log_bandwidth = nn.Parameter(torch.tensor(log_of_positive("bandwidth", bandwidth)))
        self.log_off_span = nn.Parameter(torch.tensor(-2.0)) if focus else None
        self._make_spectra(spectra)
        self.redraw(bases, hadamard=hadamard)

    def __setstate__(self, state: dict[str, Any]) -> None:
        legacy.upgrade_pickled_head(state)
        super().__setstate__(state)

    def forward(
        self,
        x: Tensor,
        y: Tensor,
        query: Tensor,
        mask: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        """Return predictions, ``[..., m, C]``.

        Args:
            x: the support's features, ``[..., n, d]``.
            y: its one-hot or real targets, ``[..., n, C]``.
            query: the queries' features, ``[..., m, d]``.
            mask: true for real support points, ``[..., n]``.
            sample_weight: ``[..., n]``, ≥ 0. In predictions, 2 equals a repeated point and 0 a
                masked one.
        """
        with _no_autocast(self.draws.device):
            task = self._checked_task(x, y, query, mask, sample_weight)
            return self._predict(task, self._infer(task))

    def forward_with_kl(
        self,
        x: Tensor,
        y: Tensor,
        query: Tensor,
        mask: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the predictions, and the ELBO's KL(posterior ‖ prior) at each query.

        Args:
            x: the support's features, ``[..., n, d]``.
            y: its one-hot or real targets, ``[..., n, C]``.
            query: the queries' features, ``[..., m, d]``.
            mask: true for real support points, ``[..., n]``.
            sample_weight: ``[..., n]``, ≥ 0. In predictions, 2 equals a repeated point and 0 a
                masked one.

        Returns:
            ``[..., m, C]`` and ``[..., m]``.
        """
        with _no_autocast(self.draws.device):
            task = self._checked_task(x, y, query, mask, sample_weight)
            posterior = self._infer(task)
            predictions = self._predict(task, posterior)
            if self.prior is None:
                return predictions, predictions.new_zeros(predictions.shape[:-1])
            for_each_query = Gaussian(*(moment[..., None, :] for moment in posterior))
            prior = self.prior(self._summary(task), task.query)
            return predictions, kl_divergence(for_each_query, prior)

    def extra_repr(self) -> str:
        options = [
            f"width={self.width}, bases={self.bases}, normalize={self.normalize}",
            f"resample={self.resample}, logits={self.log_scale is not None}",
        ]
        if self.hadamard:
            options.append("hadamard=True")
        if self.prototypes:
            options.append("prototypes=True")
        if self.spectra > 1:
            options.append(f"spectra={self.spectra}")
        if self.weigh_ridges:
            options.append("weigh_ridges=True")
        return ", ".join(options)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        legacy.follow_bounds(self, state, prefix)
        super()._load_from_state_dict(state, prefix, *rest)

    def _checked_value(self, attribute: str) -> object:
        return bool(super()._checked_value(attribute))

    def _checked_task(
        self, x: Tensor, y: Tensor, query: Tensor, mask: Tensor | None, weights: Tensor | None
    ) -> _Task:
        """Check the arguments, and bring them to the form that the networks take."""
        require_features(self.draws, x=x, query=query)
        require_matching_tasks(x, y, query, mask)
        if self.mean is not None and y.shape[-1] != self.mean.out_features:
            raise ValueError(f"y has width {y.shape[-1]} but targets is {self.mean.out_features}")
        if weights is not None:
            rows = {"x": x, "y": y.to(x.dtype), "query": query} | arguments.mask_and_weights(
                x, mask, weights
            )
            layout_of(rows, ())
            arguments.absent_rows_masked(rows, check=not self.training)  # for its check
            mask, weights = usable_rows(mask, rows["sample_weight"], x, y)
            assert weights is not None
            weights = weights.to(self.draws.dtype)
        x, y, query = (
            part.to(self.draws.dtype) for part in (_real_rows(x, mask), _real_rows(y, mask), query)
        )
        if self.normalize:
            x, query = self._normalized(x, query, mask, weights)
        points = x if self.pairs is None else _real_rows(self.pairs(x, y), mask)
        return _Task(x, y, query, mask, weights, _support_mean(points, mask, weights))

    def _normalized(
        self, x: Tensor, query: Tensor, mask: Tensor | None, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Scale each point to unit length, or with prototypes the task to a mean length of 1."""
        if not self.prototypes:
            least = max(1e-12, torch.finfo(x.dtype).tiny)  # 1e-12 is zero in float16
            return F.normalize(x, dim=-1, eps=least), F.normalize(query, dim=-1, eps=least)
        usual = _support_mean(_lengths(x), mask, weights)[..., None]
        usual = usual.where(usual > 0, 1)
        if self.training:  # lengths still vary, so that the backbone learns to even them
            return (x / usual).to(x.dtype), (query / usual).to(x.dtype)
        x, query = ((p / (usual * _lengths(p).clamp(1e-12)).sqrt()).to(x.dtype) for p in (x, query))
        return x, query

    def _infer(self, task: _Task) -> Gaussian:
        """Return each task's spectrum: the posterior's, or else the standard normal."""
        if self.posterior is None:
            return Gaussian(*self.draws.new_zeros(2, self.width))
        return self.posterior(task.pooled)

    def _summary(self, task: _Task) -> Tensor:
        """Summarize the support as the prior sees it."""
        if not self.attends:
            return task.pooled[..., None, :]
        if self.log_scale is None:  # regression has no classes: each point stands for itself
            return attend(task.query, task.x, without_absent(task.mask, task.weights)[0])
        means = class_means(task.x, task.y, task.weights)
        return attend(task.query, means, present_classes(task.y, task.weights))

    def _predict(self, task: _Task, posterior: Gaussian) -> Tensor:
        """Predict the queries by ridge regression under the inferred spectrum."""
        # Bandwidth and focus map posterior and prior alike, so they do not enter their KL.
        x, y, query, mask, weights, _ = task
        mean = posterior.mean * self.log_bandwidth.exp()
        std = (posterior.log_variance / 2 + self.log_bandwidth).exp()
        if self.log_off_span is not None:  # mapping the points spares building each task's bases
            onto, back = span_factors(x, y, weights, self.backend)
            x, query = (torch.lerp(p @ onto @ back, p, self.log_off_span.exp()) for p in (x, query))
        if self.prototypes:
            means = class_means(x, y, weights)
            present = present_classes(y, weights)
            labels = torch.eye(y.shape[-1], dtype=y.dtype, device=y.device)
            problem = RidgeProblem(means, labels, query, present, None, mean, std, self.ridge)
            fitted = at_least_float32(self._regress(problem))
            shared = fitted.sum(-1, keepdim=True) / present.sum(-1).clamp(min=1)[..., None, None]
            # What all classes share would swamp their differences in 16 bits.
            centered = fitted.sub_(shared) if is_plain_eager([fitted]) else fitted - shared
            return self._scaled(centered)
        problem = RidgeProblem(x, y, query, mask, weights, mean, std, self.ridge)
        if self.mean is None:
            return self._scaled(self._fitted(problem))
        fitted = self._fitted(problem._replace(y=y - self.mean(x)))
        return self._scaled(self.mean(query) + fitted)


def _support_mean(points: Tensor, mask: Tensor | None, weights: Tensor | None) -> Tensor:
    """Average ``[..., n, k]``, which has zeros for padding, over the real points."""
    count = max(points.shape[-2], 1) if mask is None else mask.sum(-1, keepdim=True).clamp(min=1)
    if weights is not None:
        shares = _real_rows(weights[..., None], mask)
        points = points * shares
        total = shares.sum(-2)
        count = total.where(total > 0, 1)
    return points.sum(-2) / count


def _no_autocast(device: torch.device) -> AbstractContextManager:
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)


def _lengths(points: Tensor) -> Tensor:
    return at_least_float32(points).norm(dim=-1, keepdim=True)
