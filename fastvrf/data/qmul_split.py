"""Which of QMUL's subjects are in which split."""

from collections.abc import Collection
from pathlib import Path

from fastvrf.data.episodes import SPLITS
from fastvrf.data.errors import InputError
from fastvrf.data.sources import Source
from fastvrf.data.splits import require_disjoint

_PUBLISHED = {  # with Deep Kernel Transfer
    "train": """
        AdamB CarlaB ColinP DanJ DennisP DennisPNoGlasses DerekC GrahamW HeatherL Jack JamieS John
        KateS KatherineW KeithC KrystynaN PaulV RichardH SeanG SeanGNoGlasses SimonB SueW TomK
        YongminY
    """,
    "test": "AndreeaV RichardB SarahL TasosH YogeshR",
}
SUBJECTS = {split: [f"{n}Grey" for n in names.split()] for split, names in _PUBLISHED.items()}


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
