"""The examples in the README, the docs and the docstrings run, and the links lead somewhere."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest
import torch

import fastvrf

ROOT = Path(__file__).parents[1]
every_page = pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))],
    ids=lambda page: page.name,
)


@every_page
def test_examples_run_and_links_hold(page):
    text, namespace = page.read_text(encoding="utf-8"), {}
    torch.manual_seed(0)
    for example in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(example, namespace)
    links = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_docstring_examples():
    names = {"torch": torch} | {name: getattr(fastvrf, name) for name in fastvrf.__all__}
    results = [
        doctest.testmod(importlib.import_module(module.name), extraglobs=names)
        for package in ("ops", "nn", "data", "methods", "evaluation", "training")
        for module in pkgutil.walk_packages([f"{ROOT}/fastvrf/{package}"], f"fastvrf.{package}.")
    ]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("name", [name for name in fastvrf.__all__ if name.startswith("rff_")])
def test_an_examples_bias_covers_a_whole_turn(name):
    operator, biases = getattr(fastvrf, name), []

    def watched(*arguments, activation="cos"):
        if activation == "cos":
            biases.append(inspect.signature(operator).bind(*arguments).arguments["bias"])

    names = vars(fastvrf) | {"torch": torch, name: watched}
    for example in doctest.DocTestParser().get_examples(operator.__doc__):
        exec(example.source.replace(").shape", ")"), names)
    assert 6 < biases[0].max() < 2 * torch.pi + 1e-6


def test_the_reference_has_every_public_name():
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.md"))
    shown = {*re.findall(r"^::: (\S+)", pages, re.MULTILINE)}
    public = {
        f"{module.__name__}.{name}"
        for part in ("", ".covariances", ".nn", ".data", ".methods", ".training", ".estimators")
        for module in [importlib.import_module(f"fastvrf{part}")]
        for name in module.__all__
    }
    assert public - shown == {"fastvrf.covariances", "fastvrf.nn", "fastvrf.reference"}
