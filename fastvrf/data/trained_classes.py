"""Which classes or groups a model was trained on, so that none is scored as if it were new.

A class is known by its name and by its examples. Each gives a mark, which is a short hash. Runs
store their marks, so the way in which they are made must never change.
"""

import hashlib
import unicodedata
from collections import Counter
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from fastvrf.data.classes import ClassTasks, RegressionTasks
from fastvrf.data.datasets import DATASETS
from fastvrf.data.episodes import Tasks
from fastvrf.errors import InputError, named

EMNIST_LOWERCASE = range(36, 62)  # a to z, which are Omniglot's Latin alphabet
KEPT_EXAMPLES = 3  # of a numbered class, by which it is known in a file that has more of them


class TrainedClasses:
    """The classes or groups that a model was trained on, as the ``class_marks`` of them."""

    def __init__(self, marks: str = "") -> None:
        self.marks = marks

    def marks_for(self, dataset: str, data: str | Path | None) -> str:
        """Return the marks to check a split of ``dataset``, in the folder ``data``, against."""
        return self.marks


def class_marks(tasks: Tasks, dataset: str, earlier: str = "") -> str:
    """Return the marks of these training tasks and the ``earlier`` ones, separated by spaces.

    Args:
        tasks: those to be trained on.
        dataset: their name or path; empty if they were made in Python.
        earlier: the marks of what the model was trained on before.
    """
    marks = {*earlier.split(), *_name_marks(tasks, dataset)}
    if dataset not in DATASETS:  # a benchmark's classes keep their names
        for whole, singles in _example_marks(tasks):
            marks.update([whole, *sorted(singles)[:KEPT_EXAMPLES]])
    return " ".join(sorted(marks - {""}))


def require_untrained(marks: str, tasks: Tasks, dataset: str) -> None:
    """Refuse a test or validation split that holds any class with one of these marks."""
    split = getattr(tasks, "split", "train")
    names = getattr(tasks, "names", [])
    if split == "train" or not marks:
        return
    trained = set(marks.split())
    classes = zip(names, _name_marks(tasks, dataset), _example_marks(tasks), strict=True)
    shared = [
        name
        for name, mark, (whole, singles) in classes
        if mark in trained or whole in trained or len(singles & trained) >= KEPT_EXAMPLES
    ]
    if shared:
        kind = "classes" if isinstance(tasks, ClassTasks) else "groups"
        raise InputError(
            f"the model was trained on {len(shared):,} of the {len(names):,} {kind} in the {split} "
            f"split of {dataset}, such as {shared[0]!r}, so its score would be too good; score new "
            f"{kind} under names of their own, or {named('split', 'train')} for known ones"
        )


def _name_marks(tasks: Tasks, dataset: str) -> list[str]:
    """Return a mark of each class's name."""
    # A word means the same class anywhere, and a number only where it was given out.
    place = dataset if dataset in ("", *DATASETS) else str(Path(dataset).resolve())
    if isinstance(tasks, ClassTasks) and tasks._numbered_by_split:
        place += f"/{tasks.split}"
    names = [_shared_name(str(name), dataset) for name in getattr(tasks, "names", [])]
    return [_mark(f"{place}/{name}" if _is_number(name) else name) for name in names]


def _shared_name(name: str, dataset: str) -> str:
    """Return the name that the class has in every data set that holds it."""
    if dataset == "omniglot":
        return name.rpartition("/rot")[0]
    if dataset == "omniglot-emnist" and name.isdecimal() and int(name) in EMNIST_LOWERCASE:
        return f"Latin/character{EMNIST_LOWERCASE.index(int(name)) + 1:02}"
    return unicodedata.normalize("NFC", name)


def _is_number(name: str) -> bool:
    return name.removeprefix("-").isdecimal()


def _example_marks(tasks: Tasks) -> list[tuple[str, set[str]]]:
    """Return, for each class, a mark of all its examples in any order, and marks of single ones.

    Only a numbered class has the second kind. Both are empty where they cannot tell it apart.
    """
    if not isinstance(tasks, ClassTasks | RegressionTasks) or not isinstance(tasks.inputs, Tensor):
        return [("", set())] * len(getattr(tasks, "names", []))
    inputs = tasks.inputs.flatten(1)
    wholes = []
    hashes = []
    members = tasks._rows(torch.arange(len(inputs))).split(tasks.counts.tolist())
    for name, rows in zip(tasks.names, members, strict=True):
        examples = inputs[rows].cpu()
        if isinstance(tasks, RegressionTasks):
            examples = torch.cat([examples, tasks.targets[rows]], 1)
        distinct = sorted({example.tobytes() for example in examples.numpy()})
        # Two groups may well have the same outcomes on one grid, so their names count too.
        prefix = name if isinstance(tasks, RegressionTasks) else ""
        wholes.append(_mark(prefix, *distinct) if len(distinct) > 1 else "")
        hashes.append([_mark("", example) for example in distinct] if _is_number(name) else [])
    holders = Counter(chain.from_iterable(hashes))
    singles = [
        {_mark(f"{name}/{one}") for one in own if holders[one] == 1}
        for name, own in zip(tasks.names, hashes, strict=True)
    ]
    return list(zip(wholes, singles, strict=True))


def _mark(text: str, *examples: bytes) -> str:
    """Hash a text and any examples' bytes to 16 hexadecimal digits."""
    total = hashlib.sha256(text.encode(errors="surrogatepass"))
    for example in examples:
        total.update(example)
    return total.hexdigest()[:16]
