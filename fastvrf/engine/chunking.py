"""The one rule by which work is cut into chunks, so that its temporaries fit in bounded memory."""

import math


def chunk_length(*, room: int, each: int = 1, grain: int = 1) -> int:
    """How many items fit in the room: a multiple of the grain, and at least that."""
    return max(room // max(each, 1) // grain, 1) * grain


def chunks(
    count: int, *, room: int, each: int = 1, grain: int = 1, even: bool = True
) -> list[slice]:
    """Cut ``count`` items into the fewest consecutive slices that each fit in the room.

    Args:
        count: the number of items, at least 1.
        room: the memory that one chunk may take.
        each: the memory that one item takes, in the same unit.
        grain: every chunk starts at a multiple of it. One grain is taken even if it does not fit.
        even: make the chunks about equally long. Otherwise all but the last are as long as fits.
    """
    length = chunk_length(room=room, each=each, grain=grain)
    if even:
        number = math.ceil(count / length)
        length = math.ceil(count / number / grain) * grain
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def row_chunks(tasks: int, rows: int, *, room: int) -> list[tuple[slice, slice]]:
    """Cut tasks of this many rows into slices of tasks and of rows, of ``room`` rows at most.

    Tasks stay whole if one fits.
    """
    of_rows = chunks(rows, room=room)
    return [(group, part) for group in chunks(tasks, room=room, each=rows) for part in of_rows]
