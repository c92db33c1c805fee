"""The scripts in examples/ run, and do what they say."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.estimators.fixtures import *  # noqa: F403

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        try:
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise
        return capsys.readouterr().out

    return run


def test_ridge_layer(run):
    before, after = map(float, re.findall(r"\d+\.\d+", run("ridge_layer.py", "--steps", 100)))
    assert after < 0.7 * before


def test_own_method(run):
    dkt, own, difference = map(float, re.findall(r"accuracy (\S+)%", run("own_method.py")))
    assert min(dkt, own) > 40  # chance is 20
    assert difference == pytest.approx(dkt - own, abs=0.02)
    assert len((EXAMPLES / "own_method.py").read_text().splitlines()) < 40


def test_few_rows(run):
    pytest.importorskip("sklearn")
    accuracy, covered = re.findall(r"(?:accuracy|covers) (\S+)", run("few_rows.py"))
    assert float(accuracy) > 0.85
    assert 0.85 < float(covered) < 1


def test_own_photos(run, tiny_backbone):
    pytest.importorskip("pandas")
    out = run("own_photos.py", "--backbone", tiny_backbone)
    assert len(re.findall(r"^new/\w+\.png,(disc|square|triangle),", out, re.MULTILINE)) == 3


@pytest.mark.full
def test_own_photos_with_the_default_backbone(run):
    assert len(re.findall(r"^new/(\w+)\.png,\1,", run("own_photos.py"), re.MULTILINE)) == 3


def test_class_incremental(run):
    pytest.importorskip("sklearn")
    accuracies = re.findall(r"accuracy (\S+)%", run("class_incremental.py"))
    assert len(accuracies) == 5
    assert min(map(float, accuracies)) > 96


def test_thompson_sampling(run):
    ours, random = map(float, re.findall(r"(\S+) below", run("thompson_sampling.py")))
    assert ours < random / 2


def test_large_gp(run):
    out = run("large_gp.py", "--rows", 4200, "--subset", 200, "--queries", 40)
    subset, everything = map(float, re.findall(r"RMSE (\S+)", out))
    assert everything < subset / 2
    assert float(re.findall(r"(\S+)% within", out)[0]) > 85
