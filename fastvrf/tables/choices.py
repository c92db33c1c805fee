"""Multiple-choice answers such as 1,2 and 1,3,4, which look like decimals with a comma."""

import re
from collections.abc import Collection, Iterable
from itertools import chain

USED_SHARE = 0.75  # of the numbers from 1 to the largest in a list, which answers must exceed
_ANSWER = re.compile(r"[1-9]\d?(?:,[1-9]\d?)*")
_LONG_ANSWER = re.compile(r"\d+,\d+,")
_DIGIT = re.compile(r"\d")


def may_be_choices(texts: Iterable[str]) -> bool:
    """Whether cells are rising lists of numbers that count from 1. Words are passed over."""
    answers = []
    for text in filter(_DIGIT.search, texts):
        if not _ANSWER.fullmatch(text):
            return False
        answer = [int(choice) for choice in text.split(",")]
        if answer != sorted(set(answer)):
            return False
        answers.append(answer)
    after_comma = {choice for answer in answers for choice in answer[1:]}
    if len(after_comma) < 2:  # as in halves: 1,5 and 2,5
        return False
    largest = max(after_comma)
    used = {choice for choice in chain(*answers) if choice <= largest}
    return len(used) > USED_SHARE * largest


def are_choices(texts: Collection[str]) -> bool:
    """Whether cells may be choices and one lists three or more, as no decimal does."""
    return may_be_choices(texts) and any(map(_LONG_ANSWER.match, texts))
