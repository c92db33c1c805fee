"""The file in which the self-test keeps its results."""

import json
from pathlib import Path

import pytest
import torch
from triton.backends.nvidia.compiler import get_ptxas_version

from fastvrf._triton import watch
from fastvrf.backends.cuda.self_test.results import FORMAT, SelfTestResults, results_path
from fastvrf.errors import KernelError

CPU = torch.device("cpu")


def test_results_are_kept_by_card_versions_and_source(simulated, monkeypatch, tmp_path):
    card = simulated.card(CPU)
    paths = [results_path(c, "") for c in (card, card._replace(name="Other"))]
    paths.append(results_path(card._replace(capability=80), ""))
    paths.append(results_path(card, json))  # any module stands for a build of the solver
    (tmp_path / "kernel.py").write_text("changed")
    for change in (
        lambda: monkeypatch.setattr(torch, "__version__", "9"),
        lambda: monkeypatch.setattr("triton.__version__", "9"),
        lambda: monkeypatch.setenv("PTXAS_OPTIONS", "-O1"),
        lambda: monkeypatch.setenv("DISABLE_PTXAS_OPT", "1"),
        lambda: monkeypatch.setattr(watch, "__file__", str(tmp_path / "watch.py")),
    ):
        change()
        paths.append(results_path(card, ""))
    assert len(set(paths)) == 9
    assert results_path(card, "") == paths[-1]


@pytest.mark.parametrize("capability", [80, 90, 100])
def test_results_are_kept_by_the_build_that_assembles(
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
        paths.append(results_path(card, ""))
    assert paths[0] == paths[2] != paths[1]


def test_a_stored_file_opens():
    results = SelfTestResults(Path(__file__).parent / "format-1/verdicts.json")
    assert results.untested(["solve_resident torch.float32", "new"]) == {"new"}
    with pytest.raises(KernelError, match="errs by"):
        results.untested(["gram_kernel 0123456789abcdef steps"])


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        '{"format": 1, "right": "abc", "wrong": {}}',
        '{"format": 1, "right": [["a"]], "wrong": {}}',
        f'{{"format": {FORMAT + 1}, "right": ["a"], "wrong": {{}}}}',
    ],
)
def test_a_damaged_file_says_nothing_and_is_replaced(tmp_path, text):
    (path := tmp_path / "results.json").write_text(text)
    results = SelfTestResults(path)
    assert results.untested(["a"]) == {"a"}
    results.store(right=["b"])
    assert SelfTestResults(path).right == {"b"}


def test_a_folder_that_cannot_be_written_does_no_harm(tmp_path):
    (tmp_path / "file").touch()
    results = SelfTestResults(tmp_path / "file" / "results.json")
    results.store(right=["a"])
    assert not results.untested(["a"])


def test_processes_keep_each_others_results(tmp_path):
    first, second = (SelfTestResults(tmp_path / "results.json") for _ in range(2))
    first.store(right=["a"])
    second.store(wrong={"b": "why"})
    third = SelfTestResults(first.path)
    assert (third.right, third.wrong) == ({"a"}, {"b": "why"})
