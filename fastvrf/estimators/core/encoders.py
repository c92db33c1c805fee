"""What turns rows, images and texts into features: nothing, a pretrained model, or a run."""

import math
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from fastvrf.data.io.images import decode
from fastvrf.data.io.levels import Levels
from fastvrf.data.preprocessing import Preprocessing
from fastvrf.errors import InputError, named
from fastvrf.methods.method import BayesianMethod
from fastvrf.nn.pretrained import DEFAULT, Pretrained, sentences, with_hub_names
from fastvrf.runs.folder import RECORD, WEIGHTS, load_run

BATCH = 16  # images at a time
MAX_FOR_HEAD = 10_000  # examples, all of which a run's own head solves for each block of queries
TASKS = ("classification", "regression")
State = tuple[dict[str, Any], dict[str, Tensor]]  # JSON values, and tensors
Report = Callable[[float], object]  # told the share that is done


class Encoder:
    """Takes rows as they are. All encoders give float64 features ``[N, d]`` on the CPU."""

    takes_images = takes_texts = changes_rows = False
    levels: Levels = None  # for pickles of release 0.1.0

    def __init__(self) -> None:
        self.levels = {}  # of images with more than 8 bits; the examples set them

    def rows(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array(rows, dtype=np.float64))

    def texts(self, texts: Sequence[str], report: Report = id) -> Tensor:
        raise InputError("a trained run takes no column of text")

    def picture(self, path: Path) -> Tensor:
        """An image file as the network takes it, ``[channels, side, side]`` in 0..1."""
        raise NotImplementedError

    def encode(self, inputs: Tensor) -> Tensor:
        return inputs

    def require_images(self, first: object) -> None:
        if not self.takes_images:
            raise InputError(f"{first} is an image, but the model takes rows of numbers or words")

    def require_few(self, examples: int) -> None:
        """To be asked before any is encoded."""

    def state(self) -> State:
        return {"kind": "none"}, {}


class PretrainedEncoder(Encoder):
    takes_images = True

    def __init__(self, backbone: Pretrained, device: torch.device) -> None:
        super().__init__()
        self.backbone, self.device = backbone.to(device), device

    def rows(self, rows: np.ndarray) -> Tensor:
        raise InputError(f"{self.backbone.description['name']} takes images, not rows of numbers")

    def picture(self, path: Path) -> Tensor:
        side = self.backbone.image_size
        image = decode(path, str(path), side, self.levels)
        image = ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255

    @torch.no_grad()
    def encode(self, inputs: Tensor) -> Tensor:
        return self.backbone(inputs.to(self.device)).cpu().double()

    def state(self) -> State:
        weights = with_hub_names(self.backbone, self.backbone.model.state_dict(prefix="model."))
        return {"kind": "pretrained", **self.backbone.description}, weights


class TextEncoder(Encoder):
    takes_texts = True

    def __init__(self, backbone: sentences.SentenceEncoder, device: torch.device) -> None:
        super().__init__()
        self.backbone = backbone.to(device)

    def texts(self, texts: Sequence[str], report: Report = id) -> Tensor:
        """Equal texts are encoded once, and so get equal features."""
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        return self.backbone([*places], report).double()[[places[text] for text in texts]]

    def state(self) -> State:
        return {"kind": "sentences", **self.backbone.description}, self.backbone.tensors()


