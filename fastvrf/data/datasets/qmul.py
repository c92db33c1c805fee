"""QMUL head pose (Gong, McKenna and Collins, 1996): predict the tilt of a head as it turns."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from fastvrf.data.datasets.photos import decode_images
from fastvrf.data.episodes import (
    SPLITS,
    Embed,
    Episode,
    TaskShape,
    require_one_way,
    split_episode,
)
from fastvrf.data.generators import indexed_uniforms
from fastvrf.data.inputs import embed_all
from fastvrf.data.io.archives import FileSource, ImageFile
from fastvrf.data.io.search import find_source
from fastvrf.data.splits import require_disjoint
from fastvrf.data.tensors import scale_byte_images, to_device_async
from fastvrf.errors import InputError, named

FOLDER = "QMUL_360degreeViewSphere_FaceDatabase"
LAYOUT = (
    f"QMULFaceDataset.zip or the folder {FOLDER}/, holding Set1_Greyscale/<Subject>Grey/*.ras, "
    "or a folder of those subjects' folders"
)
USUAL_PATHS = [f"qmul/{FOLDER}", FOLDER, "qmul/QMULFaceDataset", "QMULFaceDataset", "qmul"]
SIDE = 100
TILTS = range(60, 121, 10)  # in degrees; at 90 the head is level
YAWS = range(0, 181, 10)
TEST_SHOT = 5
_SUBJECT_NAMES = {  # the split that was published with Deep Kernel Transfer
    "train": """
        AdamB CarlaB ColinP DanJ DennisP DennisPNoGlasses DerekC GrahamW HeatherL Jack JamieS John
        KateS KatherineW KeithC KrystynaN PaulV RichardH SeanG SeanGNoGlasses SimonB SueW TomK
        YongminY
    """,
    "test": "AndreeaV RichardB SarahL TasosH YogeshR",
}
SUBJECTS = {
    split: [f"{name}Grey" for name in names.split()] for split, names in _SUBJECT_NAMES.items()
}


@dataclass(frozen=True)
class PoseTasks:
    """``Tasks`` of head pose. A task is one subject, whose tilt follows a sine as the head turns.

    In frame i, at yaw 10 i, the tilt is 90 + 10 round(a sin(φ + i)), with a uniform in [−3, 3] and
    φ in [−5, 5]. The target is (tilt − 90) / 30.

    Attributes:
        split: each has a random stream of its own.
        names: the subjects.
        inputs: every view of each, ``[subjects · tilts · yaws, *input]``.
        test_queries: the number of queries in evaluation.
    """

    split: str
    names: list[str]
    inputs: Tensor
    test_queries: int = len(YAWS) - TEST_SHOT

    @property
    def _identity(self) -> tuple[str, list[str], Tensor]:
        """All that decides which tasks a seed draws, for their checksum."""
        return self.split, self.names, self.inputs

    def most_queries(self, shot: int) -> int:
        """Return how many frames a trajectory has beyond its support."""
        return len(YAWS) - shot

    def check(self, shape: TaskShape) -> None:
        """Refuse a task shape with several classes, or with more frames than a trajectory."""
        require_one_way(shape, "qmul")
        if shape.queries > self.most_queries(shape.shot):
            raise InputError(
                f"a trajectory has {len(YAWS)} frames, but {named('shot', shape.shot)} and "
                f"{named('queries', shape.queries)} need {shape.shot + shape.queries}"
            )

    def sample(self, shape: TaskShape, seed: int, indices: range, augment: bool = False) -> Episode:
        """Draw the tasks with these consecutive indices. They are never augmented."""
        uniforms = indexed_uniforms(seed, SPLITS.index(self.split), indices, 3 + len(YAWS))
        u_subject, u_amplitude, u_phase, frame_keys = uniforms.split([1, 1, 1, len(YAWS)], 1)
        subjects = (u_subject * len(self.names)).long()
        amplitude = 6 * u_amplitude - 3
        phase = 10 * u_phase - 5
        frames = frame_keys.argsort()[:, : shape.shot + shape.queries]  # [T, n + m]
        tilt_steps = (amplitude * torch.sin(phase + frames)).round()  # (tilt − 90) / 10
        tilts = TILTS.index(90) + tilt_steps.long()
        rows = (subjects * len(TILTS) + tilts) * len(YAWS) + frames

        device = self.inputs.device
        x = scale_byte_images(self.inputs[to_device_async(rows, device)])
        y = to_device_async(tilt_steps.float()[..., None] / 3, device)
        return split_episode(x, y, shape)

    def embedded(self, embed: Embed) -> "PoseTasks":
        """Return the same tasks with features for inputs. Each view is embedded once."""
        return replace(self, inputs=embed_all(embed, self.inputs))


def load(data: Path | None, split: str, device: torch.device) -> PoseTasks:
    """Find QMUL under the data folder, and load every view of one split's subjects."""
    source = find_source(data, USUAL_PATHS, _holds_qmul, LAYOUT)
    images = _images_by_subject(source)
    subjects = _find_user_split(source, data) or default_split(images)
    names = sorted(set(subjects.get(split, subjects["train"])))  # val may have none of its own
    views = [view for name in names for view in _ordered_views(source, name, images.get(name, []))]
    return PoseTasks(split, names, decode_images(views, 1, SIDE).to(device))


