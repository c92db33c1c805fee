"""Everything that decides a run: its data, its model and its training."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from fastvrf.data.datasets import Origin
from fastvrf.data.datasets.groups import TaskColumns
from fastvrf.data.episodes import TaskShape
from fastvrf.data.io.levels import require_levels
from fastvrf.data.preprocessing import Preprocessing
from fastvrf.errors import InputError, named
from fastvrf.methods.checks import (
    MAX_COUNT,
    require_choice,
    require_nonnegative,
    require_positive,
    require_range,
    require_seed,
)
from fastvrf.methods.options import CheckedRecord, Values, option
from fastvrf.methods.own_parts import is_own
from fastvrf.methods.precision import PRECISIONS
from fastvrf.methods.registry import METHODS
from fastvrf.methods.spec import ModelSpec
from fastvrf.methods.turns import most_turns

DRAWINGS = ("omniglot", "omniglot-emnist")  # the data sets of ink on paper


def _checked_input_shape(sizes: Any) -> tuple[int, ...]:
    if not all(type(size) is int and 0 < size <= MAX_COUNT for size in sizes):
        raise InputError(f"input_shape is {list(sizes)}; it must hold counts")
    return tuple(sizes)


@dataclass(frozen=True, kw_only=True)
class DataConfig(CheckedRecord):
    """Where the tasks came from, and their shapes, which let a run load without them.

    Attributes:
        dataset: a name or an absolute path; empty for tasks that were made in Python.
        data: the folder of a benchmark's files.
        levels: the range of images with more than 8 bits.
        columns: of a file of regression tasks.
        outputs: the number of regression targets.
        base_classes: the number of classes in the training split.
    """

    dataset: str
    data: str | None = None
    image_size: int | None = option(
        "The side to resize photographs to; by default the data set's, or 84.",
        None,
        check=require_range,
    )
    levels: dict | None = field(default_factory=dict)
    columns: dict | None = None
    input_shape: tuple[int, ...] = field(metadata={"parse": _checked_input_shape})
    has_classes: bool
    outputs: int = field(default=1, metadata={"check": require_range})
    base_classes: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_levels(self.levels)
        if self.columns is not None:
            TaskColumns(**self.columns).check()

    @property
    def origin(self) -> Origin:
        """What it takes to load the tasks again."""
        return Origin(self.dataset, self.data, self.image_size, self.levels, self.columns)

    @property
    def preprocessing(self) -> Preprocessing | None:
        """How files become inputs; None for tasks that were made in Python."""
        if not self.dataset:
            return None
        known = Preprocessing(self.input_shape, self.levels, self.dataset in DRAWINGS)
        return known._replace(columns=(self.columns or {}).get("features"))


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(CheckedRecord):
    """The shape of the training tasks, the budget and the optimizer."""

    preset: str | None = "default"  # None where it is not known
    way: int = option("Classes in a task.", check=require_range)
    shot: int = option("Support (labeled) examples of each class.", check=require_range)
    queries: int = option("Queries of each class.", check=require_range)
    batch_size: int = option("The batch size: tasks in a step.", 1, check=require_range)
    turns: int = option("Times that a task is used, each with another support.", 1)
    augment: bool = option("Augment the training images.", True)
    standardize: bool = option(
        "Scale your own regression data to unit variance; on for a regression file.", False
    )
    steps: int | None = option("Train for this many steps.", None, check=require_range)
    minutes: float | None = option(
        "Train for this long, in place of --steps.", None, check=require_positive
    )
    optimizer: str = option(
        "The optimizer of the backbone's filters and matrices.", "adamw", choices=("adamw", "muon")
    )
    schedule: str = option(
        "The learning rate's schedule.", "one-cycle", choices=("one-cycle", "constant")
    )
    learning_rate: float = option("The peak learning rate.", check=require_positive)
    backbone_rate: float = option(
        "The backbone's learning rate, as a multiple of that.", 1.0, check=require_positive
    )
    weight_decay: float = option(
        "Decoupled weight decay, on matrices and filters.", 0.05, check=require_nonnegative
    )
    clip: float = option(
        "Clip the gradient to this norm; 0 for no clipping.", 0.0, check=require_nonnegative
    )
    validations: int = option(
        "Times to validate; the best weights are kept.", 4, check=partial(require_range, least=0)
    )
    precision: str | None = option(
        "Of the products with random features; fast takes fewer bits.", None, choices=PRECISIONS
    )
    bf16: bool = False
    seed: int = option("Decides the first weights and the episodes.", 0, check=require_seed)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.steps is None) == (self.minutes is None):
            raise InputError(f"give either {named('steps')} or {named('minutes')}, not both")
        points = self.batch_size * self.way * (self.shot + self.queries)
        require_range("the number of points in a step", points)
        require_range(named("turns"), self.turns, 1, most_turns(self.shot, self.queries))

    @property
    def shape(self) -> TaskShape:
        """The shape of a training task."""
        return TaskShape(self.way, self.shot, self.queries)


@dataclass(frozen=True)
class Config:
    """The three parts of a run's config."""

    data: DataConfig
    model: ModelSpec
    training: TrainingConfig

    def __post_init__(self) -> None:
        if not is_own(self.model.method):
            require_choice(named("method"), self.model.method, METHODS)

    @classmethod
    def from_json(cls, content: Values) -> Self:
        """Read what ``dataclasses.asdict`` gave."""
        return cls(
            DataConfig(**content["data"]),
            ModelSpec(**content["model"]),
            TrainingConfig(**content["training"]),
        )
