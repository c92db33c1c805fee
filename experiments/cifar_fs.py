"""MetaVRF and ProtoNet on CIFAR-FS at equal steps, with the paper's head and backbone."""

from pathlib import Path

from experiments.harness.lab import Lab
from experiments.harness.tables import Table, mean, paired_rows, shape_names
from fastvrf.data import load_dataset
from fastvrf.methods import Method, ProtoNet
from fastvrf.training import embed, evaluate, load_model

SHAPES = [(5, 1), (5, 5)]
FLAGS = {
    "protonet": "--method protonet",
    "metavrf": "",
    "points": "--no-prototypes",
    "conv4": "--backbone conv4-256",
    "protonet-1": "--method protonet --seed 1",
    "metavrf-1": "--seed 1",
}
PUBLISHED = [
    ["the paper's Table 1: MetaVRF", "62.9", "76.3"],
    ["the paper's Table 1: ProtoNet", "55.5", "72.0"],
]


def _run(lab: Lab, name: str) -> Path:
    return lab.train(f"cifar-fs/{name}", f"cifar-fs --bf16 --validations 8 {FLAGS[name]}")


def methods(lab: Lab) -> Table:
    """Score each model on the test classes, against ProtoNet with the same seed."""

    def compared(runs: dict[str, str]) -> list[list[str]]:
        return paired_rows(
            {label: lab.scores(_run(lab, name), SHAPES, 5000) for label, name in runs.items()}
        )

    first_seed = {
        "ProtoNet": "protonet",
        "**MetaVRF**": "metavrf",
        "MetaVRF, `--no-prototypes`": "points",
        "MetaVRF with the paper's backbone, `conv4-256`": "conv4",
    }
    second_seed = {
        "ProtoNet, `--seed 1`": "protonet-1",
        "MetaVRF, `--seed 1`, against the row above": "metavrf-1",
    }
    rows = [*compared(first_seed), *compared(second_seed), *PUBLISHED]
    return Table(["model", *shape_names(SHAPES)], rows)


def prototypes(lab: Lab) -> Table:
    """Take MetaVRF apart on the validation classes, to see which part earns its accuracy."""
    tasks = load_dataset("cifar-fs", "val", data=lab.data)

    def row(label: str, model: Method) -> list[str]:
        embedded = embed(model, tasks)
        scores = (
            evaluate(model, embedded, way=way, shot=shot, episodes=lab.episodes(2000))
            for way, shot in SHAPES
        )
        return [label, *map(mean, scores)]

    model = load_model(_run(lab, "metavrf"))
    rows = [
        row("ProtoNet", load_model(_run(lab, "protonet"))),
        row("MetaVRF, `--no-prototypes`", load_model(_run(lab, "points"))),
        row("MetaVRF", model),
    ]
    model.head.posterior = None
    rows.append(row("the same after `model.head.posterior = None`", model))
    rows.append(row("its backbone in `ProtoNet(model.backbone)`", ProtoNet(model.backbone)))
    return Table(["model", *shape_names(SHAPES)], rows)


def draw(lab: Lab) -> None:
    """Draw the learning curves."""
    runs = [("MetaVRF", _run(lab, "metavrf")), ("ProtoNet", _run(lab, "protonet"))]
    lab.plot("curves", runs, "curves")


TABLES = [methods, prototypes]
