import json
import shutil

import pytest
import torch

from fastvrf.nn.pretrained import Pretrained
from tests.estimators.fixtures import TINY, tiny_backbone  # noqa: F401

transformers = pytest.importorskip("transformers")
VIT = TINY | {"intermediate_size": 8, "image_size": 16, "patch_size": 8}


@pytest.fixture
def folder(tiny_backbone, tmp_path):  # noqa: F811
    return shutil.copytree(tiny_backbone, tmp_path / "copy")


def test_images_are_normalised_as_the_model_was_trained(folder):
    backbone, images = Pretrained(folder), torch.rand(2, 3, 16, 16)
    mean, std = torch.tensor([[0.5, 0.4, 0.3], [0.2, 0.3, 0.4]])[..., None, None]
    expected = transformers.Dinov2Model.from_pretrained(folder)((images - mean) / std)
    torch.testing.assert_close(backbone(images), expected.pooler_output)
    assert (backbone.width, backbone.image_size) == (8, 16)


def test_other_sizes_are_resized_and_gradients_flow(folder):
    backbone = Pretrained(folder)
    features = backbone(torch.full((1, 3, 40, 9), 0.3))
    torch.testing.assert_close(features, backbone(torch.full((1, 3, 16, 16), 0.3)))
    features[0, 0].backward()
    assert backbone.model.embeddings.cls_token.grad.abs().sum() > 0
    with pytest.raises(ValueError, match=r"must be \[N, 3, H, W\]"):
        backbone(torch.ones(1, 1, 16, 16))


def resnet():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    return transformers.ResNetForImageClassification(config)


def vit_classifier():
    return transformers.ViTForImageClassification(transformers.ViTConfig(**VIT))


def clip():
    text = TINY | {"intermediate_size": 8, "vocab_size": 8}
    return transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=VIT))


@pytest.mark.parametrize("build", [resnet, vit_classifier, clip])
def test_loading_twice_or_from_the_description_gives_the_same_features(build, tmp_path):
    build().save_pretrained(tmp_path / "model")
    first, second = Pretrained(tmp_path / "model"), Pretrained(tmp_path / "model")
    shutil.rmtree(tmp_path / "model")
    rebuilt = Pretrained.from_description(json.loads(json.dumps(first.description)))
    rebuilt.load_state_dict(first.state_dict())
    images = torch.rand(2, 3, 16, 16)
    assert first(images).shape == (2, rebuilt.width) == (2, 8)
    assert torch.equal(first(images), second(images))
    assert torch.equal(first(images), rebuilt(images))


def test_pickled_weights_are_refused(folder):
    torch.save(Pretrained(folder).model.state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(ValueError, match=r"cannot be loaded.*safetensors"):
        Pretrained(folder)


def test_a_model_that_needs_its_own_code_is_refused(folder):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="custom code"):
        Pretrained(folder)


def test_missing_weights_are_refused_rather_than_left_random(folder):
    config = json.loads((folder / "config.json").read_text())
    config = {key: config[key] for key in config if not key.startswith(("out_", "stage_"))}
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    with pytest.raises(ValueError, match=r"its weights lack encoder\.layer\.1"):
        Pretrained(folder)


def test_a_model_that_was_trained_on_plain_pixels_gets_them(folder):
    path, images = folder / "preprocessor_config.json", torch.rand(2, 3, 16, 16)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"do_normalize": False}))
    expected = transformers.Dinov2Model.from_pretrained(folder)(images)
    torch.testing.assert_close(Pretrained(folder)(images), expected.pooler_output)


def masked_autoencoder():
    return transformers.ViTMAEModel(transformers.ViTMAEConfig(**VIT, initializer_range=0.3))


def segmenter():
    stages = {"num_encoder_blocks": 1, "depths": [1], "hidden_sizes": [8]}
    return transformers.SegformerModel(transformers.SegformerConfig(**stages))


@pytest.mark.parametrize(
    ("build", "message"), [(masked_autoencoder, "other features each time"), (segmenter, "a map")]
)
def test_a_model_without_one_vector_for_an_image_is_refused(build, message, tmp_path):
    torch.manual_seed(0)
    build().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=message):
        Pretrained(tmp_path)


def test_a_text_model_is_refused(tmp_path):
    config = transformers.BertConfig(**TINY, intermediate_size=8, vocab_size=8)
    transformers.BertModel(config).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="a bert model, which takes no images"):
        Pretrained(tmp_path)


@pytest.mark.full
def test_the_default_by_name():
    backbone = Pretrained()
    assert (backbone.width, backbone.image_size) == (384, 224)
