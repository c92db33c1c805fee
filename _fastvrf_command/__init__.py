"""The ``fastvrf`` command. It lies outside the package, so that help need not wait for torch.

``python -m tests.cli.help_pages`` writes ``help.txt`` from the commands themselves.
"""

import os
import re
import sys
from pathlib import Path

HELP = Path(__file__).with_name("help.txt")
# How long an idle thread spins before it sleeps: in turns of a loop for GNU's OpenMP, where the
# default is 300,000, and in milliseconds for Intel's and LLVM's, where it is 200.
SPINNING = {"GOMP_SPINCOUNT": "500", "KMP_BLOCKTIME": "1"}


def main() -> int:
    *command, last = sys.argv[1:] or ["--help"]
    if last in ("-h", "--help") and (page := stored_pages().get(tuple(command))):
        print(page)
        return 0
    limit_spinning()
    import fastvrf.cli

    return fastvrf.cli.main()


def limit_spinning() -> None:
    """Keep idle threads from holding a core that another thread waits for, unless the user chose.

    OpenMP reads these settings once, as torch is imported.
    """
    if not any(name in os.environ for name in ("OMP_WAIT_POLICY", "KMP_LIBRARY", *SPINNING)):
        os.environ.update(SPINNING)


def stored_pages() -> dict[tuple[str, ...], str]:
    """By the words of each command, such as ``("plot", "curves")``."""
    pages = re.finditer(r"Usage: fastvrf ([a-z ]*).*?(?=\n\nUsage: |\n\Z)", HELP.read_text(), re.S)
    return {tuple(page[1].split()): page[0] for page in pages}
