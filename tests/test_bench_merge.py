"""Merging never puts timings of two runs in one ratio, nor two settings in one table."""

import json
import sys
from pathlib import Path

import pytest

pytest.importorskip("pytest_benchmark")

from bench import merge

SETTING = {
    "device": "cuda",
    "hardware": "H100",
    "versions": {"torch": "2.11.0"},
    "code": "abc",
    "backend": "CUDA solver",
    "tiles": {"full": {}},
    "smoke": False,
}


def part(seconds, *contenders, outcome="finished"):
    return SETTING | {
        "peak_rate": seconds,
        "outcomes": {"case": outcome},
        "rows": [{"case": "case", "contender": name, "seconds": seconds} for name in contenders],
        "left_out": [],
        "runs": [{"started": seconds, "cases": ["case"]}],
    }


@pytest.mark.parametrize(
    ("second", "chosen"),
    [
        (part(2, "fastvrf", "plain"), 2),  # the later of equals
        (part(2, "compiled"), 1),  # a rival alone is not put beside another run's times
        (part(2, "fastvrf", "plain", "tuned"), 2),
        (part(2, "fastvrf", "plain", "tuned", outcome="unfinished"), 1),
    ],
)
def test_a_case_comes_whole_from_one_run(second, chosen):
    parts = {1: part(1, "fastvrf", "plain"), 2: second}
    merged, notes = merge.merge(parts)
    assert (merged["rows"], merged["runs"]) == (parts[chosen]["rows"], parts[chosen]["runs"])
    assert merged["passed"]
    assert notes == [f"case comes from {chosen}; its timings in {3 - chosen} are dropped"]


def test_a_failure_is_not_hidden_by_a_later_pass():
    merged, notes = merge.merge({1: part(1, "plain", outcome="failed"), 2: part(2, "a", "b")})
    assert not merged["passed"]
    assert "case failed in 1" in notes


@pytest.mark.parametrize("key", SETTING)
def test_other_settings_are_refused(key):
    with pytest.raises(ValueError, match=f"1 and 2 differ in their {key}"):
        merge.merge({1: part(1, "plain"), 2: part(2, "plain") | {key: "other"}})


def test_results_of_unknown_code_are_refused(tmp_path, monkeypatch, capsys):
    new, old = tmp_path / "new.json", tmp_path / "old.json"
    new.write_text(json.dumps(part(1, "plain")))
    old.write_text(json.dumps({"commit": "ca96290", "rows": []}))
    monkeypatch.setattr(sys, "argv", ["merge", str(new), str(old), "--out", str(tmp_path / "all")])
    with pytest.raises(SystemExit):
        merge.main()
    assert "old.json has no timings of known code" in capsys.readouterr().err
    assert not Path(tmp_path, "all").exists()
