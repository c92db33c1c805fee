import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from fastvrf.data import ClassTasks
from fastvrf.methods import ProtoNet
from fastvrf.nn.pretrained import Pretrained
from fastvrf.training import embed, evaluate, train
from tests.estimators.fixtures import TINY, overwrite_with_zeros, tiny_backbone  # noqa: F401

transformers = pytest.importorskip("transformers")
VIT = TINY | {"intermediate_size": 8, "image_size": 16, "patch_size": 8}


@pytest.fixture
def folder(tiny_backbone, tmp_path):  # noqa: F811
    return shutil.copytree(tiny_backbone, tmp_path / "copy")


def test_images_are_normalized_as_the_model_was_trained(folder):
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


@pytest.mark.parametrize("side", [16, 20])
@pytest.mark.parametrize(
    "scale", [lambda x: (x - 0.45) / 0.225, lambda x: 2 * x - 1, lambda x: 255 * x]
)
def test_pixels_that_are_not_in_the_unit_range_are_refused(folder, side, scale):
    backbone, images = Pretrained(folder), torch.rand(2, 3, side, side)
    assert backbone(1.2 * images - 0.1).isfinite().all()  # as after bicubic resizing
    with pytest.raises(ValueError, match=r"images has pixels from .* must be in 0\.\.1"):
        backbone(scale(images))


def test_functional_call_takes_its_state(folder):
    backbone, images = Pretrained(folder), torch.rand(2, 3, 16, 16)
    blank = Pretrained.from_description(backbone.description)
    features = torch.func.functional_call(blank, backbone.state_dict(), images, strict=True)
    torch.testing.assert_close(features, backbone(images))


def test_it_does_not_depend_on_its_file(folder):
    backbone, images = Pretrained(folder), torch.rand(2, 3, 16, 16)
    expected = backbone(images)
    overwrite_with_zeros(folder / "model.safetensors")
    assert torch.equal(backbone(images), expected)


def test_threads_that_load_leave_the_process_as_it_was(folder):
    def settings():
        variable = os.environ.get("DISABLE_SAFETENSORS_CONVERSION")
        return transformers.logging.get_verbosity(), variable, torch.get_rng_state().tolist()

    before = settings()
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda _: Pretrained.from_description(Pretrained(folder).description), range(8)
            )
        )
    assert settings() == before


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


def dinov2():
    return transformers.Dinov2Model(transformers.Dinov2Config(**VIT))


@pytest.mark.parametrize("build", [dinov2, resnet, vit_classifier, clip])
def test_an_image_size_and_a_dtype_reach_the_model_and_are_kept(build, tmp_path):
    torch.manual_seed(0)
    build().save_pretrained(tmp_path)
    exact, seen = Pretrained(tmp_path, image_size=24), []
    rounded = Pretrained(tmp_path, image_size=24, dtype=torch.bfloat16)
    rebuilt = Pretrained.from_description(json.loads(json.dumps(rounded.description)))
    rebuilt.load_state_dict(exact.state_dict())
    exact.model.register_forward_pre_hook(
        lambda _, __, named: seen.append(named["pixel_values"].shape), with_kwargs=True
    )
    images = torch.rand(2, 3, 10, 40)
    expected, features = exact(images), rounded(images)
    assert seen == [(2, 3, 24, 24)]
    assert (rebuilt.image_size, rebuilt.dtype, features.dtype) == (
        24,
        torch.bfloat16,
        torch.float32,
    )
    assert 0 < (features - expected).norm() < 0.05 * expected.norm()
    assert torch.equal(rebuilt(images), features)
    with pytest.raises(RuntimeError, match="preprocessing is"):
        Pretrained(tmp_path).load_state_dict(exact.state_dict())


def test_a_training_does_not_resume_in_another_dtype(folder, tmp_path_factory):
    tasks = ClassTasks(torch.rand(8, 3, 16, 16), torch.arange(8) % 2)
    call = {"out": tmp_path_factory.mktemp("run"), "steps": 1, "queries": 1, "progress": False}
    train(ProtoNet(Pretrained(folder, dtype="bfloat16")), tasks, **call)
    with pytest.warns(UserWarning, match="has finished"):
        train(ProtoNet(Pretrained(folder, dtype="bfloat16")), tasks, **call)
    with pytest.raises(ValueError, match="model is not as it was"):
        train(ProtoNet(Pretrained(folder)), tasks, **call)


def test_an_embedding_serves_an_equal_model_and_no_other_dtype(folder):
    tasks = ClassTasks(torch.rand(8, 3, 16, 16), torch.arange(8) % 2)
    embedded = embed(ProtoNet(Pretrained(folder)), tasks)
    evaluate(ProtoNet(Pretrained(folder)), embedded, episodes=2)
    with pytest.raises(ValueError, match="description has changed"):
        evaluate(ProtoNet(Pretrained(folder, dtype="bfloat16")), embedded)


