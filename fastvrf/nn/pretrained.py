"""A pretrained image model from the Hugging Face hub or a folder, as a backbone."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

DEFAULT = "facebook/dinov2-small"
_IMAGENET: dict[str, Any] = {
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}


class Pretrained(nn.Module):
    """Maps images ``[N, 3, H, W]`` in 0..1 to features ``[N, width]``.

    Images are resized to ``image_size`` squared and normalised as the model was trained. Only
    safetensors weights are read, and no code comes with them. It starts in evaluation mode.

    Args:
        name_or_folder: a model that ``transformers`` knows, such as ``facebook/dinov2-small``,
            or a folder that ``save_pretrained`` wrote.

    Attributes:
        description: the architecture as plain JSON values, for ``from_description``.

    Raises:
        ValueError: if it cannot be loaded, or is not a model of images.
    """

    def __init__(self, name_or_folder: str | os.PathLike[str] = DEFAULT) -> None:
        name = os.fspath(name_or_folder)
        with _loading(f"{name} cannot be loaded as a pretrained image model"):
            self._assemble(*_load(name))
            self.width = self._measure_width()
        self.description["width"] = self.width

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self:
        """The same architecture with random weights, ready for a ``state_dict``; offline."""
        backbone = cls.__new__(cls)
        with _loading("the pretrained model cannot be rebuilt"):
            from transformers import AutoConfig, AutoModel

            config = AutoConfig.for_model(**_architecture(description["config"]))
            model = AutoModel.from_config(config, trust_remote_code=False, dtype=torch.float32)
            backbone._assemble(model, description)
            backbone.width = description["width"]
        return backbone

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] != 3:
            raise ValueError(f"images has shape {list(images.shape)}; it must be [N, 3, H, W]")
        size = (self.image_size, self.image_size)
        if images.shape[2:] != size:
            shrinks = max(images.shape[2:]) > self.image_size
            images = F.interpolate(images, size, mode="bicubic", antialias=shrinks).clamp(0, 1)
        output = self.model(pixel_values=(images - self.mean) / self.std)
        pooled = getattr(output, "pooler_output", None)
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)

    @torch.no_grad()
    def _measure_width(self) -> int:
        ramp = torch.linspace(0, 1, self.image_size**2).view(self.image_size, -1)
        first, second = self(ramp.expand(2, 3, -1, -1))
        if first.ndim != 1:
            raise ValueError("it gives a map of features for an image, and not one vector")
        if (first - second).norm() > 1e-3 * first.norm():  # a masked autoencoder drops patches
            raise ValueError("it gives other features each time that it sees an image")
        return len(first)

    def _assemble(self, model: Any, description: dict[str, Any]) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model)  # of an image-and-text model
        if not description["pooled"]:
            self.model.pooler = None
        self.description = description
        self.image_size: int = description["image_size"]
        self.mean = nn.Buffer(torch.tensor(description["mean"]).view(-1, 1, 1), persistent=False)
        self.std = nn.Buffer(torch.tensor(description["std"]).view(-1, 1, 1), persistent=False)
        self.eval()


def _load(name: str) -> tuple[nn.Module, dict[str, Any]]:
    from transformers import AutoModel

    model, report = AutoModel.from_pretrained(
        name,
        use_safetensors=True,
        trust_remote_code=False,
        dtype=torch.float32,
        output_loading_info=True,
    )
    vision = getattr(model, "vision_model", model)
    if vision.main_input_name != "pixel_values":
        raise ValueError(f"it is a {model.config.model_type} model, which takes no images")
    if absent := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"its weights lack {absent[0]}")
    settings = _IMAGENET | _preprocessing(name)
    if not settings.get("do_normalize", True):
        settings |= {"image_mean": [0.0] * 3, "image_std": [1.0] * 3}
    size = settings.get("crop_size") or settings.get("size")
    size = size or getattr(vision.config, "image_size", 224)
    return model, {
        "name": name,
        "config": _architecture(json.loads(model.config.to_json_string(use_diff=False))),
        "pooled": not report["missing_keys"],  # a classifier's checkpoint leaves it untrained
        "image_size": size if isinstance(size, int) else min(filter(None, size.values())),
        "mean": settings["image_mean"],
        "std": settings["image_std"],
    }


def _preprocessing(name: str) -> dict[str, Any]:
    from transformers import ImageProcessingMixin

    if os.path.isdir(name) and not any("processor_config" in file for file in os.listdir(name)):
        return {}
    settings = ImageProcessingMixin.get_image_processor_dict(name)[0]
    return {key: value for key, value in settings.items() if value is not None}


def _architecture(config: dict[str, Any]) -> dict[str, Any]:
    """Without the entries that could name code to fetch, or that only describe a classifier."""
    unwanted = ("_implementation", "auto_map", "quantization_config", "id2label", "label2id")
    return {
        key: _architecture(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and not key.endswith(unwanted)
    }


@contextmanager
def _loading(failure: str) -> Iterator[None]:
    """Keeps transformers quiet, and reports whatever it raises as one ``ValueError``."""
    try:
        from transformers.utils import logging
    except ImportError as error:
        raise ValueError(f"{failure}: run pip install 'fastvrf[pretrained]'") from error
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # it would list a classifier's unused weights
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # each architecture and each hub failure has its own kind
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ValueError(f"{failure}: {reason}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
