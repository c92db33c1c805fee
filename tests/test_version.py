import subprocess
import sys
from pathlib import Path

import fastvrf
from fastvrf.cli import main

ROOT = Path(__file__).parents[1]


def test_a_build_and_the_command_report_the_packages_version(capsys):
    command = [sys.executable, "setup.py", "--version"]
    built = subprocess.check_output(command, cwd=ROOT, text=True)
    assert built.split()[-1] == fastvrf.__version__
    assert f"\nversion: {fastvrf.__version__}\n" in (ROOT / "CITATION.cff").read_text()
    assert main(["info"]) == 0
    assert capsys.readouterr().out.startswith(f"fastvrf {fastvrf.__version__}, ")
