"""Which encoder a ``backbone`` argument names, and which one a record holds."""

import os

import torch

from fastvrf._legacy.encoders import RELEASED_ENCODERS
from fastvrf.errors import InputError, named
from fastvrf.estimators.encoder import Encoder
from fastvrf.estimators.pretrained_encoders import ImageEncoder, TextEncoder
from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.run_encoder import RunEncoder
from fastvrf.methods.checks import require_choice, require_counts
from fastvrf.nn.pretrained import DEFAULT_IMAGE_MODEL, Pretrained, sentences
from fastvrf.nn.pretrained.speed import DTYPES


def open_backbone(
    name: str | os.PathLike[str] | None,
    device: torch.device,
    takes: str,
    backbone_size: int | None = None,
    backbone_dtype: str = "float32",
) -> Encoder:
    """The encoder for inputs that need no run.

    Args:
        name: a pretrained model, on the hub or in a folder; None for the default.
        device: where it is to work.
        takes: ``"images"``, ``"texts"``, or ``"rows"``, which need no model.
        backbone_size: the side of the images that a model of images sees; None for its own.
        backbone_dtype: the name of what that model computes in.
    """
    require_counts(backbone_size=backbone_size)
    require_choice(named("backbone_dtype"), backbone_dtype, DTYPES)
    try:
        if takes == "images":
            name = name or DEFAULT_IMAGE_MODEL
            network = Pretrained(name, image_size=backbone_size, dtype=backbone_dtype)
            return ImageEncoder(network, device)
        if takes == "texts":
            backbone = sentences.SentenceEncoder(
                os.fspath(name or sentences.DEFAULT_SENTENCE_MODEL)
            )
            return TextEncoder(backbone, device)
    except ValueError as error:
        raise InputError(f"{named('backbone')} {error}") from error
    if name is not None:
        raise InputError(f"{name} is no run, and so takes images or text, not rows of numbers")
    return Encoder()


def restore_encoder(record: ModelRecord, device: torch.device) -> Encoder:
    """The encoder whose ``to_record`` gave its part of this record."""
    kind = record.values["encoder"]["kind"]
    if kind == "none":
        return Encoder()
    if kind == "run":
        return RunEncoder.from_record(record, device)
    pretrained = {each.kind: each for each in (ImageEncoder, TextEncoder, *RELEASED_ENCODERS)}
    try:
        return pretrained[kind].from_record(record, device)
    except ValueError as error:  # it says what is missing, such as transformers
        raise InputError(str(error)) from error
