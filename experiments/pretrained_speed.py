"""What smaller images and bfloat16 cost a pretrained backbone in accuracy, on CIFAR-FS.

    python experiments/pretrained_speed.py [SIDE[:DTYPE] ...] [--images N] [--data DIR]

It prints the table in docs/modules.md. Every row scores the same episodes, and the first is the
one that the others are compared with.
"""

import argparse

import torch

from fastvrf.data import ClassTasks, load_dataset
from fastvrf.methods import ProtoNet
from fastvrf.nn.pretrained import DEFAULT_IMAGE_MODEL, Pretrained
from fastvrf.training import Score, embed, evaluate

VARIANTS = ["224", "112", "84", "56", "84:bfloat16"]
SHOTS = (1, 5)


def first_images(data: str | None, count: int) -> ClassTasks:
    """Return tasks of the first images of each test class."""
    test = load_dataset("cifar-fs", "test", data=data)
    assert isinstance(test, ClassTasks)
    assert isinstance(test.inputs, torch.Tensor)
    classes = [images[:count] for images in test.inputs.split(test.counts.tolist())]
    return ClassTasks(torch.cat(classes), torch.arange(len(classes)).repeat_interleave(count))


def cell(score: Score, first: Score) -> str:
    """Word a score, with its paired difference from the first row's."""
    if score is first:
        return f"{score.mean:.1f} ± {score.ci95:.1f}"
    difference = score - first
    return f"{score.mean:.1f} ({difference.mean:+.2f} ± {difference.ci95:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", default=VARIANTS)
    parser.add_argument("--images", type=int, default=20, help="of each class")
    parser.add_argument("--backbone", default=DEFAULT_IMAGE_MODEL)
    parser.add_argument("--data", help="by default $FASTVRF_DATA")
    options = parser.parse_args()
    tasks = first_images(options.data, options.images)
    print("| `image_size` | `dtype` |", " | ".join(f"5-way {shot}-shot" for shot in SHOTS), "|")
    first_row: list[Score] = []
    for variant in options.variants:
        side, _, dtype = variant.partition(":")
        dtype = dtype or "float32"
        model = ProtoNet(Pretrained(options.backbone, image_size=int(side), dtype=dtype))
        embedded = embed(model, tasks)
        row = [evaluate(model, embedded, way=5, shot=shot, episodes=2000) for shot in SHOTS]
        first_row = first_row or row
        print(f"| {side} | {dtype} |", " | ".join(map(cell, row, first_row)), "|", flush=True)


if __name__ == "__main__":
    main()
