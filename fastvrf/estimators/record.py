"""The record of an estimator: plain values and tensors, which a model file or a pickle holds."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from fastvrf._legacy.fitted_models import upgraded_record
from fastvrf.errors import InputError

FORMAT = 4


@dataclass(frozen=True)
class ModelRecord:
    """What an estimator stores, or one of its parts. ``a | b`` joins the records of two parts.

    The keys are the stored format: to rename one, raise ``FORMAT`` and add a step to ``_legacy``.
    """

    values: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def __or__(self, other: "ModelRecord") -> "ModelRecord":
        return ModelRecord(self.values | other.values, self.tensors | other.tensors)

    def tensors_under(self, prefix: str) -> dict[str, Tensor]:
        """The tensors whose names begin with ``prefix``, named without it."""
        return {
            name.removeprefix(prefix): tensor
            for name, tensor in self.tensors.items()
            if name.startswith(prefix)
        }


def with_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors, with ``prefix`` before each name."""
    return {prefix + name: tensor for name, tensor in tensors.items()}


def current_record(
    values: dict[str, Any], tensors: dict[str, Tensor], source: object
) -> ModelRecord:
    """A record that any release stored, in today's format. The error names ``source``."""
    values, tensors = upgraded_record(values, tensors)
    if values["format"] != FORMAT:
        cure = "upgrade fastvrf" if values["format"] > FORMAT else "fit the model again"
        raise InputError(
            f"{source} has format {values['format']}, which this release cannot read; {cure}"
        )
    return ModelRecord(values, tensors)
