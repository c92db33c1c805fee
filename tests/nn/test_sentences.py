"""The sentence encoder gives what sentence-transformers does, before and after it is stored."""

import copy
import json
import logging
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch

from fastvrf._byte_tensors import bytes_to_tensor, tensor_to_bytes
from fastvrf.nn.pretrained.sentences import SentenceEncoder
from tests.estimators.fixtures import *  # noqa: F403

transformers = pytest.importorskip("transformers")
library = pytest.importorskip("sentence_transformers")
modules = library.sentence_transformer.modules

TEXTS = ["Money back", "where is my late parcel", "login fails", "order", "parcel late money " * 9]
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 20}
CHAT = "{% for message in messages %}order {{ message.content }} login{% endfor %}"


@pytest.fixture
def saved(tiny_sentences, tmp_path):
    """Saves the tiny model as the library does, with other modules or settings."""

    def save(pooling="mean", after=(), inner=None, **outer):
        torch.manual_seed(0)
        first = modules.Transformer(str(tiny_sentences), **inner or {})
        layers = [first, modules.Pooling(8, pooling), *(make() for make in after)]
        model = library.SentenceTransformer(modules=layers, device="cpu", **outer)
        model.save(str(tmp_path / "model"), create_model_card=False)
        return tmp_path / "model"

    return save


@pytest.fixture
def plain(tiny_sentences, tmp_path):
    """Saves a model of transformers, with the tiny model's tokenizer."""

    def save(model, shard_size="1GB", **options):
        model.save_pretrained(tmp_path / "model", max_shard_size=shard_size)
        tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_sentences, **options)
        tokenizer.save_pretrained(tmp_path / "model")
        return tmp_path / "model"

    return save


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def stored_again(encoder):
    return SentenceEncoder.from_state(encoder.description, encoder.tensors())


def assert_as_the_library(folder):
    reference = library.SentenceTransformer(str(folder), device="cpu")
    expected = reference.encode(TEXTS, batch_size=1, convert_to_tensor=True)
    encoder = SentenceEncoder(str(folder))
    shutil.rmtree(folder)
    torch.testing.assert_close(encoder(TEXTS), expected)
    assert torch.equal(stored_again(stored_again(encoder))(TEXTS), encoder(TEXTS))


@pytest.mark.parametrize(
    "settings",
    [
        {"pooling": "cls"},
        {"pooling": ["max", "weightedmean"]},
        {"after": [lambda: modules.Dense(8, 3), lambda: modules.LayerNorm(3), modules.Normalize]},
        {"inner": {"max_seq_length": 4}},
        {"inner": {"processor_kwargs": {"truncation_side": "left"}}},
        {"inner": {"processing_kwargs": {"text": {"max_length": 5}}}},
        {"prompts": {"query": "order "}, "default_prompt_name": "query"},
        {"truncate_dim": 3},
    ],
)
def test_a_folders_settings_hold(saved, settings):
    assert_as_the_library(saved(**settings))


def test_lowercasing_holds_for_a_cased_tokenizer(saved):
    folder = saved(inner={"processor_kwargs": {"do_lower_case": False}})
    edit(folder / "sentence_bert_config.json", do_lower_case=True)
    upper, lower = stored_again(SentenceEncoder(str(folder)))(["MONEY", "money"])
    torch.testing.assert_close(upper, lower)
    assert_as_the_library(folder)


@pytest.mark.parametrize(
    ("kind", "config", "options"),
    [
        ("LlamaForCausalLM", "LlamaConfig", {}),
        ("LlamaModel", "LlamaConfig", {"chat_template": CHAT}),
        ("T5EncoderModel", "T5Config", {}),
        ("BertForMaskedLM", "BertConfig", {}),  # it has no pooler
        ("BertModel", "BertConfig", {"shard_size": "20KB"}),
    ],
)
def test_plain_models(plain, kind, config, options):
    torch.manual_seed(0)
    model = getattr(transformers, kind)(getattr(transformers, config)(**SIZES))
    assert_as_the_library(plain(model, **options))