class RunEncoder(Encoder):
    """Keeps the run's own files, so that whatever reads old runs reads old models too."""

    changes_rows = True

    def __init__(self, folder: Path, device: torch.device, head_for: str | None) -> None:
        """Its head is used if it was trained for ``head_for``: classification or regression."""
        super().__init__()
        run = load_run(folder)
        self.files = {name: (folder / name).read_bytes() for name in (RECORD, WEIGHTS)}
        self.model, self.device = run.model.to(device), device
        self.input_shape, self.head_for = run.config.input_shape, head_for
        self.own_head = head_for == TASKS[not run.config.has_classes]
        self.levels = run.config.levels
        self.takes_images = len(self.input_shape) == 3
        self.drawings = bool(run.model.preprocessing and run.model.preprocessing.drawings)
        with torch.no_grad():
            self.shape = self.model._encode(torch.zeros(2, *self.input_shape).to(device)).shape[1:]

    def rows(self, rows: np.ndarray) -> Tensor:
        given, wanted = list(rows.shape[1:]), list(self.input_shape)
        if given != [math.prod(wanted)] and _squeezed(given) != _squeezed(wanted):
            raise InputError(f"an input has shape {given}; the run takes inputs of shape {wanted}")
        if self.takes_images and not -0.5 < rows.min() <= rows.max() < 1.5:  # resizing overshoots
            raise InputError(
                f"the pixels run from {rows.min():g} to {rows.max():g}; the run takes them in 0..1"
            )
        inputs = super().rows(rows).float().reshape(-1, *self.input_shape)
        size = BATCH if self.takes_images else 1024
        return torch.cat([self.encode(batch) for batch in inputs.split(size)])

    def picture(self, path: Path) -> Tensor:
        return Preprocessing(self.input_shape, self.levels, self.drawings).read_image(path)

    @torch.no_grad()
    def encode(self, inputs: Tensor) -> Tensor:
        inputs, units = inputs.to(self.device), self.model._standardizer()
        encode = self.model.encode if self.own_head else self.model.backbone
        return encode(units.inputs(inputs) if units else inputs).flatten(1).cpu().double()

    @torch.no_grad()
    def solve(self, points: Tensor, targets: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """The head's predictions for one task, and their variance: 1 if it knows of none."""
        task = [points.unflatten(1, self.shape), targets, query.unflatten(1, self.shape)]
        task = [part[None].float().to(self.device) for part in task]
        if isinstance(self.model, BayesianMethod) and self.head_for == "regression":
            mean, variance = self.model._predictive(*task)
        else:
            mean = self.model._predict_embedded(*task)
            variance = torch.ones_like(mean)
        return mean[0].cpu().double(), variance[0, :, 0].cpu().double()

    def require_few(self, examples: int) -> None:
        if self.own_head and examples > MAX_FOR_HEAD:
            raise InputError(
                f"there are {examples:,} examples, and a run's own head takes {MAX_FOR_HEAD:,}; "
                "use fewer, or give an estimator a scaling, so that only the run's backbone is used"
            )

    def state(self) -> State:
        files = {name: np.frombuffer(content, np.uint8) for name, content in self.files.items()}
        tensors = {name: torch.tensor(content) for name, content in files.items()}
        return {"kind": "run", "head_for": self.head_for}, tensors


def _squeezed(shape: list[int]) -> list[int]:
    return [size for size in shape if size != 1]


def is_run(backbone: str | os.PathLike[str] | None) -> bool:
    return backbone is not None and (Path(backbone) / RECORD).exists()


def open_backbone(name: str | os.PathLike[str] | None, device: torch.device, takes: str) -> Encoder:
    """For images, texts or rows: a name on the hub, a pretrained model's folder, or the default."""
    try:
        if takes == "images":
            return PretrainedEncoder(Pretrained(name or DEFAULT), device)
        if takes == "texts":
            name = os.fspath(name or sentences.DEFAULT)
            return TextEncoder(sentences.SentenceEncoder(name), device)
    except ValueError as error:
        raise InputError(f"{named('backbone')} {error}") from error
    if name is not None:
        raise InputError(f"{name} is no run, and so takes images or text, not rows of numbers")
    return Encoder()


def restore_encoder(state: State, device: torch.device) -> Encoder:
    description, tensors = state
    if description["kind"] == "none":
        return Encoder()
    try:
        if description["kind"] == "sentences":
            return TextEncoder(sentences.SentenceEncoder.from_state(description, tensors), device)
        if description["kind"] == "pretrained":
            backbone = Pretrained.from_description(description)
            backbone.load_state_dict(tensors)
            return PretrainedEncoder(backbone, device)
    except ValueError as error:
        raise InputError(str(error)) from error
    with tempfile.TemporaryDirectory() as folder:
        for name in (RECORD, WEIGHTS):
            tensors[name].numpy().tofile(Path(folder, name))
        return RunEncoder(Path(folder), device, description["head_for"])
