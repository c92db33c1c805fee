"""What the site takes from the code: each command's help, and the docstrings' examples."""

import subprocess
import sys
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
TYPER_DOCS = [sys.executable, "-m", "typer", "fastvrf.cli", "utils", "docs", "--name", "fastvrf"]


class Examples(griffe.Extension):
    """Renames a docstring's "Example" section, since only "Examples" is shown as code."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")


def on_page_markdown(markdown: str, **_: object) -> str:
    """Replace ``<!-- help -->`` with Typer's description of every command and option."""
    if "<!-- help -->" not in markdown:
        return markdown
    described = subprocess.check_output(TYPER_DOCS, cwd=ROOT, text=True)
    _title, commands = described.split("\n", 1)
    return markdown.replace("<!-- help -->", commands)
