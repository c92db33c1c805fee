"""Writes measured text into the manual's pages."""

import re
from pathlib import Path


def replace_between(mark: str, page: Path, text: str) -> None:
    """Put the text between ``<!-- mark -->`` and ``<!-- /mark -->``, if the page has them."""
    name = re.escape(mark)
    between = re.compile(f"(?<=<!-- {name} -->\n).*(?=<!-- /{name} -->)", re.DOTALL)
    before = page.read_text(encoding="utf-8")
    after = between.sub(lambda _: f"{text}\n", before)
    if after != before:
        page.write_text(after, encoding="utf-8")
