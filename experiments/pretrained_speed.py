"""What smaller images and bfloat16 cost a pretrained backbone in accuracy, on CIFAR-FS."""

import torch

from experiments.data_files import data_path
from experiments.harness.lab import Lab
from experiments.harness.tables import Table, shape_names
from fastvrf.data import ClassTasks, load_dataset
from fastvrf.methods import ProtoNet
from fastvrf.nn.pretrained import DEFAULT_IMAGE_MODEL, Pretrained
from fastvrf.training import Score, embed, evaluate

OWN_SIZE = 224
VARIANTS = [
    (OWN_SIZE, "float32"),
    (112, "float32"),
    (84, "float32"),
    (56, "float32"),
    (84, "bfloat16"),
]
SMOKE_VARIANTS = [(28, "float32"), (14, "bfloat16")]
SHAPES = [(5, 1), (5, 5)]
IMAGES = 20  # of each class


def accuracy(lab: Lab) -> Table:
    """Score each image size and dtype on the same episodes, and compare it with the first."""
    tasks = _first_images(lab)
    episodes = lab.episodes(2000)
    baselines: list[Score] = []
    rows = []
    for side, dtype in SMOKE_VARIANTS if lab.smoke else VARIANTS:
        model = ProtoNet(Pretrained(DEFAULT_IMAGE_MODEL, image_size=side, dtype=dtype))
        embedded = embed(model, tasks)
        scores = [
            evaluate(model, embedded, way=way, shot=shot, episodes=episodes) for way, shot in SHAPES
        ]
        baselines = baselines or scores
        size = f"{side}, its own" if side == OWN_SIZE else str(side)
        rows.append([size, dtype, *map(_cell, scores, baselines)])
    return Table(["`image_size`", "`dtype`", *shape_names(SHAPES)], rows)


def _first_images(lab: Lab) -> ClassTasks:
    """Return tasks of the first images of each test class."""
    data_path(lab, "cifar_fs")  # for its check
    test = load_dataset("cifar-fs", "test", data=lab.data)
    assert isinstance(test, ClassTasks)
    assert isinstance(test.inputs, torch.Tensor)
    classes = [images[:IMAGES] for images in test.inputs.split(test.counts.tolist())]
    if lab.smoke:
        classes = classes[:5]
    return ClassTasks(torch.cat(classes), torch.arange(len(classes)).repeat_interleave(IMAGES))


def _cell(score: Score, baseline: Score) -> str:
    """Word a score, with its paired difference from the first row's."""
    if score is baseline:
        return f"{score.mean:.1f} ± {score.ci95:.1f}"
    difference = score - baseline
    return f"{score.mean:.1f} ({difference.mean:+.2f} ± {difference.ci95:.2f})".replace("-", "−")


TABLES = [accuracy]
