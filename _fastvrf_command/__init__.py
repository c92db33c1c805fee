"""The ``fastvrf`` command. It lies outside the package, so that help need not wait for torch.

``python -m tests.cli.help_pages`` writes ``help.txt`` from the commands themselves.
"""

import re
import sys
from pathlib import Path

HELP = Path(__file__).with_name("help.txt")


def main() -> int:
    *command, last = sys.argv[1:] or ["--help"]
    if last in ("-h", "--help") and (page := stored_pages().get(tuple(command))):
        print(page)
        return 0
    import fastvrf.cli

    return fastvrf.cli.main()


def stored_pages() -> dict[tuple[str, ...], str]:
    """By the words of each command, such as ``("plot", "curves")``."""
    pages = re.finditer(r"Usage: fastvrf ([a-z ]*).*?(?=\n\nUsage: |\n\Z)", HELP.read_text(), re.S)
    return {tuple(page[1].split()): page[0] for page in pages}