def test_a_text_past_robertas_positions_is_cut(plain):
    config = transformers.RobertaConfig(**SIZES, max_position_embeddings=10)
    encoder = SentenceEncoder(str(plain(transformers.RobertaModel(config))))
    torch.testing.assert_close(*encoder(["order " * 6, "order " * 60]))


def test_a_model_that_states_no_limit_takes_512_tokens(plain):
    encoder = SentenceEncoder(
        str(plain(transformers.T5EncoderModel(transformers.T5Config(**SIZES))))
    )
    texts = ["order " * 509 + word for word in ("login", "login money", "money")]
    whole, cut, other = encoder(texts)
    torch.testing.assert_close(whole, cut)
    assert not torch.allclose(whole, other)


def test_a_chat_template_that_adds_the_date_is_refused(plain):
    model = transformers.LlamaModel(transformers.LlamaConfig(**SIZES))
    folder = plain(model, chat_template="{{ strftime_now('%d') }}" + CHAT)
    with pytest.raises(ValueError, match="today's date"):
        SentenceEncoder(str(folder))


def test_a_dated_template_counts_only_where_it_is_used(saved):
    folder = saved()
    dated = "{{ strftime_now('%d') }}" + CHAT
    (folder / "chat_template.jinja").write_text(dated)
    encoder = SentenceEncoder(str(folder))
    (folder / "chat_template.jinja").write_text(CHAT)
    edit(
        folder / "sentence_bert_config.json",
        modality_config={"message": encoder.model[0].modality_config["text"]},
        processing_kwargs={"chat_template": {"chat_template": dated}},
    )
    with pytest.raises(ValueError, match="today's date"):
        SentenceEncoder(str(folder))


def test_threads_may_share_an_encoder(tiny_sentences):
    encoder = SentenceEncoder(str(tiny_sentences))
    expected = encoder(TEXTS * 20)
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(each, expected) for each in pool.map(encoder, [TEXTS * 20] * 80))


def test_an_encoder_does_not_wait_for_its_copy(tiny_sentences):
    first = SentenceEncoder(str(tiny_sentences))
    second = copy.deepcopy(first)
    meanwhile = []
    with ThreadPoolExecutor(1) as pool:
        first.model[0].register_forward_hook(
            lambda *_: meanwhile.append(pool.submit(second, ["order"]).result(timeout=30))
        )
        features = first(["order"])
    assert torch.equal(meanwhile[0], features)


def test_a_damaged_file_and_a_missing_folder_are_named(saved):
    folder = saved()
    (folder / "tokenizer.json").write_text("{")
    with pytest.raises(ValueError, match=r"tokenizer\.json is damaged"):
        SentenceEncoder(str(folder))
    with pytest.raises(ValueError, match="no such folder"):
        SentenceEncoder(str(folder / "absent"))


def test_texts_that_name_files_or_are_empty_stay_texts(tiny_sentences, photos):
    texts = [str(next(photos.glob("*/*.png"))), "call.wav", ""]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_sentences, model_max_length=16)
    model = transformers.AutoModel.from_pretrained(tiny_sentences)
    for text, features in zip(texts, SentenceEncoder(str(tiny_sentences))(texts), strict=True):
        tokens = model(**tokenizer(text, truncation=True, return_tensors="pt")).last_hidden_state
        torch.testing.assert_close(features, tokens[0].mean(0))


def test_other_files_in_the_folder_are_not_stored(saved):
    folder = saved()
    before = SentenceEncoder(str(folder)).tensors().keys()
    shutil.copytree(folder, folder / "1000")
    (folder / "customers.json").write_text("[]")
    assert SentenceEncoder(str(folder)).tensors().keys() == before


