"""The sentence encoder follows a model's own settings."""

import json
import shutil

import pytest
import torch
from torch.nn import functional as F

from fastvrf.nn.pretrained.sentences import SentenceEncoder
from tests.estimators.fixtures import *  # noqa: F403

transformers = pytest.importorskip("transformers")
TEXTS = ["money back", "where is my late parcel", "login fails", "order"]


@pytest.fixture
def configured(tiny_sentences, tmp_path):
    def configure(pooling, *more, **files):
        shutil.copytree(tiny_sentences, tmp_path, dirs_exist_ok=True)
        (tmp_path / "1").mkdir()
        kinds = ["Transformer", "Pooling", *more]
        modules = [{"type": f"models.{kind}", "path": str(n)} for n, kind in enumerate(kinds)]
        for name, content in {"modules": modules, "1/config": pooling, **files}.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(content))
        return SentenceEncoder(str(tmp_path))

    return configure


@torch.no_grad()
def tokens(folder, text):
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    return transformers.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[0]


def by_place(t):
    weights = torch.arange(1.0, len(t) + 1)
    return weights @ t / weights.sum()


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda t: t.mean(0)),
        ({"pooling_mode_cls_token": True}, lambda t: t[0]),
        ({"pooling_mode_lasttoken": True}, lambda t: t[-1]),
        ({"pooling_mode_weightedmean_tokens": True}, by_place),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda t: t.sum(0) / len(t) ** 0.5),
        ({"pooling_mode": ["max", "cls"]}, lambda t: torch.cat([t.amax(0), t[0]])),
    ],
)
def test_each_pooling(configured, tiny_sentences, pooling, pool):
    expected = torch.stack([pool(tokens(tiny_sentences, text)) for text in TEXTS])
    torch.testing.assert_close(configured(pooling)(TEXTS), expected)


def test_the_prompt_the_length_limit_and_normalizing(configured, tiny_sentences):
    prompts = {"prompts": {"query": "order "}, "default_prompt_name": "query"}
    files = {"sentence_bert_config": {"max_seq_length": 4}, "config_sentence_transformers": prompts}
    expected = F.normalize(tokens(tiny_sentences, "order money").mean(0, True))
    torch.testing.assert_close(
        configured({"pooling_mode": "mean"}, "Normalize", **files)(["money back"]), expected
    )


def test_what_it_cannot_follow_is_refused(configured, tiny_backbone):
    with pytest.raises(ValueError, match="it has a Dense module"):
        configured({"pooling_mode": "mean"}, "Dense")
    with pytest.raises(ValueError, match="takes no texts"):
        SentenceEncoder(str(tiny_backbone))


@pytest.mark.parametrize(("lost", "message"), [("tokenizer*", "no tokenizer"), ("1/*", "pooling")])
def test_a_folder_that_has_lost_a_part_is_refused(configured, tmp_path, lost, message):
    configured({"pooling_mode": "cls"})
    for path in [*tmp_path.glob(lost), *tmp_path.glob("vocab*")]:
        path.unlink()
    with pytest.raises(ValueError, match=message):
        SentenceEncoder(str(tmp_path))
