"""MetaVRF: "Learning to Learn Kernels with Variational Random Features"."""

from typing import Any

from torch import Tensor, nn

from fastvrf.data.episodes import Episode, TaskShape
from fastvrf.errors import InputError, named
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.method import Method, Outcome, prediction_loss
from fastvrf.methods.own_parts import is_own
from fastvrf.methods.spec import FeatureCount, ModelSpec
from fastvrf.nn import MetaVRFHead
from fastvrf.nn.ridge_head import RIDGE_FLOOR

FOR_CLASSES: dict[str, Any] = {
    **{"bases": "exact", "context": "none", "prior": "concat", "infer": True, "focus": False},
    **{"see_targets": False, "normalise": True, "resample": True, "kl_weight": 0.01},
    **{"hadamard": False, "spectra": 1, "prototypes": False},
}
FOR_REGRESSION = FOR_CLASSES | {
    "see_targets": True,
    "spectra": 5,
    "normalise": False,
    "kl_weight": 1e-4,
}
LATER_OPTIONS = {"prototypes": False, "spectra": 1}  # as they are in a run that predates them
REGRESSION_FLOOR = 1e-6  # of the ridge: targets may be free of noise, as one-hot labels never are
# With a ridge far above the way and a broad kernel, the head starts as a nearest-mean classifier.
PROTOTYPE_START = {"ridge": 300.0, "logit_scale": 20_000.0, "bandwidth": 0.45}
FULL_RATE_WIDTH = 32  # with prototypes, wider inference networks learn more slowly in proportion


class MetaVRF(Method):
    """A backbone under a ``MetaVRFHead``, trained on the negative ELBO of Eq. 11, per query.

    Args:
        backbone: any module from ``[N, *input]`` to features ``[N, ...]``.
        head: a head of the backbone's width; by default one is built to suit the data.
        kl_weight: the weight of the KL term; Eq. 11 has 1. By default 0.01, or 1e-4 for regression
            with no ``head``.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the fastest.
        **options: for the head that is built: ``bases`` (the number of random features, by default
            ``"exact"``), ``hadamard``, ``context``, ``prior``, ``infer``, ``focus``, ``normalize``,
            ``resample``, ``prototypes`` (by default on for classes of images in the exact limit)
            and, for regression, ``see_targets`` and ``spectra``.

    Example:
        >>> model = MetaVRF(torch.nn.Linear(3, 16), MetaVRFHead(16, logit_scale=None))
        >>> x, y = torch.randn(4, 10, 3), torch.randn(4, 10, 1)
        >>> predictions, losses = model(Episode(x[:, :6], y[:, :6], x[:, 6:], y[:, 6:]))
        >>> predictions.shape, list(losses)
        (torch.Size([4, 4, 1]), ['prediction', 'kl'])
    """

    _head_options: dict[str, Any] | None = None

    def __init__(
        self,
        backbone: nn.Module,
        head: MetaVRFHead | None = None,
        *,
        kl_weight: float | None = None,
        backend: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backbone)
        options = {name.replace("normalize", "normalise"): x for name, x in options.items()}
        if unknown := set(options) - set(FOR_CLASSES):
            raise TypeError(f"MetaVRF takes no {min(unknown)}; for more, give it a MetaVRFHead")
        if head is None:
            self._backend = backend
            self._head_options = options | ({} if kl_weight is None else {"kl_weight": kl_weight})
        elif options or backend:
            raise TypeError(f"give {min(options, default='backend')} to the head, or give no head")
        else:
            self.head, self.kl_weight = head, 0.01 if kl_weight is None else kl_weight
            self._built = True

    def build(self, data: DataSpec) -> None:
        classes = data.has_classes
        defaults = FOR_CLASSES if classes else FOR_REGRESSION
        given = self._head_options or {}
        options: dict[str, Any] = defaults | given
        if classes and len(data.input_shape) == 3 and options["bases"] == "exact":
            options["prototypes"] = given.get("prototypes", True)
        if not options["infer"]:
            options["spectra"] = given.get("spectra", 1)
        self._head_options = dict(options)
        self.kl_weight, see_targets = options.pop("kl_weight"), options.pop("see_targets")
        if options["focus"] and not (classes and options["infer"]):
            raise InputError(
                f"{named('focus')} infers frequencies from classes; add {named('focus', False)}"
            )
        if see_targets and classes:
            raise InputError(
                f"{named('see_targets')} is for regression; {named('focus')} uses the classes"
            )
        if options["prototypes"] and not classes:
            raise InputError(f"{named('prototypes')} is for classes; leave it out")
        if options["spectra"] != 1 and classes:
            raise InputError(f"{named('spectra')} is for regression; leave it out")
        require_draws(options["bases"], hadamard=options["hadamard"])
        options |= {"ridge": 0.1 if classes else 0.01, "logit_scale": 10.0 if classes else None}
        if options["prototypes"]:
            options |= PROTOTYPE_START
        self.head = MetaVRFHead(
            data.width,
            layers=3 if classes else 2,  # Tables 9 and 8
            targets=data.outputs if see_targets else None,
            ridge_floor=RIDGE_FLOOR if classes else REGRESSION_FLOOR,
            backend=self._backend,
            **options,
        )

    def _options(self) -> dict[str, Any] | None:
        if self._head_options is None or not self._built:
            return self._head_options
        return self._head_options | {"prototypes": self.head.prototypes}  # weights may change it

    def _default_as_in(self, run: ModelSpec) -> None:
        of_this_kind = run.method == "metavrf" or is_own(run.method)  # a subclass has its own name
        if self._head_options is not None and not self._built and of_this_kind:
            lacked = {k: off for k, off in LATER_OPTIONS.items() if getattr(run, k) == off}
            self._head_options = lacked | self._head_options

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
        support, queries = shape.way * shape.shot, shape.way * shape.queries
        width, bases = self.head.width, len(self.head.bias)  # the reference holds all features
        each = (support + queries) * (width + bases + support) + bases * width
        return self.head.spectra * each

    def _query_parts(self, shape: TaskShape) -> int:
        """The native backends bound their own memory."""
        return super()._query_parts(shape) if self.head.backend == "reference" else 1

    def _redraw(self, bases: FeatureCount, samples: int = 1, hadamard: bool | None = None) -> None:
        require_draws(bases, samples=samples > 1, hadamard=hadamard)
        self.head.redraw(bases, samples, hadamard=hadamard)


def require_draws(bases: FeatureCount, **asked: bool | None) -> None:
    for name, given in asked.items():
        if given and bases == "exact":
            raise InputError(
                f"the exact limit draws nothing; give {named(name)} a number of {named('bases')}"
            )
