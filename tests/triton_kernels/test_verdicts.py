"""The file in which the first-use check keeps its verdicts."""

import json
from pathlib import Path

import pytest
import torch
from triton.backends.nvidia.compiler import get_ptxas_version

from fastvrf._triton import watch
from fastvrf.backends.cuda import verdicts as cuda_verdicts
from fastvrf.backends.cuda.verdicts import KernelError, Verdicts, verdicts_path

CPU = torch.device("cpu")


def test_verdicts_are_kept_by_card_versions_and_source(simulated, monkeypatch, tmp_path):
    card = simulated.card(CPU)
    paths = [verdicts_path(c, "") for c in (card, card._replace(name="Other"))]
    paths.append(verdicts_path(card._replace(capability=80), ""))
    paths.append(verdicts_path(card, json))  # any module stands for a build of the solver
    (tmp_path / "kernel.py").write_text("changed")
    for change in (
        lambda: monkeypatch.setattr(torch, "__version__", "9"),
        lambda: monkeypatch.setattr("triton.__version__", "9"),
        lambda: monkeypatch.setenv("PTXAS_OPTIONS", "-O1"),
        lambda: monkeypatch.setenv("DISABLE_PTXAS_OPT", "1"),
        lambda: monkeypatch.setattr(watch, "__file__", str(tmp_path / "watch.py")),
    ):
        change()
        paths.append(verdicts_path(card, ""))
    assert len(set(paths)) == 9
    assert verdicts_path(card, "") == paths[-1]


@pytest.mark.parametrize("capability", [80, 90, 100])
def test_verdicts_are_kept_by_the_build_that_assembles(
    simulated, monkeypatch, tmp_path, request, capability
):
    """Which of the two variables governs a card depends on the Triton."""
    request.addfinalizer(get_ptxas_version.cache_clear)
    card, ptxas, paths = simulated.card(CPU)._replace(capability=capability), tmp_path / "ptxas", []
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(ptxas))
    monkeypatch.setenv("TRITON_PTXAS_BLACKWELL_PATH", str(ptxas))
    for build in ("V13.0.48", "V13.0.88", "V13.0.48"):  # each replaces the last, at the same path
        ptxas.write_text(f"#!/bin/sh\necho release 13.0, {build}\n")
        ptxas.chmod(0o755)
        get_ptxas_version.cache_clear()
        paths.append(verdicts_path(card, ""))
    assert paths[0] == paths[2] != paths[1]


def test_a_stored_file_opens():
    verdicts = Verdicts(Path(__file__).parent / "format-1/verdicts.json")
    assert verdicts.unchecked(["solve_resident torch.float32", "new"]) == {"new"}
    with pytest.raises(KernelError, match="errs by"):
        verdicts.unchecked(["gram_kernel 0123456789abcdef steps"])


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        '{"format": 1, "right": "abc", "wrong": {}}',
        '{"format": 1, "right": [["a"]], "wrong": {}}',
        f'{{"format": {cuda_verdicts.FORMAT + 1}, "right": ["a"], "wrong": {{}}}}',
    ],
)
def test_a_damaged_file_says_nothing_and_is_replaced(tmp_path, text):
    (path := tmp_path / "verdicts.json").write_text(text)
    verdicts = Verdicts(path)
    assert verdicts.unchecked(["a"]) == {"a"}
    verdicts.store(right=["b"])
    assert Verdicts(path).right == {"b"}


def test_a_folder_that_cannot_be_written_does_no_harm(tmp_path):
    (tmp_path / "file").touch()
    verdicts = Verdicts(tmp_path / "file" / "verdicts.json")
    verdicts.store(right=["a"])
    assert not verdicts.unchecked(["a"])


def test_processes_keep_each_others_verdicts(tmp_path):
    first, second = (Verdicts(tmp_path / "verdicts.json") for _ in range(2))
    first.store(right=["a"])
    second.store(wrong={"b": "why"})
    third = Verdicts(first.path)
    assert (third.right, third.wrong) == ({"a"}, {"b": "why"})
