"""A pretrained image model from the Hugging Face hub or a folder, as a backbone."""

import json
import os
import zlib
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastvrf._legacy import pretrained_layer as legacy
from fastvrf._torch_compat import read_unless_zero
from fastvrf.nn.arguments import require_counts
from fastvrf.nn.half_precision import at_least_float32
from fastvrf.nn.pretrained.isolation import calling_transformers
from fastvrf.nn.pretrained.loading import build_untrained, load_image_model, vision_part
from fastvrf.nn.pretrained.preprocessing import RGB_ORDER
from fastvrf.nn.pretrained.speed import DTYPES, dtype_entries, size_entries
from fastvrf.nn.pretrained.weight_names import NamedTensors, to_hub_names, to_installed_names
from fastvrf.nn.settings import SavedSettings

DEFAULT_IMAGE_MODEL = "facebook/dinov2-small"
MAX_OVERSHOOT = 0.5  # how far outside 0..1 bicubic resizing can take a pixel
REPEAT_TOLERANCE = 1e-3  # the relative difference between two passes over one image
_CHECKED_KEYS = ("input_size", "channels", "mean", "std", "class_token")
_Rename = Callable[[nn.Module, NamedTensors], NamedTensors]


class Pretrained(SavedSettings):
    """A pretrained image model, which maps ``[N, 3, H, W]`` in 0..1 to features ``[N, width]``.

    Images get the size, scale and channel order that the model's own image processor gives; they
    are not cropped. Only safetensors weights are read, and no code comes with them. It starts in
    evaluation mode. ``load_state_dict`` also takes the weights' names on the hub.

    Args:
        name_or_folder: a model that ``transformers`` knows, such as ``facebook/dinov2-small``,
            or a folder that ``save_pretrained`` wrote.
        image_size: the side in pixels to resize images to, in place of the model's own. A smaller
            one is faster, and less accurate. It must be a multiple of the model's patches.
        dtype: what the model's products are computed in: ``torch.float32``, ``torch.bfloat16`` or
            ``torch.float16``, or the name of one. Weights and features stay in float32.

    Attributes:
        description: the architecture and preprocessing as JSON values, for ``from_description``.

    Raises:
        ValueError: if it cannot be loaded, or is not a model of images. A call raises it for pixels
            far outside 0..1, such as those that were already normalized.
    """

    _checked: ClassVar[dict[str, str]] = {"description": "preprocessing"}

    def __init__(
        self,
        name_or_folder: str | os.PathLike[str] = DEFAULT_IMAGE_MODEL,
        *,
        image_size: int | None = None,
        dtype: torch.dtype | str = torch.float32,
    ) -> None:
        name = os.fspath(name_or_folder)
        failure = f"{name} cannot be loaded as a pretrained image model"
        if image_size is not None:
            require_counts(image_size=image_size)
            failure += f" for {image_size} pixels"
        of_dtype = dtype_entries(dtype)
        with calling_transformers(failure):
            model, description = load_image_model(name)
            description |= size_entries(vision_part(model), description, image_size)
            self._initialize(model, description)
            self.width = self._measure_width()  # in float32, since 16 bits may not repeat
        self.description |= {"width": self.width} | of_dtype

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self:
        """Build a model's architecture offline, with random weights, to load a ``state_dict`` into.

        Args:
            description: that model's ``description``.
        """
        backbone = cls.__new__(cls)
        with calling_transformers("the pretrained model cannot be rebuilt"):
            backbone._initialize(build_untrained(description["config"]), description)
            backbone.width = description["width"]
        return backbone

    @property
    def image_size(self) -> int:
        """The side of the images that the model takes; the shorter, if they differ."""
        return self.description["image_size"]

    @property
    def dtype(self) -> torch.dtype:
        """What the model's products are computed in."""
        return DTYPES[self.description.get("dtype", "float32")]

    def forward(self, images: Tensor) -> Tensor:
        """Compute the features of images, ``[N, width]``.

        Args:
            images: RGB images of any size, ``[N, 3, H, W]``, with pixels in 0..1.
        """
        if images.ndim != 4 or images.shape[1] != 3:
            raise ValueError(f"images has shape {list(images.shape)}; it must be [N, 3, H, W]")
        _require_unit_range(images)
        pixels = self._preprocess(images)
        if self.dtype == torch.float32:
            return self._features(pixels)
        with torch.autocast(pixels.device.type, self.dtype, cache_enabled=False):
            return at_least_float32(self._features(pixels))

    def _features(self, pixels: Tensor) -> Tensor:
        """Run the model on preprocessed images, and pool its output."""
        options = {"interpolate_pos_encoding": True} if self.description.get("interpolates") else {}
        output = self.model(pixel_values=pixels, **options)
        pooled = getattr(output, "pooler_output", None)
        if pooled is not None:
            return pooled.flatten(1)
        tokens = output.last_hidden_state
        return tokens[:, 0] if self.description["class_token"] else tokens.mean(1)

    def _preprocess(self, images: Tensor) -> Tensor:
        """Resize images, reorder their channels and normalize them, as the model expects."""
        rows, columns = self.description["input_size"]
        if images.shape[2:] != (rows, columns):
            shrinks = images.shape[2] > rows or images.shape[3] > columns
            images = F.interpolate(images, (rows, columns), mode="bicubic", antialias=shrinks)
            images = images.clamp(0, 1)
        channels = self.description["channels"]
        if channels != RGB_ORDER:
            images = torch.stack([images[:, channel] for channel in channels], 1)
        return (images - self.mean) / self.std

    def _checked_value(self, attribute: str) -> object:
        """Hash the preprocessing and the pooling, with which a ``state_dict`` must agree."""
        checked = {key: self.description[key] for key in _CHECKED_KEYS}
        return f"{zlib.crc32(json.dumps(checked).encode()):08x}"

    @torch.no_grad()
    def _measure_width(self) -> int:
        """Count the features of a test image. Refuse a model that gives no fixed vector for it."""
        ramp = torch.linspace(0, 1, self.image_size**2).view(self.image_size, -1)
        first, second = self(ramp.expand(2, 3, -1, -1))
        if first.ndim != 1:
            raise ValueError("it gives a map of features for an image, and not one vector")
        # A masked autoencoder drops patches at random.
        if (first - second).norm() > REPEAT_TOLERANCE * first.norm():
            raise ValueError("it gives other features each time that it sees an image")
        return len(first)

    def _initialize(self, model: Any, description: dict[str, Any]) -> None:
        """Set the module up around a model of ``transformers``, for both constructors."""
        super().__init__()
        self.model = vision_part(model)
        if not description["pooled"]:
            self.model.pooler = None
        self.use_description(description)
        self.eval()

    def use_description(self, description: dict[str, Any]) -> None:
        """Take the preprocessing, the pooling and the dtype from this description."""
        dtype_entries(description.get("dtype", "float32"))  # for its check
        self.description = legacy.upgraded_description(description)
        self.mean = nn.Buffer(torch.tensor(description["mean"]).view(-1, 1, 1))
        self.std = nn.Buffer(torch.tensor(description["std"]).view(-1, 1, 1))

    def _load_from_state_dict(self, state_dict: NamedTensors, prefix: str, *rest: Any) -> None:
        """Load weights that have the hub's names or those of the installed ``transformers``."""
        renamed = _rename_under(f"{prefix}model.", self.model, state_dict, to_installed_names)
        state_dict.clear()  # torch's own copy, from which it goes on to load the children
        state_dict.update(renamed)
        for name in ("mean", "std"):  # they follow the description, and the hub's files lack them
            state_dict[prefix + name] = getattr(self, name)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled model."""
        super().__setstate__(legacy.upgraded_pickle(state))


def _require_unit_range(images: Tensor) -> None:
    """Refuse pixels far outside 0..1, such as those of images that were already normalized."""
    is_outside = (images - 0.5).abs() > 0.5 + MAX_OVERSHOOT
    if read_unless_zero(is_outside.any()):
        raise ValueError(
            f"images has pixels from {float(images.min()):.3g} to {float(images.max()):.3g}; they "
            "must be in 0..1 and not normalized, since Pretrained normalizes them itself"
        )


def with_hub_names(module: nn.Module, tensors: NamedTensors) -> NamedTensors:
    """Rename the weights of a module's pretrained parts as the hub does, to store them."""
    return _rename_pretrained_parts(module, tensors, to_hub_names)


def with_installed_names(module: nn.Module, tensors: NamedTensors) -> NamedTensors:
    """Rename stored weights of a module's pretrained parts as the installed transformers does."""
    return _rename_pretrained_parts(module, tensors, to_installed_names)


def _rename_pretrained_parts(
    module: nn.Module, tensors: NamedTensors, rename: _Rename
) -> NamedTensors:
    """Apply ``rename`` to the tensors of each ``Pretrained`` within a module."""
    for path, part in module.named_modules():
        if isinstance(part, Pretrained):
            prefix = f"{path}.model." if path else "model."
            tensors = _rename_under(prefix, part.model, tensors, rename)
    return tensors


def _rename_under(
    prefix: str, model: nn.Module, tensors: NamedTensors, rename: _Rename
) -> NamedTensors:
    """Apply ``rename`` to the tensors with this prefix, which are the model's. Others stay."""
    inside = {
        name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)
    }
    outside = {name: x for name, x in tensors.items() if not name.startswith(prefix)}
    return outside | {prefix + name: x for name, x in rename(model, inside).items()}
