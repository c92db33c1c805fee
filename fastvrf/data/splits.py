"""How a user's classes or groups are split. Stored runs rely on it, so it must never change."""

import hashlib
import unicodedata
from collections.abc import Collection, Mapping
from itertools import combinations
from pathlib import Path

from fastvrf.errors import InputError

TEST_PERCENT = 20
VAL_PERCENT = 16
MIN_CLASSES = 6  # two for each split
USUAL_WAY = 5  # the test and validation splits have this many classes, if a third of all is as many


def split_classes(
    names: Collection[str], split: str, path: Path, kind: str = "classes"
) -> list[str]:
    """Return the classes of one split. In the order of their hashes: test, validation, training.

    Args:
        names: all the classes.
        split: ``"train"``, ``"val"`` or ``"test"``.
        path: where they come from, for a message.
        kind: what a message calls them.
    """
    if len(names) < MIN_CLASSES:
        raise InputError(
            f"{path} has {len(names)} {kind}, but meta-training needs at least {MIN_CLASSES}, to "
            "have two in each split; `fastvrf fit` learns from fewer"
        )
    fewest = min(USUAL_WAY, len(names) // 3)
    test_end = max(fewest, len(names) * TEST_PERCENT // 100)
    val_end = test_end + max(fewest, len(names) * VAL_PERCENT // 100)
    ordered = sorted(names, key=_hash_name)
    splits = {
        "test": ordered[:test_end],
        "val": ordered[test_end:val_end],
        "train": ordered[val_end:],
    }
    return splits[split]


def require_disjoint(splits: Mapping[str, Collection[str]], path: Path, advice: str) -> None:
    """Refuse splits of which any two share a name, with a message that ends in this advice."""
    for first, second in combinations(splits, 2):
        if shared := set(splits[first]) & set(splits[second]):
            raise InputError(
                f"{min(shared)!r} is in both the {first} and {second} splits of {path}, but "
                f"few-shot splits must share nothing; {advice}"
            )


def _hash_name(name: str) -> bytes:
    """Return the SHA-256 of a name, however its accents are stored."""
    composed = unicodedata.normalize("NFC", name)  # macOS may store them apart from their letters
    return hashlib.sha256(composed.encode(errors="surrogatepass")).digest()
