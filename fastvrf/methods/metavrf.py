"""MetaVRF: "Learning to Learn Kernels with Variational Random Features"."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from fastvrf.data.episodes import Episode, TaskShape
from fastvrf.errors import InputError, named
from fastvrf.methods.checks import require_nonnegative, require_range
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.losses import prediction_loss
from fastvrf.methods.method import Method, Outcome
from fastvrf.methods.options import MethodOptions, Values, option
from fastvrf.methods.precision import require_precision
from fastvrf.methods.spec import FeatureCount, require_bases
from fastvrf.nn import MetaVRFHead
from fastvrf.nn.metavrf.context import CONTEXTS
from fastvrf.nn.metavrf.head import PRIORS

# What a head is made with, beside its options. The numbers of layers are those of Tables 9 and 8.
CLASS_HEAD: Values = {"layers": 3, "ridge": 0.1, "logit_scale": 10.0}
# Targets may be free of noise, as one-hot labels never are, so the ridge's floor is lower.
REGRESSION_HEAD: Values = {"layers": 2, "ridge": 0.01, "logit_scale": None, "ridge_floor": 1e-6}
# With a ridge far above the way and a broad kernel, the head starts as a nearest-mean classifier.
PROTOTYPE_HEAD: Values = CLASS_HEAD | {"ridge": 300.0, "logit_scale": 20_000.0, "bandwidth": 0.45}
FULL_RATE_WIDTH = 32  # with prototypes, wider inference networks learn more slowly in proportion


@dataclass(frozen=True, kw_only=True)
class MetaVRFOptions(MethodOptions):
    bases: FeatureCount = option(  # noqa: RUF009
        "The number of random features, or exact for the kernel function that they tend to.",
        "exact",
        parse=require_bases,
    )
    hadamard: bool = option(
        "Structured random features, for large D on wide inputs; not for the exact limit.", False
    )
    context: str = option("The memory of other tasks.", "none", choices=CONTEXTS)
    prior: str = option("How the prior sees the support.", "concat", choices=PRIORS)
    infer: bool = option("Infer the random features' frequencies from each task.", True)
    focus: bool = option(
        "Draw the frequencies towards the class means' span, so that few are needed.", False
    )
    prototypes: bool = option("Regress on the class means, not the points.", False)
    see_targets: bool = option(
        "Regression: infer from targets; learn a mean.", False, example="sine"
    )
    spectra: int = option(
        "Regression: bandwidths to weigh by their likelihood.",
        1,
        check=require_range,
        example="sine",
    )
    weigh_ridges: bool = option(
        "Regression: in evaluation, weigh larger ridges by their likelihood, for noisy supports.",
        False,
        example="sine",
    )
    normalize: bool = option("Scale features to unit length, or near it.", True)
    resample: bool = option("Draw new random features at every step.", True)
    kl_weight: float = option("The weight of the ELBO's KL term.", 0.01, check=require_nonnegative)

    def implied(self, data: DataSpec, backbone: nn.Module) -> Values:
        implied: Values = {}
        is_frozen = not all(weight.requires_grad for weight in backbone.parameters())
        if self.bases != "exact" or is_frozen:
            implied["prototypes"] = False  # they suit the exact limit, and a backbone that learns
        if not self.infer:
            implied["spectra"] = 1
        return implied

    @classmethod
    def refuse_idle(cls, typed: Values) -> None:
        for name in ("context", "prior", "kl_weight"):
            if name in typed and typed.get("infer") is False:
                raise InputError(
                    f"{named(name)} is for inferred frequencies; "
                    f"leave it out, or {named('infer', False)}"
                )

    def require_suited(self, has_classes: bool) -> None:
        """Refuse an option that is for the other kind of task."""
        if self.focus and not (has_classes and self.infer):
            raise InputError(
                f"{named('focus')} infers frequencies from classes; add {named('focus', False)}"
            )
        if self.see_targets and has_classes:
            raise InputError(
                f"{named('see_targets')} is for regression; {named('focus')} uses the classes"
            )
        if self.prototypes and not has_classes:
            raise InputError(f"{named('prototypes')} is for classes; leave it out")
        if self.spectra != 1 and has_classes:
            raise InputError(f"{named('spectra')} is for regression; leave it out")
        if self.weigh_ridges and has_classes:
            raise InputError(f"{named('weigh_ridges')} is for regression; leave it out")
        _require_draws(self.bases, hadamard=self.hadamard)


class MetaVRF(Method):
    """A backbone under a ``MetaVRFHead``, trained on the negative ELBO of Eq. 11, per query.

    Args:
        backbone: any module from ``[N, *input]`` to features ``[N, ...]``.
        head: a head of the backbone's width; by default one is built to suit the data.
        kl_weight: the weight of the KL term; Eq. 11 has 1. By default the recipe's, or 0.01 with a
            ``head``.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the fastest.
        precision: ``"full"``, the default, or ``"fast"`` for fewer bits in the products with random
            features. It becomes the head's ``precision``.
        **options: for the head that is built: ``bases`` (the number of random features, or
            ``"exact"``), ``hadamard``, ``context``, ``prior``, ``infer``, ``focus``, ``normalize``,
            ``resample``, ``prototypes`` and, for regression, ``see_targets``, ``spectra`` and
            ``weigh_ridges``. Those that are left out come from the recipe of the first tasks that
            the model meets.

    Example:
        >>> model = MetaVRF(torch.nn.Linear(3, 16), MetaVRFHead(16, logit_scale=None))
        >>> x, y = torch.randn(4, 10, 3), torch.randn(4, 10, 1)
        >>> predictions, losses = model(Episode(x[:, :6], y[:, :6], x[:, 6:], y[:, 6:]))
        >>> predictions.shape, list(losses)
        (torch.Size([4, 4, 1]), ['prediction', 'kl'])
    """

    Options = MetaVRFOptions
    method_name = "metavrf"
    _precision = "full"  # of the head that is to be built

    def __init__(
        self,
        backbone: nn.Module,
        head: MetaVRFHead | None = None,
        *,
        kl_weight: float | None = None,
        backend: str | None = None,
        precision: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backbone, kl_weight=kl_weight, **options)
        require_precision(precision)
        self._backend = backend
        if precision:
            self._precision = precision
        if head is None:
            return
        if options or backend or precision:
            name = min(options, default="backend" if backend else "precision")
            raise TypeError(f"give {name} to the head, or give no head")
        self.head = head
        self.kl_weight = MetaVRFOptions(**self.given_options).kl_weight
        self.is_built = True  # with no `options`, since the head has its own

    @property
    def options(self) -> Any:
        """The settled options, with those of the head's that loaded weights bring along."""
        settled = vars(self)["options"]
        if settled is None or not self.is_built:
            return settled
        head = self.head
        return replace(settled, prototypes=head.prototypes, weigh_ridges=head.weigh_ridges)

    @options.setter
    def options(self, settled: Any) -> None:
        vars(self)["options"] = settled

    def build_from(
        self, data: DataSpec, values: Values | None = None, stored: Values | None = None
    ) -> None:
        if stored and "weigh_ridges" in self.defaulted_options & set(stored):
            self.head.weigh_ridges = stored["weigh_ridges"]  # no weight depends on it
        super().build_from(data, values, stored)

    def build(self, data: DataSpec) -> None:
        options: MetaVRFOptions = self.options
        options.require_suited(data.has_classes)
        if options.prototypes:
            start = PROTOTYPE_HEAD
        else:
            start = CLASS_HEAD if data.has_classes else REGRESSION_HEAD
        self.kl_weight = options.kl_weight
        self.head = MetaVRFHead(
            data.width,
            options.bases,
            context=options.context,
            prior=options.prior,
            infer=options.infer,
            focus=options.focus,
            prototypes=options.prototypes,
            targets=data.outputs if options.see_targets else None,
            spectra=options.spectra,
            weigh_ridges=options.weigh_ridges,
            normalize=options.normalize,
            resample=options.resample,
            hadamard=options.hadamard,
            backend=self._backend,
            precision=self._precision,
            **start,
        )

    def forward_embedded(self, embedded: Episode) -> Outcome:
        predictions, kl = self.head.forward_with_kl(*embedded[:3])
        losses = {"prediction": prediction_loss(predictions, embedded.query_y)}
        if self.head.prior is not None:
            losses["kl"] = self.kl_weight * kl.mean()
        return Outcome(predictions, losses)

    def predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        return self.head(support, support_y, query)

    def learning_rate_factor(self, parameter: str) -> float:
        # Adam moves a layer's outputs in proportion to its width, and a saturated tanh stays so.
        if parameter.startswith(("head.posterior.", "head.prior.")) and self.head.prototypes:
            return min(1.0, FULL_RATE_WIDTH / self.head.width)
        return 1.0

    def floats_per_task(self, shape: TaskShape) -> int:
        if self.head.backend == "reference":  # it holds all that it computes
            return self.cost_per_task(shape)
        # The others keep random features, and the queries' gram, within a workspace of their own.
        support = shape.way * shape.shot
        points = support + shape.way * shape.queries
        copies_of_points = 2 if self.head.log_off_span is None else 4
        rows = shape.way if self.head.prototypes else support  # of the system
        for_one_spectrum = points * (copies_of_points * self.head.width + 2 * shape.way)
        return self.head.spectra * (for_one_spectrum + 2 * rows**2)

    def cost_per_task(self, shape: TaskShape) -> int:
        support = shape.way * shape.shot
        points = support + shape.way * shape.queries
        bases = len(self.head.bias)
        for_one_spectrum = points * (self.head.width + bases + support) + bases * self.head.width
        return self.head.spectra * for_one_spectrum

    def redraw_features(
        self, bases: FeatureCount, samples: int = 1, hadamard: bool | None = None
    ) -> None:
        _require_draws(bases, samples=samples > 1, hadamard=hadamard)
        self.head.redraw(bases, samples, hadamard=hadamard)


def _require_draws(bases: FeatureCount, **asked: bool | None) -> None:
    """Refuse an option of the random draws in the exact limit, which has none."""
    for name, is_asked in asked.items():
        if is_asked and bases == "exact":
            raise InputError(
                f"the exact limit draws nothing; give {named(name)} a number of {named('bases')}"
            )
