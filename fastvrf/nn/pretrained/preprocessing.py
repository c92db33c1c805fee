"""What a model's own image processor does, as numbers that can be stored and applied on a device.

Processors name their settings in many ways, and some ignore theirs. So we show it plain colors.
"""

import os
import warnings
from typing import Any

import torch
from PIL import Image
from torch import Tensor

RGB_ORDER = [0, 1, 2]
DEFAULT_IMAGE_SIZE = 224
IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]
_COLOR_SETTINGS = ("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std")

# Black and the primaries show what a processor does to each channel. A mixed color checks that.
_MIXED_COLOR = (40, 110, 200)
_PROBE_COLORS = [(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), _MIXED_COLOR]
_COLOR_TOLERANCE = 1e-3


def measure_preprocessing(name: str, config: Any) -> dict[str, Any]:
    """Find the size, channel order and normalization that a model's image processor gives.

    Returns:
        Entries of a description. The model takes ``(rgb[channels] - mean) / std`` at
        ``input_size``, which is rows and columns. ``image_size`` is the smaller of those.
    """
    size = getattr(config, "image_size", None) or DEFAULT_IMAGE_SIZE
    rows, columns = (size, size) if isinstance(size, int) else size
    if _has_processor(name, config):
        processor = _load_processor(name, config, rows, columns)
        images = [Image.new("RGB", (columns, rows), color) for color in _PROBE_COLORS]
        pixels = processor(images, return_tensors="pt")["pixel_values"]
        if pixels.shape[:-2] != (len(images), 3):
            raise ValueError("its image processor does not give one image of three channels")
        rows, columns = pixels.shape[2:]
        colors = _fit_color_map(pixels[:, :, rows // 2, columns // 2].double())
    else:
        colors = {"channels": RGB_ORDER, "mean": IMAGENET_MEAN, "std": IMAGENET_STD}
    return {"image_size": min(rows, columns), "input_size": [rows, columns], **colors}


def _fit_color_map(processed: Tensor) -> dict[str, Any]:
    """Find the channels, mean and std that turn the probe colors into these values, ``[5, 3]``."""
    black = processed[0]
    primaries = processed[1:4]
    mixed = processed[4]
    gain, channels = (primaries - black).max(0)
    expected = torch.tensor(_MIXED_COLOR)[channels] / 255
    if not ((mixed - black) / gain - expected).norm() < _COLOR_TOLERANCE:
        raise ValueError("its image processor does more to colors than reorder and scale them")
    return {
        "channels": channels.tolist(),
        "mean": _to_six_digits(-black / gain),
        "std": _to_six_digits(1 / gain),
    }


def _load_processor(name: str, config: Any, rows: int, columns: int) -> Any:
    """Load a model's image processor. If that needs torchvision or foreign code, use ViT's."""
    # At the top level, transformers 5.15 offers the automatic class only beside torchvision.
    from transformers.models.auto.image_processing_auto import AutoImageProcessor
    from transformers.models.vit.image_processing_pil_vit import ViTImageProcessorPil

    if config.model_type.startswith("dinov3"):  # whose own is known to do the same
        return ViTImageProcessorPil.from_pretrained(name)
    try:
        return AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except (ImportError, ValueError) as error:
        reason = "needs torchvision" if "torchvision" in str(error) else "is not in transformers"
    stored = ViTImageProcessorPil.get_image_processor_dict(name)[0]
    settings = _stand_in_settings(stored, rows, columns)
    message = f"the image processor of {name} {reason}; ViT's stands in for it, with {settings}"
    warnings.warn(message, stacklevel=1)
    return ViTImageProcessorPil(**settings)


def _stand_in_settings(stored: dict[str, Any], rows: int, columns: int) -> dict[str, Any]:
    """Translate another processor's stored settings into those of ViT's processor."""
    crop_size = None if stored.get("do_center_crop") is False else stored.get("crop_size")
    size = crop_size or stored.get("size") or {"height": rows, "width": columns}
    if isinstance(size, dict) and not size.get("height"):  # such as {"shortest_edge": 224}
        size = min(edge for edge in size.values() if edge)
    settings = {"size": size, "image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD}
    return settings | {key: stored[key] for key in _COLOR_SETTINGS if stored.get(key) is not None}


def _has_processor(name: str, config: Any) -> bool:
    """Tell whether a model comes with an image processor. Only a folder may lack one."""
    if not os.path.isdir(name) or config.model_type == "timm_wrapper":  # timm's is in its config
        return True
    return any("processor_config" in file for file in os.listdir(name))


def _to_six_digits(values: Tensor) -> list[float]:
    """Round to the digits that float32 kept, which gives back published numbers such as 0.229."""
    return [float(f"{value:.6g}") for value in values.tolist()]
