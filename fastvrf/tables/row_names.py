"""Whether a column names the rows. Its values decide, and its own name only breaks a tie."""

import math
import re

import numpy as np

from fastvrf._image_names import is_image
from fastvrf.tables.cells import Cells, match_key

ENOUGH = 8  # rows, to tell by the values alone
CHANCE = 0.0025  # the most probability that a quantity would repeat so little; 1 to 8 just pass
LONGEST_NAME = 6  # words
# In a later file, a column of such a name that the model does not take names the predictions.
ROW_NAME_HEADERS = {
    "",
    "unnamed: 0",
    "id",
    "index",
    "input",
    "name",
    "file",
    "filename",
    "path",
    "image",
}
_SERIAL_NAME = re.compile(r"(?i:^(#|no\.?|nr\.?|row)$|(^|[\W_])(id|serial)$)|[a-z](Id|ID)$")
_TIME_NAME = re.compile(r"(?i)^[tx]$|time|sec|minute|hour|day|week|month|year|step|epoch|\bage")


def has_usual_name(name: str) -> bool:
    """Whether a column is called what columns of row names often are, such as id."""
    return match_key(name) in ROW_NAME_HEADERS or bool(_SERIAL_NAME.search(name))


def are_mostly_different(cells: Cells) -> bool:
    return len(cells.distinct) >= 0.9 * len(cells.filled)


def are_serial_numbers(cells: Cells) -> bool:
    """Whether whole numbers repeat less than any quantity could, or hardly do and are named so."""
    numbers = cells.whole_numbers
    if numbers is None or len(numbers) < 2 or not are_mostly_different(cells):
        return False
    if has_usual_name(cells.name):
        return True
    is_time = _TIME_NAME.search(cells.name) or (numbers.min() >= 1800 and numbers.max() <= 2100)
    return len(numbers) >= ENOUGH and not is_time and _repeat_too_little(numbers)


def are_names(cells: Cells) -> bool:
    """Whether words are paths of images or nearly all different; if named so, mostly different."""
    if cells.share(is_image) > 0.5:  # a folder's name in them would be the label
        return True
    if has_usual_name(cells.name):
        return 2 * len(cells.distinct) > len(cells.filled) > 1
    return len(cells.filled) >= ENOUGH and are_mostly_different(cells)


def are_long_names(cells: Cells) -> bool:
    """Whether cells that could be sentences are paths of images, or are short and named so."""
    is_short = cells.share(lambda text: text.count(" ") < LONGEST_NAME) > 0.5
    return cells.share(is_image) > 0.5 or (is_short and has_usual_name(cells.name))


def _repeat_too_little(numbers: np.ndarray) -> bool:
    """Whether whole numbers repeat far less than uniform ones over their range, which repeat least.

    That holds for a counter with gaps or blanks, and for a random share of its rows.
    """
    slots = float(np.ptp(numbers)) + 1
    distinct = len(np.unique(numbers))
    if slots < 2:
        return False
    expected_repeats = len(numbers) + slots * math.expm1(len(numbers) * math.log1p(-1 / slots))
    log_chance_of_none = np.log1p(-np.arange(distinct) / slots).sum()
    has_few_repeats = 10 * (len(numbers) - distinct) <= expected_repeats
    return bool(has_few_repeats and log_chance_of_none < math.log(CHANCE))
