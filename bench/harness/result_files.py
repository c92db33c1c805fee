"""The file of results: its fields, and how it is read and written.

Beside the setting that ``setting.py`` describes, it holds:

- ``rows``: for each case and contender the median ``seconds``, ``memory`` and relative ``error``.
  A part may store other figures. On a GPU there are also ``device_seconds``,
  which is an upper bound if ``device_waited``.
- ``left_out``: each contender of a case that has no timing, with the ``reason``.
- ``outcomes``: for each case, "finished", "failed" or "unfinished".
- ``runs``: when each run that gave timings ``started``, its ``host``, and its ``cases``.
- ``peak_rate``, which is 0 in a run without the jobs, and whether every case ``passed``.
"""

import json
from pathlib import Path
from typing import Any

from fastvrf._files import write_atomically

Results = dict[str, Any]

# The reasons for leaving out a contender that another run could time.
NOT_SELECTED = "-k did not select it"
OUT_OF_TIME = "--seconds had passed"
# The reason for leaving out a rival that could not be the fastest.
EMULATED = "this processor emulates bfloat16, at under half of float32's rate"


def read(path: Path) -> Results:
    """Read results that say what code they come from, and so can be joined with others."""
    try:
        results = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as results: {error}") from error
    if not (isinstance(results, dict) and {"code", "outcomes"} <= results.keys()):
        raise ValueError(f"{path} has no timings of known code; make it with `python -m bench`")
    return results


def write(path: Path, results: Results) -> None:
    """Replace the file in one step, so that a run which is killed leaves a whole one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, f"{json.dumps(results, indent=1)}\n".encode())


def hardware(results: Results) -> str:
    """Word the hardware that the results were measured on."""
    if results["device"] == "cpu":
        return f"{results['hardware']}, {results['instruction_set']}"
    return results["hardware"]
