"""Puts each command's stored help into the site, under a heading of its own."""

import runpy
from pathlib import Path

COMMAND = Path(__file__).parents[1] / "_fastvrf_command/__init__.py"  # which need not be installed


def on_page_markdown(markdown: str, **_: object) -> str:
    if "<!-- help -->" not in markdown:
        return markdown
    pages = runpy.run_path(str(COMMAND))["stored_pages"]()
    sections = [
        f"{'#' * max(2, 1 + len(words))} {' '.join(['fastvrf', *words])}\n\n```text\n{page}\n```"
        for words, page in pages.items()
    ]
    return markdown.replace("<!-- help -->", "\n\n".join(sections))
