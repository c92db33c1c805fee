import contextlib
import os
import sys
from pathlib import Path

import fastvrf
from tests.releases.second import fitted, objects, runs

assert fastvrf.__version__ == "0.2.0"
os.environ.pop("FASTVRF_DATA", None)  # a run would record it
for part in (objects, runs, fitted):
    folder = Path(sys.argv[1], part.__name__.rpartition(".")[2])
    folder.mkdir(parents=True)
    with contextlib.chdir(folder):  # so that no file holds a path of the machine
        part.store()
