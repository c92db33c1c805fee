"""Which rows a stream holds, so that those of another can be told from its own.

Each model numbers the rows that it adds, under a random id. A tally says how many of each id's
rows are held, and these are always the first ones. It is what databases call a version vector.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

Tally = Counter[int]


def which_parts_are_new(stages: Sequence[Tally], held: Tally, error_message: str) -> list[bool]:
    """Tell for each part of a model's rows whether all of it is new, or all of it already held.

    Args:
        stages: tallies of more and more of the model's rows. A part lies between two of them.
        held: the tally of the rows that the receiver has.
        error_message: for a part that is neither.

    Raises:
        ValueError: if only some rows of a part are held, since its sums cannot be taken apart.
    """
    answers = []
    for before, after in pairwise(stages):
        ids = after - before  # of the models that added rows to this part
        is_new = all(held[model_id] <= before[model_id] for model_id in ids)
        is_held = all(held[model_id] >= after[model_id] for model_id in ids)
        if not is_new and not is_held:
            raise ValueError(error_message)
        answers.append(is_new)
    return answers


@torch.inference_mode(False)  # it becomes a buffer
def pack_tallies(*tallies: Tally) -> Tensor:
    """Store tallies in one table: a row for each id of the last, with its count in every one."""
    rows = [[model_id, *(tally[model_id] for tally in tallies)] for model_id in tallies[-1]]
    return torch.tensor(rows, dtype=torch.int64, device="cpu").view(-1, 1 + len(tallies))


def unpack_tallies(table: Tensor) -> list[Tally]:
    """Read the tallies back from a table of ``pack_tallies``."""
    ids, *columns = table.T.tolist()
    tallies = [Counter(dict(zip(ids, counts, strict=True))) for counts in columns]
    return [+tally for tally in tallies]  # without the counts of 0