def default_split(present: Collection[str]) -> dict[str, list[str]]:
    """Return the published split's subjects or, if all are renamed, test on the last five."""
    names = sorted(present)
    test_count = len(SUBJECTS["test"])
    are_renamed = set(names).isdisjoint(SUBJECTS["train"] + SUBJECTS["test"])
    if are_renamed and len(names) > test_count:
        return {"train": names[:-test_count], "test": names[-test_count:]}
    return SUBJECTS


def _holds_qmul(folder: Path) -> bool:
    """Tell whether a folder has QMUL's grayscale set, or its subjects' folders."""
    return (folder / "Set1_Greyscale").is_dir() or any(folder.glob("*Grey/*_*_*.ras"))


def _images_by_subject(source: FileSource) -> dict[str, list[ImageFile]]:
    """List each subject's images, whether or not their folders are in ``Set1_Greyscale``."""
    if images := source.images_under("Set1_Greyscale"):
        return images
    folders = source.images_by_folder()
    return {name: images for name, images in folders.items() if name.endswith("Grey")}


def _ordered_views(source: FileSource, subject: str, images: list[ImageFile]) -> list[ImageFile]:
    """Put a subject's images in order, tilt after tilt, and refuse a subject who lacks a pose."""
    # A file's name ends in its pose, and need not begin with its subject's name.
    by_pose = {"_".join(image.name.lower().split("_")[-2:]): image for image in images}
    poses = [f"{tilt:03}_{yaw:03}.ras" for tilt in TILTS for yaw in YAWS]
    for pose in poses:
        if pose not in by_pose:
            raise InputError(f"expected {subject}/*_{pose} in {source.path}")
    return [by_pose[pose] for pose in poses]


def _find_user_split(source: FileSource, data: Path | None) -> dict[str, list[str]]:
    """Return the user's lists of subjects, from the set's folder or one named qmul, if any."""
    folders = [source.path]
    if data:
        folders.append(data / "qmul")
    folders += [parent for parent in source.path.absolute().parents[:2] if parent.name == "qmul"]
    for folder in folders:
        if subjects := _read_user_split(folder):
            return subjects
    return {}


def _read_user_split(folder: Path) -> dict[str, list[str]]:
    """Read and check the subjects in a folder's train.txt, val.txt and test.txt, if it has any."""
    subjects = {}
    for split in SPLITS:
        if (folder / f"{split}.txt").is_file():
            names = FileSource(folder).read_lines(f"{split}.txt")
            subjects[split] = [f"{name.removesuffix('Grey')}Grey" for name in names]
    is_complete = {"train", "test"} <= set(subjects) and all(subjects.values())
    if subjects and not is_complete:
        raise InputError(
            f"lists of subjects in {folder} must be train.txt, test.txt and perhaps val.txt, "
            "each with at least one subject, one a line"
        )
    require_disjoint(subjects, folder, "list each subject once")
    return subjects