def test_loading_is_quiet_and_leaves_the_logging_as_it_was(saved, caplog, capfd):
    folder = saved(prompts={"query": "order "}, default_prompt_name="query")
    level = logging.getLogger("sentence_transformers").level
    caplog.clear()
    capfd.readouterr()
    stored_again(SentenceEncoder(str(folder)))(TEXTS)
    assert (caplog.text, *capfd.readouterr()) == ("", "", "")
    assert logging.getLogger("sentence_transformers").level == level


@pytest.mark.parametrize(
    ("lost", "message"),
    [("tokenizer*", "no tokenizer"), ("1_Pooling/*", "Pooling"), ("model.*", "safetensors")],
)
def test_a_folder_that_has_lost_a_part_is_refused(saved, lost, message):
    folder = saved("cls")
    for path in folder.glob(lost):
        path.unlink()
    with pytest.raises(ValueError, match=message):
        SentenceEncoder(str(folder))


def test_lost_words_and_weights_are_not_made_up(saved):
    folder = saved()
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    del weights["embeddings.word_embeddings.weight"]
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    with pytest.raises(ValueError, match="its weights lack embeddings"):
        SentenceEncoder(str(folder))
    (folder / "tokenizer.json").unlink()
    with pytest.raises(ValueError, match="no tokenizer"):
        SentenceEncoder(str(folder))


def test_a_model_of_images_is_refused(tiny_backbone):
    with pytest.raises(ValueError, match="takes no texts"):
        SentenceEncoder(str(tiny_backbone))


def test_the_missing_library_is_named(tiny_sentences, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(ValueError, match=r"\.\[pretrained\]"):
        SentenceEncoder(str(tiny_sentences))


def stored_with(encoder, file, change):
    tensors = encoder.tensors()
    content = json.dumps(change(json.loads(tensor_to_bytes(tensors[file]))))
    tensors[file] = bytes_to_tensor(content.encode())
    return SentenceEncoder.from_state(encoder.description, tensors)


@pytest.mark.parametrize(
    ("file", "settings", "message"),
    [
        ("sentence_bert_config", {"model_args": {"use_kernels": True}}, "sets model_args"),
        ("sentence_bert_config", {"tokenizer_name_or_path": "a"}, "sets tokenizer_name_or_path"),
        ("sentence_bert_config", {"modality_config": {"text": {"method": "cpu"}}}, "model's cpu"),
        ("config", {"backbone": "resnet"}, "names its backbone"),
        ("config", {"vision_config": {"architecture": "local-dir:a"}}, "not one of timm's"),
        ("tokenizer_config", {"tokenizer_class": "BertModel"}, "not supported"),
    ],
)
def test_stored_settings_that_could_run_code_are_refused(saved, file, settings, message):
    encoder = SentenceEncoder(str(saved()))
    with pytest.raises(ValueError, match=message):
        stored_with(encoder, f"{file}.json", lambda old: old | settings)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"type": "sentence_transformers.models.Router"}, "has a Router module"),
        ({"type": "custom.Pooling"}, "third-party code"),
        ({"path": "../beside"}, "not in a subfolder"),
    ],
)
def test_stored_modules_of_other_kinds_or_places_are_refused(saved, entry, message):
    encoder = SentenceEncoder(str(saved()))
    with pytest.raises(ValueError, match=message):
        stored_with(encoder, "modules.json", lambda old: [old[0], old[1] | entry])


@pytest.mark.parametrize(
    ("file", "entry"),
    [
        ("config.json", {"attn_implementation": "absent"}),
        ("config.json", {"transformers_weights": "absent.safetensors"}),
        ("tokenizer_config.json", {"processor_class": "BertModel"}),
        ("tokenizer_config.json", {"vocab": "absent.txt", "init_inputs": ["absent.txt"]}),
        ("tokenizer_config.json", {"fast_tokenizer_files": ["tokenizer.4.0.0.json"]}),
    ],
)
def test_stored_entries_that_name_code_or_files_have_no_effect(saved, file, entry):
    encoder = SentenceEncoder(str(saved()))
    assert torch.equal(stored_with(encoder, file, lambda old: old | entry)(TEXTS), encoder(TEXTS))
