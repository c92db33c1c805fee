"""The sentence encoder of a model that 0.2.0 fitted follows its stored description."""

import json

import pytest
import safetensors.torch
import torch

from fastvrf._byte_tensors import bytes_to_tensor
from fastvrf._legacy.sentences import DescribedSentenceEncoder
from tests.estimators.fixtures import *  # noqa: F403

transformers = pytest.importorskip("transformers")

TEXTS = ["money back", "where is my late parcel", "login fails", "order"]


@pytest.fixture(scope="module")
def tokenizer(tiny_sentences):
    """It is cased, so that only a description can lowercase a text."""
    return transformers.AutoTokenizer.from_pretrained(tiny_sentences, do_lower_case=False)


@pytest.fixture(scope="module")
def encode(tiny_sentences, tokenizer):
    """Encodes texts as a stored model does, with some entries of its description changed."""
    weights = safetensors.torch.load_file(tiny_sentences / "model.safetensors")
    tensors = {name: x for name, x in weights.items() if not name.startswith("pooler.")}
    tensors["tokenizer"] = bytes_to_tensor(tokenizer.backend_tokenizer.to_str().encode())
    description = {
        "name": "tiny",
        "config": json.loads((tiny_sentences / "config.json").read_text()),
        "poolings": ["mean"],
        "normalize": False,
        "tokens": 16,
        "lower": False,
        "prompt": "",
    }

    def encode(texts, **changes):
        return DescribedSentenceEncoder(description | changes, tensors)(texts, lambda done: None)

    return encode


def mean(tokens):
    return tokens.mean(0)


def weighted_by_position(tokens):
    weights = torch.arange(1.0, len(tokens) + 1)
    return weights @ tokens / weights.sum()


@pytest.fixture(scope="module")
def expected(tiny_sentences, tokenizer):
    """Pools the tokens that transformers gives for each text alone."""
    model = transformers.AutoModel.from_pretrained(tiny_sentences)

    @torch.no_grad()
    def expected(texts, pool=mean):
        outputs = [model(**tokenizer(text, return_tensors="pt")) for text in texts]
        return torch.stack([pool(output.last_hidden_state[0]) for output in outputs])

    return expected


@pytest.mark.parametrize(
    ("poolings", "pool"),
    [
        (["mean"], mean),
        (["cls"], lambda tokens: tokens[0]),
        (["lasttoken"], lambda tokens: tokens[-1]),
        (["weightedmean"], weighted_by_position),
        (["mean_sqrt_len"], lambda tokens: tokens.sum(0) / len(tokens) ** 0.5),
        (["max", "cls"], lambda tokens: torch.cat([tokens.amax(0), tokens[0]])),
    ],
)
def test_each_pooling(encode, expected, poolings, pool):
    torch.testing.assert_close(encode(TEXTS, poolings=poolings), expected(TEXTS, pool))


def test_the_prompt_comes_first(encode, expected):
    torch.testing.assert_close(encode(["money"], prompt="order "), expected(["order money"]))


def test_the_length_limit_counts_the_prompt_and_the_special_tokens(encode, expected):
    features = encode(["money back"], prompt="order ", tokens=4)
    torch.testing.assert_close(features, expected(["order money"]))


@pytest.mark.parametrize(("lower", "read_as"), [(True, "money"), (False, "[UNK]")])
def test_lowercasing(encode, expected, lower, read_as):
    torch.testing.assert_close(encode(["MONEY"], lower=lower), expected([read_as]))


def test_normalizing(encode, expected):
    means = expected(TEXTS)
    torch.testing.assert_close(encode(TEXTS, normalize=True), means / means.norm(dim=1)[:, None])
