"""A pretrained image model from the Hugging Face hub or a folder, as a backbone."""

import json
import os
import zlib
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastvrf._torch_compat import read_unless_zero
from fastvrf.nn.pretrained.loading import build, guarded, load
from fastvrf.nn.pretrained.weight_names import Named, to_hub, to_installed
from fastvrf.nn.settings import SavedSettings

DEFAULT = "facebook/dinov2-small"
OVERSHOOT = 0.5  # how far outside 0..1 bicubic resizing can take a pixel
_Rename = Callable[[nn.Module, Named], Named]


class Pretrained(SavedSettings):
    """Maps images ``[N, 3, H, W]`` in 0..1 to features ``[N, width]``.

    Images get the size, scale and channel order that the model's own image processor gives; they
    are not cropped. Only safetensors weights are read, and no code comes with them. It starts in
    evaluation mode. ``load_state_dict`` also takes the weights' names on the hub.

    Args:
        name_or_folder: a model that ``transformers`` knows, such as ``facebook/dinov2-small``,
            or a folder that ``save_pretrained`` wrote.

    Attributes:
        description: the architecture and preprocessing as JSON values, for ``from_description``.
        image_size: the side of the images that the model takes; the shorter, if they differ.

    Raises:
        ValueError: if it cannot be loaded, or is not a model of images. A call raises it for pixels
            far outside 0..1, such as those that were already normalized.
    """

    _checked: ClassVar[dict[str, str]] = {"description": "preprocessing"}

    def __init__(self, name_or_folder: str | os.PathLike[str] = DEFAULT) -> None:
        name = os.fspath(name_or_folder)
        with guarded(f"{name} cannot be loaded as a pretrained image model"):
            self._assemble(*load(name))
            self.width = self._measure_width()
        self.description["width"] = self.width

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self:
        """The same architecture with random weights, ready for a ``state_dict``; offline."""
        backbone = cls.__new__(cls)
        with guarded("the pretrained model cannot be rebuilt"):
            backbone._assemble(build(description["config"]), description)
            backbone.width = description["width"]
        return backbone

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or images.shape[1] != 3:
            raise ValueError(f"images has shape {list(images.shape)}; it must be [N, 3, H, W]")
        _require_unit_range(images)
        steps = self._preprocessing()
        size = tuple(steps["input_size"])
        if images.shape[2:] != size:
            shrinks = images.shape[2] > size[0] or images.shape[3] > size[1]
            images = F.interpolate(images, size, mode="bicubic", antialias=shrinks).clamp(0, 1)
        if (channels := steps["channels"]) != [0, 1, 2]:
            images = torch.stack([images[:, channel] for channel in channels], 1)
        output = self.model(pixel_values=(images - self.mean) / self.std)
        if (pooled := getattr(output, "pooler_output", None)) is not None:
            return pooled.flatten(1)
        tokens = output.last_hidden_state
        return tokens[:, 0] if steps["class_token"] else tokens.mean(1)

    def _preprocessing(self) -> dict[str, Any]:
        """All that is done around the network. Stored descriptions may lack keys with defaults."""
        description = self.description
        return {
            "input_size": description.get("input_size", [description["image_size"]] * 2),
            "channels": description.get("channels", [0, 1, 2]),
            "mean": description["mean"],
            "std": description["std"],
            "class_token": description.get("class_token", True),
        }

    def _checked_value(self, attribute: str) -> object:
        return f"{zlib.crc32(json.dumps(self._preprocessing()).encode()):08x}"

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
        self._follow(description)
        self.eval()

    def _follow(self, description: dict[str, Any]) -> None:
        """Preprocess and pool as it says."""
        self.description = description
        self.image_size: int = description["image_size"]
        self.mean = nn.Buffer(torch.tensor(description["mean"]).view(-1, 1, 1))
        self.std = nn.Buffer(torch.tensor(description["std"]).view(-1, 1, 1))

    def _load_from_state_dict(self, state_dict: Named, prefix: str, *rest: Any) -> None:
        renamed = _renamed(self.model, f"{prefix}model.", state_dict, to_installed)
        state_dict.clear()  # torch's own copy, from which it goes on to load the children
        state_dict.update(renamed)
        for name in ("mean", "std"):  # they follow the description, and the hub's files lack them
            state_dict[prefix + name] = getattr(self, name)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_non_persistent_buffers_set": set()})


def _require_unit_range(images: Tensor) -> None:
    if read_unless_zero(((images - 0.5).abs() > 0.5 + OVERSHOOT).any()):
        raise ValueError(
            f"images has pixels from {float(images.min()):.3g} to {float(images.max()):.3g}; they "
            "must be in 0..1 and not normalized, since Pretrained normalizes them itself"
        )


def with_hub_names(module: nn.Module, tensors: Named) -> Named:
    """Tensors named as the module's weights, to be stored for any release of transformers."""
    return _renamed_within(module, tensors, to_hub)


def with_installed_names(module: nn.Module, tensors: Named) -> Named:
    """Stored tensors, named as the module's weights are under this release of transformers."""
    return _renamed_within(module, tensors, to_installed)


def _renamed_within(module: nn.Module, tensors: Named, rename: _Rename) -> Named:
    for path, part in module.named_modules():
        if isinstance(part, Pretrained):
            tensors = _renamed(part.model, f"{path}.model.".lstrip("."), tensors, rename)
    return tensors


def _renamed(model: nn.Module, prefix: str, tensors: Named, rename: _Rename) -> Named:
    inside = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
    outside = {k: v for k, v in tensors.items() if not k.startswith(prefix)}
    return outside | {prefix + k: v for k, v in rename(model, inside).items()}
