"""The entry point of the ``fastvrf`` command: it sets OpenMP's options before torch loads.

It lies outside the package, because importing any part of ``fastvrf`` imports torch.
"""

import os

# How long an idle thread spins before it sleeps: in turns of a loop for GNU's OpenMP, where the
# default is 300,000, and in milliseconds for Intel's and LLVM's, where it is 200.
SPINNING = {"GOMP_SPINCOUNT": "500", "KMP_BLOCKTIME": "1"}


def main() -> int:
    """Run the command line, and return its exit status."""
    limit_spinning()
    import fastvrf.cli

    return fastvrf.cli.main()


def limit_spinning() -> None:
    """Keep idle threads from holding a core that another thread waits for, unless the user chose.

    OpenMP reads these settings once, as torch is imported.
    """
    if not any(name in os.environ for name in ("OMP_WAIT_POLICY", "KMP_LIBRARY", *SPINNING)):
        os.environ.update(SPINNING)
