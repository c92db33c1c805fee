"""A tiny pretrained model, photographs that it can tell apart, and untrained runs."""

import json
from itertools import chain

import numpy as np
import pytest
import torch
from PIL import Image

from fastvrf.cli import main

__all__ = ["dkt_run", "photos", "tiny_backbone", "tiny_sentences"]

COLORS = {"rosé wine": (220, 40, 60), "=green": (30, 200, 50), "青": (20, 60, 230)}
TOPICS = {
    "refund": ["refund", "money", "back", "payment", "return"],
    "login": ["login", "password", "account", "locked", "fails"],
    "late_parcel": ["late", "parcel", "where", "order", "slow"],
}
TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def overwrite_with_zeros(path):
    """In place, as copying another file over it does."""
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


def paint(path, color, seed=0):
    noise = np.random.default_rng(seed).integers(-20, 20, (20, 24, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise + color).astype(np.uint8)).save(path)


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


def sentences(each, seed=0):
    """Texts of four words on each topic, and their topics."""
    random, labels = np.random.default_rng(seed), np.repeat([*TOPICS], each).tolist()
    return [" ".join(random.choice(TOPICS[label], 4)) for label in labels], labels


def write_sentence_model(folder):
    """Its features are nearly a bag of words, in which a topic's words are alike."""
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *chain(*TOPICS.values())]
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"vocab_size": len(words), "intermediate_size": 8, "max_position_embeddings": 16}
    model = transformers.BertModel(transformers.BertConfig(**TINY, **sizes))
    model.embeddings.word_embeddings.weight.data[5:] += torch.eye(3, 8).repeat_interleave(5, 0) / 5
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_sentences(tmp_path_factory):
    return write_sentence_model(tmp_path_factory.mktemp("sentences"))


@pytest.fixture
def photos(tmp_path):
    for name, color in COLORS.items():
        for index in range(3):
            paint(tmp_path / "photos" / name / f"{index}.png", color, index)
    return tmp_path / "photos"


@pytest.fixture(scope="session")
def dkt_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dkt")
    options = "--method dkt --steps 1 --validations 0 --device cpu"
    assert main(["train", "periodic", "--out", str(folder), *options.split()]) == 0
    return folder
