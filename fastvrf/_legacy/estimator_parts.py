"""Stand-ins for the classes inside the estimators that 0.1.0 and 0.2.0 pickled.

They only receive their fields, from which ``estimator_pickles.py`` makes a record. A field or an
attribute with a default is one that 0.1.0 lacked.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

__path__: list[str] = []  # this module also stands for the package estimators.core


class Support(NamedTuple):
    points: Tensor
    y: Tensor
    weights: Tensor
    counts: Tensor | None = None
    sums: Tensor | None = None
    firsts: Tensor | None = None


class Settings(NamedTuple):
    scaling: str
    covariance: str
    bandwidth: float
    ridge: float
    stretches: Sequence[float] | None = None


class Scaling(NamedTuple):
    name: str
    factors: Tensor


class Process:
    support: Support
    settings: Settings


class SparseProcess:
    def __setstate__(self, state: tuple[Support, Settings, dict[str, Tensor]]) -> None:
        self.support, self.settings, self.tensors = state


class RunHead:
    support: Support


class Predictor(NamedTuple):
    solver: Process | SparseProcess | RunHead
    scale: Tensor
    boost: Tensor | None = None
    tail: float | None = None


class Validation(tuple):
    """It is no part of a record, so its fields are dropped."""

    def __new__(cls, *fields: Any) -> "Validation":
        return super().__new__(cls)


class Encoder:
    levels: dict[str, list[float]] | None = None


class PretrainedEncoder(Encoder):
    backbone: Any


class TextEncoder(Encoder):
    backbone: Any


class RunEncoder(Encoder):
    files: dict[str, bytes]
    head_for: str | None


class Column(NamedTuple):
    name: str
    kind: str
    mean: float | None
    factor: float
    values: Sequence[str]
    missing: int
    binary: bool


class Columns(NamedTuple):
    every: list[Column]
    named: bool


class Pool:
    points: Tensor
    scaling: Scaling
    pull: float


class Intake(NamedTuple):
    encoder: Encoder
    columns: Columns | None = None
    pool: Pool | None = None