def test_its_own_size_and_float32_change_nothing_that_is_stored(folder):
    given = Pretrained(folder, image_size=16, dtype="float32")
    assert given.description == Pretrained(folder).description


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_size": 0}, "image_size is 0"),
        ({"image_size": 20}, "for 20 pixels: .* multiple of its patches' 8 pixels, such as 24"),
        ({"dtype": torch.int8}, "dtype is 'int8'; it must be one of float32, bfloat16"),
    ],
)
def test_a_size_or_a_dtype_that_it_cannot_have_is_refused(folder, options, message):
    with pytest.raises(ValueError, match=message):
        Pretrained(folder, **options)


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


def mobilevit():  # takes BGR in 0..1
    sizes = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "num_attention_heads": 1}
    model = transformers.MobileViTModel(transformers.MobileViTConfig(**sizes))
    size = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    return model, {"image_processor_type": "MobileViTImageProcessor", **size}, (32, 32)


def efficientnet():  # ignores its crop_size, subtracts an offset, and divides by its std twice
    blocks = {"kernel_sizes": [3], "in_channels": [32], "out_channels": [8], "strides": [1]}
    blocks |= {"num_block_repeats": [1], "expand_ratios": [1], "hidden_dim": 1280}
    config = transformers.EfficientNetConfig(**blocks, width_coefficient=1.0, depth_coefficient=1.0)
    settings = {"size": {"height": 24, "width": 24}, "crop_size": {"height": 16, "width": 16}}
    settings |= {"do_center_crop": False, "rescale_factor": 1 / 127.5, "rescale_offset": True}
    settings |= {"image_processor_type": "EfficientNetImageProcessor"}
    return transformers.EfficientNetModel(config), settings, (24, 24)


def beit():  # as the models for 384 pixels, which keep an unused crop_size of 224
    model = transformers.BeitModel(transformers.BeitConfig(**VIT | {"image_size": 32}))
    settings = {"size": 32, "crop_size": 16, "do_center_crop": False}
    return model, {"feature_extractor_type": "BeitFeatureExtractor", **settings}, (32, 32)


def oblong():
    model = transformers.ViTModel(transformers.ViTConfig(**VIT | {"image_size": (32, 16)}))
    return model, {"size": {"height": 32, "width": 16}, "do_rescale": False}, (32, 16)


def inputs_of(backbone, images):
    seen = []
    hook = backbone.model.register_forward_pre_hook(
        lambda _, args, kwargs: seen.append(kwargs["pixel_values"]), with_kwargs=True
    )
    with hook:
        backbone(images)
    return seen[0]


def assert_preprocessed_by_its_own(folder, size):
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    processor = transformers.models.auto.image_processing_auto.AutoImageProcessor.from_pretrained(
        folder
    )
    expected = processor(Image.fromarray(pixels), return_tensors="pt")["pixel_values"]
    first = Pretrained(folder)
    for backbone in (first, Pretrained.from_description(json.loads(json.dumps(first.description)))):
        ours = inputs_of(backbone, torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)
        torch.testing.assert_close(ours, expected.float(), atol=1e-4, rtol=1e-5)
        assert backbone.image_size == min(size)


@pytest.mark.parametrize("build", [mobilevit, efficientnet, beit, oblong])
def test_a_model_gets_what_its_own_processor_gives(build, tmp_path):
    model, settings, size = build()
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    assert_preprocessed_by_its_own(tmp_path, size)


