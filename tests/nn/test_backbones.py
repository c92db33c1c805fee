import pytest
import torch
from torch import nn
from torch.nn import functional as F

from fastvrf.nn.backbones import BACKBONES

CASES = [  # name, input, width, map
    ("mlp", (1,), 40, None),
    ("identity", (7,), 7, None),
    ("linear", (7,), 7, None),
    ("conv4-256", (1, 28, 28), 256, (64, 2, 2)),
    ("conv4-256", (3, 32, 32), 256, (64, 2, 2)),
    ("conv5-256", (3, 84, 84), 256, (64, 2, 2)),
    ("conv4", (1, 28, 28), 64, (64, 1, 1)),
    ("conv4", (3, 84, 84), 1600, (64, 5, 5)),
    ("conv4", (3, 16, 47), 128, (64, 1, 2)),
    ("conv3", (1, 100, 100), 2916, (36, 9, 9)),
    ("conv3", (1, 29, 37), 72, (36, 1, 2)),
    ("res6", (1, 28, 28), 128, None),
    ("resnet10", (3, 32, 32), 512, (512, 1, 1)),
]


def test_every_backbone_has_a_case():
    assert {name for name, *_ in CASES} == set(BACKBONES)


@pytest.mark.parametrize(("name", "shape", "width", "map_shape"), CASES)
def test_backbones_have_the_papers_widths(name, shape, width, map_shape):
    backbone, x = BACKBONES[name](shape, 0.1).eval(), torch.rand(3, *shape, requires_grad=True)
    features = backbone(x)
    assert features.shape == (3, width) == (3, backbone.width)
    assert backbone.map_shape == map_shape
    if map_shape:
        assert torch.equal(features.unflatten(1, map_shape), backbone[:-1](x))
    gradients = torch.autograd.grad(features.sum(), [x, *backbone.parameters()])
    assert all(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("name", ["conv4-256", "conv5-256", "conv4"])
def test_but_for_batch_norm_the_blocks_are_the_papers(name):
    backbone, x = BACKBONES[name]((1, 44, 44), 0.0), torch.rand(3, 1, 44, 44)
    expected = x
    for block in list(backbone)[:-1]:
        block[2] = nn.Identity()
        expected = F.conv2d(expected, block[0].weight, padding=1).relu()
        padding = expected.shape[-1] % 2 if name == "conv4-256" else 0
        expected = F.max_pool2d(F.pad(expected, [0, padding] * 2), 2)
    torch.testing.assert_close(backbone(x), expected.flatten(1))
    assert backbone[0](x).is_contiguous(memory_format=torch.channels_last)


def test_resnet10_is_resnet18_with_one_block_at_each_width():
    backbone = BACKBONES["resnet10"]((3, 224, 224), 0.0).to("meta")
    assert backbone[:-2](torch.empty(2, 3, 224, 224, device="meta")).shape == (2, 512, 7, 7)
    second_blocks = sum(2 * (9 * width**2 + 2 * width) for width in (64, 128, 256, 512))
    assert sum(p.numel() for p in backbone.parameters()) == 11_176_512 - second_blocks


@pytest.mark.parametrize("name", ["identity", "linear"])
def test_embeddings_start_unchanged(name):
    x = torch.randn(3, 7)
    assert torch.equal(BACKBONES[name]((7,), 0.0)(x), x)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("conv4", (640,), r"conv4 takes images, not inputs of shape \[640\]"),
        ("resnet10", (1,), "takes images"),
        ("conv5-256", (1, 28, 28), "at least 32 × 32 pixels, not 28 × 28"),
        ("conv3", (1, 28, 28), "at least 29 × 29"),
        ("linear", (3, 84, 84), "takes vectors"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(name, shape, message):
    with pytest.raises(ValueError, match=message):
        BACKBONES[name](shape, 0.0)
