"""Finds ``fastvrf._triton`` in a clone with no symbolic links, as Git for Windows makes."""

import sys
from pathlib import Path

link = Path(__file__).with_name("_triton")
if link.is_file():  # it holds the link's target as text
    sys.modules["fastvrf"].__path__.append(str(link.parents[1] / "kernels"))