def test_dinov3_needs_no_torchvision(tmp_path):
    transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(**VIT)).save_pretrained(tmp_path)
    settings = {"image_processor_type": "DINOv3ViTImageProcessorFast", "size": 24}
    settings |= {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    backbone = Pretrained(tmp_path)
    assert backbone.image_size == 24
    assert backbone.mean.flatten().tolist() == pytest.approx([0.1, 0.2, 0.3])


@pytest.mark.parametrize("reason", ["needs torchvision", "is not in transformers"])
@pytest.mark.parametrize(
    "sizes",
    [
        {},
        {"size": {"longest_edge": 16}},
        {"size": {"height": None, "width": None, "shortest_edge": 16}},
        {"size": {"shortest_edge": 20}, "crop_size": 16},
        {"size": {"height": 16, "width": 16}, "crop_size": 8, "do_center_crop": False},
    ],
)
def test_a_processor_that_cannot_be_loaded_leaves_its_settings(sizes, reason, tmp_path):
    settings = {"image_mean": [0.1, 0.2, 0.3], "image_processor_type": "Sapiens2ImageProcessor"}
    settings |= sizes
    if reason == "is not in transformers":
        settings |= {"image_processor_type": "Own", "auto_map": {"AutoImageProcessor": "own.Own"}}
    elif transformers.utils.is_torchvision_available():
        pytest.skip("torchvision is installed")
    vit_classifier().save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    with pytest.warns(UserWarning, match=f"{reason}; ViT's stands in.*0.229"):
        backbone = Pretrained(tmp_path)
    assert backbone.image_size == 16
    assert backbone.mean.flatten().tolist() == pytest.approx([0.1, 0.2, 0.3])
    assert backbone.std.flatten().tolist() == pytest.approx([0.229, 0.224, 0.225])


@pytest.mark.full
def test_a_folder_of_timm(tmp_path):
    timm = pytest.importorskip("timm")
    settings = {"input_size": (3, 32, 32), "crop_pct": 1.0, "mean": (0.1, 0.2, 0.3)}
    model = timm.create_model("test_resnet", pretrained_cfg_overlay=settings).eval()
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True)
    assert_preprocessed_by_its_own(tmp_path, (32, 32))
    backbone, images = Pretrained(tmp_path), torch.rand(2, 3, 32, 32)
    features = model.forward_features(inputs_of(backbone, images))
    torch.testing.assert_close(backbone(images), model.forward_head(features, pre_logits=True))
    config = backbone.description["config"] | {"architecture": f"local-dir:{tmp_path}"}
    with pytest.raises(ValueError, match="not one of timm's"):
        Pretrained.from_description(backbone.description | {"config": config})


@pytest.mark.full
def test_a_model_of_timm_by_name():
    pytest.importorskip("timm")
    backbone = Pretrained("timm/resnet18.a1_in1k")
    assert (backbone.width, backbone.image_size) == (512, 224)


def test_with_no_class_token_the_patches_are_averaged_unless_it_was_stored_otherwise(tmp_path):
    transformers.IJepaModel(transformers.IJepaConfig(**VIT)).save_pretrained(tmp_path)
    backbone, images = Pretrained(tmp_path), torch.rand(2, 3, 16, 16)
    tokens = backbone.model(inputs_of(backbone, images)).last_hidden_state
    torch.testing.assert_close(backbone(images), tokens.mean(1))
    released = ("name", "config", "pooled", "image_size", "mean", "std", "width")
    stored = Pretrained.from_description({key: backbone.description[key] for key in released})
    with pytest.raises(RuntimeError, match=r"preprocessing is .* in the state_dict"):
        stored.load_state_dict(backbone.state_dict())
    stored.load_state_dict(backbone.model.state_dict(prefix="model."))
    torch.testing.assert_close(stored(images), tokens[:, 0])


def test_a_classifier_with_no_pooler_gives_its_class_token(tmp_path):
    vit_classifier().save_pretrained(tmp_path)
    backbone, images = Pretrained(tmp_path), torch.rand(2, 3, 16, 16)
    tokens = backbone.model(inputs_of(backbone, images)).last_hidden_state
    torch.testing.assert_close(backbone(images), tokens[:, 0])


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_a_kernel_that_the_config_names_is_not_fetched(key, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    clip().save_pretrained(tmp_path)
    config, kernel = json.loads((tmp_path / "config.json").read_text()), {key: "nobody/kernel"}
    config["vision_config"] |= kernel
    (tmp_path / "config.json").write_text(json.dumps(config | kernel))
    assert Pretrained(tmp_path).model.config._attn_implementation == "sdpa"


def test_quantized_weights_are_refused(folder):
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="its weights are quantized"):
        Pretrained(folder)


def test_the_hub_is_not_asked_to_convert_pickled_weights(folder, monkeypatch):
    config, asked = transformers.AutoConfig.from_pretrained(folder), []
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", lambda *_, **__: config)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name, stand_in in {
        "is_offline_mode": lambda: False,
        "cached_file": lambda *_, **__: None,
        "auto_conversion": lambda *_, **__: asked.append(True),
    }.items():
        monkeypatch.setattr(f"transformers.modeling_utils.{name}", stand_in)
    with pytest.raises(ValueError, match=r"have a file named model\.safetensors"):
        Pretrained("nobody/pickled")
    assert not asked
    assert "DISABLE_SAFETENSORS_CONVERSION" not in os.environ


def test_all_of_an_errors_advice_is_kept_on_one_line(folder, monkeypatch):
    def gated(*_, **__):
        raise OSError("This repo is gated.\nAsk for access,\n\n  and log in.")

    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", gated)
    with pytest.raises(ValueError, match=r"is gated\. Ask for access, and log in\.$"):
        Pretrained(folder)


@pytest.mark.full
def test_the_default_by_name():
    backbone = Pretrained()
    assert (backbone.width, backbone.image_size) == (384, 224)
