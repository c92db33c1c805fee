"""Finds ``fastvrf._triton`` in a clone with no symbolic links, as Git for Windows makes."""

import sys
from pathlib import Path

if (link := Path(__file__).with_name("_triton")).is_file():
    sys.modules["fastvrf"].__path__.append(str(link.parents[1] / "kernels"))
