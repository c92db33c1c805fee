"""The part of a run's config that says how to make its model."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from fastvrf.errors import InputError, named
from fastvrf.methods.checks import require_choice, require_nonnegative, require_range
from fastvrf.methods.options import CheckedRecord, option
from fastvrf.methods.own_parts import is_own
from fastvrf.nn.backbones import BACKBONES
from fastvrf.nn.pretrained.speed import DTYPES

FeatureCount = int | Literal["exact"]


@dataclass(frozen=True, kw_only=True)
class ModelSpec(CheckedRecord):
    """A method, its options and its backbone, by name.

    Attributes:
        given_options: the method's options that the user gave.
        options: all of the method's options, as they were settled.
        pretrained: the ``description`` of a pretrained backbone.
        feature_shape: of the backbone's output. It is set only for a model that was made in
            Python, and that the other fields cannot make again.
    """

    method: str = option("The few-shot method, or your own as module:Name.", "metavrf")
    given_options: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    backbone: str = option("The feature network, a Hugging Face model, or module:Name.")
    freeze: bool = option("Leave a pretrained backbone as it is.", False)
    backbone_size: int | None = option(
        "The side of the images that a pretrained backbone sees; by default its own.",
        None,
        check=require_range,
    )
    backbone_dtype: str | None = option(
        "What a pretrained backbone computes in, now and whenever the run is used.",
        None,
        choices=DTYPES,
    )
    dropout: float = option(
        "The backbone's dropout probability.", 0.0, check=partial(require_nonnegative, limit=1)
    )
    skip: bool = option("Put the inputs beside the backbone's features.", False)
    latent: int | None = option(
        "End the backbone in this many tanh units.", None, check=require_range
    )
    pretrained: dict | None = None
    feature_shape: list | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.pretrained or is_own(self.backbone)):
            require_choice(named("backbone"), self.backbone, BACKBONES)
        for name in ("freeze", "backbone_size", "backbone_dtype"):
            if getattr(self, name) and not self.pretrained:
                raise InputError(
                    f"{named(name)} is for a pretrained {named('backbone')}, not {self.backbone}"
                )
        if not all(type(size) is int and size > 0 for size in self.feature_shape or ()):
            raise InputError(f"feature_shape is {self.feature_shape}; it must hold counts")


def require_bases(bases: int | str) -> FeatureCount:
    """Return the number of random features, from the way that it is typed or stored."""
    if bases == "exact":
        return "exact"
    if not str(bases).isdecimal():
        raise InputError(f"{named('bases')} is {bases!r}; it must be a whole number, or exact")
    require_range(named("bases"), int(bases))
    return int(bases)
