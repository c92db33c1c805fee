"""QMUL head pose (Gong, McKenna and Collins, 1996): predict the tilt of a head as it turns."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from fastvrf.data.datasets.photos import decoded
from fastvrf.data.episodes import (
    SPLITS,
    Embed,
    Episode,
    TaskShape,
    floats,
    require_one_way,
    send,
    uniforms,
)
from fastvrf.data.inputs import embed_all
from fastvrf.data.io.archives import Picture, Source, locate
from fastvrf.data.splits import require_disjoint
from fastvrf.errors import InputError, named

FOLDER = "QMUL_360degreeViewSphere_FaceDatabase"
LAYOUT = (
    f"QMULFaceDataset.zip or the folder {FOLDER}/, holding Set1_Greyscale/<Subject>Grey/*.ras, "
    "or a folder of those subjects' folders"
)
_PLACES = [f"qmul/{FOLDER}", FOLDER, "qmul/QMULFaceDataset", "QMULFaceDataset", "qmul"]
SIDE = 100
TILTS, YAWS = range(60, 121, 10), range(0, 181, 10)
_PUBLISHED = {  # with Deep Kernel Transfer
    "train": """
        AdamB CarlaB ColinP DanJ DennisP DennisPNoGlasses DerekC GrahamW HeatherL Jack JamieS John
        KateS KatherineW KeithC KrystynaN PaulV RichardH SeanG SeanGNoGlasses SimonB SueW TomK
        YongminY
    """,
    "test": "AndreeaV RichardB SarahL TasosH YogeshR",
}
SUBJECTS = {split: [f"{n}Grey" for n in names.split()] for split, names in _PUBLISHED.items()}


@dataclass(frozen=True)
class PoseTasks:
    """A task is one subject; at yaw 10 i, the tilt is 90 + 10 round(a sin(φ + i)).

    a is uniform in [−3, 3] and φ in [−5, 5]. The target is (tilt − 90) / 30.
    """

    split: str
    names: list[str]
    inputs: Tensor  # [subjects · tilts · yaws, *input]
    test_queries: int = len(YAWS) - 5

    @property
    def _identity(self) -> tuple[str, list[str], Tensor]:
        return self.split, self.names, self.inputs

    def most_queries(self, shot: int) -> int:
        return len(YAWS) - shot

    def check(self, shape: TaskShape) -> None:
        require_one_way(shape, "qmul")
        if shape.queries > self.most_queries(shape.shot):
            raise InputError(
                f"a trajectory has {len(YAWS)} frames, but {named('shot', shape.shot)} and "
                f"{named('queries', shape.queries)} need {shape.shot + shape.queries}"
            )

    def sample(self, shape: TaskShape, seed: int, indices: range, augment: bool = False) -> Episode:
        numbers = uniforms(seed, SPLITS.index(self.split), indices, 3 + len(YAWS))
        subject, a, phase, keys = numbers.split([1, 1, 1, len(YAWS)], 1)
        frames = keys.argsort()[:, : shape.shot + shape.queries]  # [T, n + m]
        tens = ((6 * a - 3) * torch.sin(10 * phase - 5 + frames)).round()  # tilt − 90, over 10
        views = (subject * len(self.names)).long() * len(TILTS) + tens.long() + TILTS.index(90)
        device, points = self.inputs.device, [shape.shot, shape.queries]
        x = floats(self.inputs[send(views * len(YAWS) + frames, device)])
        y = send(tens.float()[..., None] / 3, device)
        (support_x, query_x), (support_y, query_y) = x.split(points, 1), y.split(points, 1)
        return Episode(support_x, support_y, query_x, query_y)

    def embedded(self, embed: Embed) -> "PoseTasks":
        return replace(self, inputs=embed_all(embed, self.inputs))


def load(data: Path | None, split: str, device: torch.device) -> PoseTasks:
    source = locate(data, _PLACES, _holds, LAYOUT)
    found = {
        folder.removeprefix("Set1_Greyscale/"): pictures
        for folder, pictures in source.folders(2).items()
        if folder.startswith("Set1_Greyscale/")
    } or {name: pictures for name, pictures in source.folders().items() if name.endswith("Grey")}
    homes = [source.path, *([data / "qmul"] if data else [])]
    homes += [above for above in source.path.absolute().parents[:2] if above.name == "qmul"]
    lists = next(filter(None, map(own_lists, homes)), None) or default_lists(found)
    names = sorted(set(lists.get(split, lists["train"])))  # by default, no subject is held for val
    pictures = [view for name in names for view in _views(source, name, found.get(name, []))]
    return PoseTasks(split, names, decoded(pictures, 1, SIDE).to(device))


def _holds(folder: Path) -> bool:
    return (folder / "Set1_Greyscale").is_dir() or any(folder.glob("*Grey/*_*_*.ras"))


def _views(source: Source, subject: str, pictures: list[Picture]) -> list[Picture]:
    """Tilt after tilt. A file's name need not begin with its subject's."""
    by_pose = {"_".join(picture.name.lower().split("_")[-2:]): picture for picture in pictures}
    poses = [f"{tilt:03}_{yaw:03}.ras" for tilt in TILTS for yaw in YAWS]
    if absent := [pose for pose in poses if pose not in by_pose]:
        raise InputError(f"expected {subject}/*_{absent[0]} in {source.path}")
    return [by_pose[pose] for pose in poses]


def default_lists(present: Collection[str]) -> dict[str, list[str]]:
    """The published split. In a copy whose subjects are all renamed, the last five test."""
    names, held = sorted(present), len(SUBJECTS["test"])
    if len(names) > held and set(names).isdisjoint(SUBJECTS["train"] + SUBJECTS["test"]):
        return {"train": names[:-held], "test": names[-held:]}
    return SUBJECTS


def own_lists(folder: Path) -> dict[str, list[str]]:
    """The user's lists in this folder, if there are any."""
    lists = {
        split: [f"{name.removesuffix('Grey')}Grey" for name in Source(folder).lines(f"{split}.txt")]
        for split in SPLITS
        if (folder / f"{split}.txt").is_file()
    }
    if lists and not ({"train", "test"} <= set(lists) and all(lists.values())):
        raise InputError(
            f"lists of subjects in {folder} must be train.txt, test.txt and perhaps val.txt, "
            "each with at least one subject, one a line"
        )
    require_disjoint(lists, folder, "list each subject once")
    return lists
