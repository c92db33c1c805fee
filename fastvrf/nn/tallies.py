"""Which rows a stream holds, so that those of another can be told from its own.

Each model numbers the rows that it adds, under a random name. A tally says how many of each name's
rows are held, and these are always the first ones. It is what databases call a version vector.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

Tally = Counter[int]


def new_parts(stages: Sequence[Tally], held: Tally, refusal: str) -> list[bool]:
    """Whether the rows between each stage of a model and the next are new. Else all are held.

    Raises:
        ValueError: with the refusal, if only some of them are held: sums cannot be taken apart.
    """
    answers = []
    for before, after in pairwise(stages):
        names = after - before
        is_new = all(held[name] <= before[name] for name in names)
        if not is_new and any(held[name] < after[name] for name in names):
            raise ValueError(refusal)
        answers.append(is_new)
    return answers


@torch.inference_mode(False)  # it becomes a buffer
def as_table(*tallies: Tally) -> Tensor:
    """``[names, 1 + tallies]``: each name of the last tally, and its count in every one."""
    rows = [[name, *(tally[name] for tally in tallies)] for name in tallies[-1]]
    return torch.tensor(rows, dtype=torch.int64, device="cpu").view(-1, 1 + len(tallies))


def from_table(table: Tensor) -> list[Tally]:
    """The tallies that ``as_table`` was given."""
    names, *columns = table.T.tolist()
    return [+Counter(dict(zip(names, column, strict=True))) for column in columns]
