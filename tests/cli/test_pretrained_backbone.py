import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fastvrf.nn.pretrained import Pretrained
from fastvrf.runs.checkpoint import read_checkpoint
from fastvrf.runs.folder import load_run
from fastvrf.training.trainer import Trainer
from tests.cli.test_resume import assert_same_run, killed, outcome

transformers = pytest.importorskip("transformers")

TRAIN = "train photos --backbone tiny --way 2 --steps 4 --validations 2"
CLASSES, EACH = 12, 4


@pytest.fixture(autouse=True)
def tiny(fastvrf, monkeypatch):
    """A folder of photographs, and a model with batch norm for 24 pixels. Gives its weights."""
    monkeypatch.setattr("fastvrf.training.validation.MOST_EPISODES", 20)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    random = np.random.default_rng(0)
    for number in range(CLASSES):
        Path(f"photos/{number}").mkdir(parents=True)
        pattern = random.integers(0, 200, (4, 4, 3)).repeat(8, 0).repeat(8, 1)
        for index in range(EACH):
            pixels = pattern + random.integers(0, 56, pattern.shape)
            Image.fromarray(pixels.astype("u1")).save(f"photos/{number}/{index}.png")
    torch.manual_seed(5)
    sizes = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1], "image_size": 24}
    transformers.ResNetModel(transformers.ResNetConfig(**sizes)).save_pretrained("tiny")
    return Pretrained("tiny").state_dict()


def test_a_trainable_backbone_moves_a_little_and_loads_without_its_source(fastvrf, tiny):
    assert fastvrf(f"{TRAIN} --out run").status == 0
    shutil.rmtree("tiny")
    config, model, _ = load_run(Path("run"))
    assert (config.training.optimizer, config.training.augment, config.data.input_shape) == (
        "adamw",
        True,
        (3, 24, 24),
    )
    moved = max((w - tiny[name]).abs().max() for name, w in model.backbone[0].named_parameters())
    assert 0 < moved < config.training.learning_rate / 20
    assert fastvrf("eval run --episodes 20 --json").json()["accuracy"] > 60


@pytest.mark.parametrize("options", ["", "--augment"])
def test_a_frozen_backbone_stays_as_it_was_and_resumes(fastvrf, tiny, options):
    command = f"{TRAIN} --freeze {options}"
    assert fastvrf(f"{command} --out whole").status == 0
    kept = load_run(Path("whole")).model.backbone[0].state_dict()
    torch.testing.assert_close(kept, tiny, atol=0, rtol=0)  # batch norm's statistics too
    killed(fastvrf, f"{command} --out run", 4)
    moments = read_checkpoint(Path("run/checkpoint.safetensors")).step.moments
    assert {name.split(".")[0] for name in moments} == {"head"}
    if options:
        assert "Resuming from step 2" in fastvrf(f"{command} --out run --resume").err
    else:  # the checkpoint holds the backbone
        shutil.rmtree("tiny")
        assert "Resuming from step 2" in fastvrf("train photos --out run --resume").err
    assert_same_run("run", "whole")


def test_a_frozen_backbone_sees_each_image_once_to_the_same_effect(fastvrf, monkeypatch):
    seen, forward = [], Pretrained.forward
    monkeypatch.setattr(Pretrained, "forward", lambda self, x: seen.extend(x) or forward(self, x))
    assert fastvrf(f"{TRAIN} --freeze --out once").status == 0
    photographs = [image.sum().item() for image in seen if image.diff(dim=0).any()]  # not gray
    probes = 3 * 2  # pairs of images, which tell the shape of the features before any training
    photographs = photographs[probes:]
    assert len(set(photographs)) == len(photographs) > CLASSES * EACH / 2
    monkeypatch.setattr(Trainer, "embed_once", lambda self: None)
    fastvrf(f"{TRAIN} --freeze --out often")
    torch.testing.assert_close(outcome("once")[2], outcome("often")[2], atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("method", ["dkt", "maml", "baseline++"])
def test_other_methods_take_it(fastvrf, method):
    options = "--inner-steps 1" if method == "maml" else "--freeze"
    trained = fastvrf(f"{TRAIN} --method {method} {options} --out run --json").json()
    scored = fastvrf("eval run --split val --episodes 20 --json").json()
    assert scored["accuracy"] == pytest.approx(trained["accuracy"])


def test_a_run_with_no_checkpoint_starts_again_with_its_own_preprocessing(fastvrf):
    command = f"{TRAIN} --method protonet"
    fastvrf(f"{command} --out whole")
    Path("run").mkdir()
    shutil.copy("whole/run.json", "run")
    Path("tiny/preprocessor_config.json").write_text('{"size": 24, "do_normalize": false}')
    assert fastvrf("train photos --out run --resume").status == 0
    assert_same_run("run", "whole")


def test_a_run_keeps_the_backbones_size_and_dtype(fastvrf):
    command = f"{TRAIN} --method protonet --freeze --out run"
    trained = fastvrf(f"{command} --backbone-size 16 --backbone-dtype bfloat16 --json").json()
    config, model, _ = load_run(Path("run"))
    network = model.backbone[0]
    assert (network.image_size, network.dtype) == (16, torch.bfloat16)
    assert config.data.input_shape == (3, 16, 16)
    scored = fastvrf("eval run --split val --episodes 20 --json").json()
    assert scored["accuracy"] == pytest.approx(trained["accuracy"])
    assert "--backbone-size is 20, but 16" in fastvrf(f"{command} --resume --backbone-size 20").err


def test_gray_images_keep_their_size_and_go_in_as_rgb(fastvrf, data):
    command = "train omniglot --data data --backbone tiny --way 2 --steps 1 --no-validate"
    assert fastvrf(f"{command} --out run").status == 0
    backbone, gray = load_run(Path("run")).model.backbone, torch.rand(2, 1, 28, 28)
    torch.testing.assert_close(backbone(gray), backbone[0](gray.repeat(1, 3, 1, 1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("photos --backbone photos", "cannot be loaded as a pretrained image model"),
        ("photos --backbone conv44", "--backbone is 'conv44'; it must be one of conv3"),
        ("photos --freeze", "--freeze is for a pretrained --backbone"),
        ("photos --backbone-size 16", "--backbone-size is for a pretrained --backbone"),
        ("photos --backbone tiny --backbone-dtype int8", "--backbone-dtype is 'int8'"),
        ("photos --backbone tiny --freeze --method maml --way 2", "nothing to train"),
        ("photos --backbone tiny --backbone-rate 0", "--backbone-rate is 0.0"),
        ("sine --backbone tiny", "takes images, not inputs of shape [1]"),
    ],
)
def test_a_mistake_gets_one_line(fastvrf, options, message):
    status, _, err = fastvrf(f"train {options} --out run")
    assert (status, err.count("\n"), Path("run").exists()) == (1, 1, False)
    assert message in err
