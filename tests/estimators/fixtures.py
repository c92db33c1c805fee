"""A tiny pretrained model, photographs that it can tell apart, and untrained runs."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from fastvrf.cli import main

__all__ = ["dkt_run", "photos", "tiny_backbone"]

COLOURS = {"rosé wine": (220, 40, 60), "=green": (30, 200, 50), "青": (20, 60, 230)}
TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def paint(path, colour, seed=0):
    noise = np.random.default_rng(seed).integers(-20, 20, (20, 24, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise + colour).astype(np.uint8)).save(path)


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(**TINY, image_size=16, patch_size=8, initializer_range=0.3)
    transformers.Dinov2Model(config).save_pretrained(folder)
    size = {"height": 16, "width": 16}
    settings = {"crop_size": size, "image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4]}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture
def photos(tmp_path):
    for name, colour in COLOURS.items():
        for index in range(3):
            paint(tmp_path / "photos" / name / f"{index}.png", colour, index)
    return tmp_path / "photos"


@pytest.fixture(scope="session")
def dkt_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dkt")
    options = "--method dkt --steps 1 --validations 0 --device cpu"
    assert main(["train", "periodic", "--out", str(folder), *options.split()]) == 0
    return folder
