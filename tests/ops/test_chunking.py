"""The rule by which all work is cut."""

import itertools

import pytest

from fastvrf.engine.chunking import chunks, row_chunks


def lengths(slices):
    return [each.stop - each.start for each in slices]


@pytest.mark.parametrize("even", [True, False])
def test_chunks_cover_every_item_once_and_fit_unless_one_grain_does_not(even):
    for count, room, each, grain in itertools.product(
        (1, 7, 64, 130), (0, 5, 100, 1000), (0, 1, 3), (1, 16)
    ):
        slices = chunks(count, room=room, each=each, grain=grain, even=even)
        assert [item for part in slices for item in range(count)[part]] == list(range(count))
        assert all(part.start % grain == 0 for part in slices)
        assert max(lengths(slices)) * each <= max(room, grain * each)


def test_even_chunks_are_no_more_than_the_longest():
    assert lengths(chunks(100, room=90, each=2, even=False)) == [45, 45, 10]
    assert lengths(chunks(100, room=90, each=2)) == [34, 34, 32]


def test_tasks_stay_whole_if_one_fits():
    assert row_chunks(4, 5, room=10) == [(slice(0, 2), slice(0, 5)), (slice(2, 4), slice(0, 5))]
    assert row_chunks(1, 5, room=3) == [(slice(0, 1), slice(0, 3)), (slice(0, 1), slice(3, 5))]
