import os
from pathlib import Path

import pytest

from bench import fit_once, many_rows


def test_every_rival_agrees_and_is_printed(capsys):
    fit_once.main(["--smoke"])
    assert capsys.readouterr().out.count("×") == len(fit_once.RACES)


@pytest.mark.full
def test_every_large_job_runs(capsys):
    data = Path(os.environ.get("FASTVRF_DATA", ""))
    if not (data / "uci" / "kin40k").is_dir():
        pytest.skip("needs kin40k in FASTVRF_DATA")
    many_rows.main(["--smoke", "--data", str(data)])
    assert capsys.readouterr().out.count("\n| `") == 7
