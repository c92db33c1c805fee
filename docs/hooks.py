"""What the site takes from the code: each command's help, and the docstrings' examples."""

import runpy
from pathlib import Path

import griffe

COMMAND = Path(__file__).parents[1] / "_fastvrf_command/__init__.py"  # which need not be installed


class Examples(griffe.Extension):
    """Only a section that is named in the plural is shown as code."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")


def on_page_markdown(markdown: str, **_: object) -> str:
    if "<!-- help -->" not in markdown:
        return markdown
    pages = runpy.run_path(str(COMMAND))["stored_pages"]()
    sections = [
        f"{'#' * max(2, 1 + len(words))} {' '.join(['fastvrf', *words])}\n\n```text\n{page}\n```"
        for words, page in pages.items()
    ]
    return markdown.replace("<!-- help -->", "\n\n".join(sections))
