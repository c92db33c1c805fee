"""Everything that decides a run. Fields are named as the options of ``fastvrf train``."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any

from fastvrf.data.datasets import DATASETS, Origin
from fastvrf.data.datasets.groups import Columns
from fastvrf.data.episodes import TaskShape
from fastvrf.data.io.levels import require_levels
from fastvrf.data.preprocessing import Preprocessing
from fastvrf.errors import InputError, named
from fastvrf.methods.own_parts import is_own
from fastvrf.methods.registry import METHODS
from fastvrf.methods.spec import FeatureCount, ModelSpec, option
from fastvrf.nn.backbones import BACKBONES
from fastvrf.nn.learned_covariances import COVARIANCES
from fastvrf.nn.metavrf.context import CONTEXTS
from fastvrf.nn.metavrf.head import PRIORS

CHOICES: dict[str, Collection[str]] = {
    "method": METHODS,
    "backbone": BACKBONES,
    "covariance": COVARIANCES,
    "context": CONTEXTS,
    "prior": PRIORS,
    "optimiser": ("adamw", "muon"),
    "schedule": ("one-cycle", "constant"),
}
OWN_PARTS = ("method", "backbone", "covariance")  # which may be module:Name
# The fields that a run notes of itself. No call gives them, and their values tell a user nothing.
NOTED = ("digests", "input_digests", "weight_digests", "always_by_keys", "trained_on")
MAX_SEED = 2**63 - 1
MAX_COUNT = 10**9  # so that a product of two sizes fits in 64 bits
HUGE = 1e30  # within float32


@dataclass(frozen=True, kw_only=True)
class Config(ModelSpec):
    dataset: str  # a name, or an absolute path; empty for tasks that were made in Python
    data: str | None
    levels: dict | None = field(default=None, hash=False)  # of images with more than 8 bits
    columns: dict | None = field(default=None, hash=False)  # of a file of regression tasks
    digests: dict | None = field(default=None, hash=False)  # of what `train` was given in Python
    input_digests: dict | None = field(default=None, hash=False)  # of the data that it began with
    weight_digests: list | None = field(default=None, hash=False)  # of its first weights
    always_by_keys: bool = False  # a task draws a key for each group, however many there are
    image_size: int | None = option(
        "Tasks", "The side to resize photographs to; by default the data set's, or 84.", None
    )
    way: int = option("Tasks", "Classes in a task.")
    shot: int = option("Tasks", "Support (labeled) examples of each class.")
    queries: int = option("Tasks", "Queries of each class.")
    tasks: int = option("Tasks", "The batch size: tasks in a step.")
    augment: bool = option("Tasks", "Augment the training images.")

    steps: int | None = option("Optimization", "Train for this many steps.")
    minutes: float | None = option("Optimization", "Train for this long, in place of --steps.")
    optimiser: str = option(
        "Optimization", "The optimizer of the backbone's filters and matrices.", "adamw"
    )
    schedule: str = option("Optimization", "The learning rate's schedule.", "one-cycle")
    learning_rate: float = option("Optimization", "The peak learning rate.")
    backbone_rate: float = option(
        "Optimization", "The backbone's learning rate, as a multiple of that.", 1.0
    )
    weight_decay: float = option("Optimization", "Decoupled weight decay, on matrices and filters.")
    clip: float = option("Optimization", "Clip the gradient to this norm; 0 for no clipping.", 0.0)
    validations: int = option("Optimization", "Times to validate; the best weights are kept.", 1)
    bf16: bool
    seed: int
    trained_on: str | None = None  # the marks of its classes or groups, and of earlier trainings'

    def __post_init__(self) -> None:
        self._require_types()
        require_levels(self.levels)
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            own = (name in OWN_PARTS and is_own(value)) or (name == "backbone" and self.pretrained)
            if value is not None and not own:
                require_choice(named(name), value, choices)
        if self.standardize and self.has_classes:
            raise InputError(f"{named('standardize')} is for regression tasks of your own")
        if self.freeze and not self.pretrained:
            raise InputError(
                f"{named('freeze')} is for a pretrained {named('backbone')}, not {self.backbone}"
            )
        if (self.steps is None) == (self.minutes is None):
            raise InputError(f"give either {named('steps')} or {named('minutes')}, not both")
        require_counts(way=self.way, shot=self.shot, queries=self.queries, tasks=self.tasks)
        require_counts(steps=self.steps, inner_steps=self.inner_steps, image_size=self.image_size)
        require_counts(latent=self.latent, outputs=self.outputs, spectra=self.spectra)
        if self.columns is not None:
            Columns(**self.columns).check()
        require_bases(self.bases)
        points = self.tasks * self.way * (self.shot + self.queries)
        require_range("the number of points in a step", points, 1)
        require_range(named("turns"), self.turns, 1, most_turns(self.shot, self.queries))
        require_range(named("validations"), self.validations, 0)
        require_range(named("seed"), self.seed, 0, MAX_SEED)
        for name in ("minutes", "learning_rate", "backbone_rate", "inner_rate"):
            if getattr(self, name) is not None and not 0 < getattr(self, name) < HUGE:
                self._refuse(name, f"above 0 and below {HUGE}")
        for name in ("dropout", "kl_weight", "weight_decay", "clip"):
            limit = 1 if name == "dropout" else HUGE
            if not 0 <= getattr(self, name) < limit:
                self._refuse(name, f"at least 0 and below {limit}")

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Config":
        """From ``dataclasses.asdict`` by way of JSON."""
        if "input_shape" not in record:  # format 1
            require_choice("the data set", record["dataset"], DATASETS)
            known = DATASETS[record["dataset"]]
            record = record | {"input_shape": known.input_shape, "has_classes": known.has_classes}
        record = record | {"input_shape": tuple(record["input_shape"])}
        return cls(**record)

    @property
    def shape(self) -> TaskShape:
        return TaskShape(self.way, self.shot, self.queries)

    @property
    def origin(self) -> Origin:
        return Origin(self.dataset, self.data, self.image_size, self.levels, self.columns)

    @property
    def preprocessing(self) -> Preprocessing | None:
        """Unknown where the user made the tasks."""
        drawings = self.dataset in ("omniglot", "omniglot-emnist")
        known = Preprocessing(self.input_shape, self.levels, drawings)
        return (
            known._replace(columns=(self.columns or {}).get("features")) if self.dataset else None
        )

    def _require_types(self) -> None:
        for entry in fields(self):
            kind: Any = {"bases": int | str, "input_shape": tuple}.get(entry.name, entry.type)
            value = getattr(self, entry.name)
            if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
                self._refuse(entry.name, f"of type {getattr(kind, '__name__', kind)}")
        if not all(type(size) is int and 0 < size <= MAX_COUNT for size in self.input_shape):
            raise InputError(f"input_shape is {list(self.input_shape)}; it must hold counts")
        if not all(type(size) is int and size > 0 for size in self.feature_shape or ()):
            raise InputError(f"feature_shape is {self.feature_shape}; it must hold counts")

    def _refuse(self, name: str, wanted: str) -> None:
        raise InputError(f"{named(name)} is {getattr(self, name)!r}; it must be {wanted}")


def most_turns(shot: int, queries: int) -> int:
    """How many supports it takes until every point has been in one."""
    return 1 - (-queries // max(shot, 1))


def require_bases(bases: int | str) -> FeatureCount:
    """The number of random features, as it is typed or stored."""
    if bases == "exact":
        return "exact"
    if not str(bases).isdecimal():
        raise InputError(f"{named('bases')} is {bases!r}; it must be a whole number, or exact")
    require_counts(bases=int(bases))
    return int(bases)


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")


def require_range(name: str, value: int, least: int, most: int = MAX_COUNT) -> None:
    if not isinstance(value, Integral):
        raise InputError(f"{name} is {value!r}; it must be a whole number")
    if not least <= value <= most:
        raise InputError(f"{name} is {value}; it must be from {least} to {most:,}")


def require_counts(**options: int | None) -> None:
    for name, value in options.items():
        if value is not None:
            require_range(named(name), value, 1)
