"""The command bounds the spinning of OpenMP's threads, and the library does not."""

import os
import subprocess
import sys

import pytest

import _fastvrf_command as command

SETTINGS = ("OMP_WAIT_POLICY", "KMP_LIBRARY", *command.SPINNING)
# It stands for torch, and says what was set when it was imported.
FAKE_TORCH = "import os; print(os.environ.get('GOMP_SPINCOUNT'), flush=True); os._exit(0)"
SCRIPT = ["-c", "import _fastvrf_command as command; command.main()", "info"]
LIMIT = command.SPINNING["GOMP_SPINCOUNT"]


@pytest.mark.parametrize(
    ("arguments", "chosen", "expected"),
    [
        (SCRIPT, {}, LIMIT),
        (["-u", "-m", "fastvrf", "train", "sine"], {}, LIMIT),
        (["-m", "fastvrf"], {"GOMP_SPINCOUNT": "7"}, "7"),
        (SCRIPT, {"OMP_WAIT_POLICY": "active"}, "None"),
        (["-c", "import fastvrf"], {}, "None"),
        (["-m", "mine.program", "fastvrf"], {}, "None"),
    ],
)
def test_what_is_set_when_torch_loads(arguments, chosen, expected, tmp_path):
    (tmp_path / "torch.py").write_text(FAKE_TORCH)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text("import fastvrf")
    environment = {name: x for name, x in os.environ.items() if name not in SETTINGS} | chosen
    done = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == expected, done.stderr
