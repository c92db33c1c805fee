"""A tooltip stands alone: each public docstring describes each of its own parameters."""

import inspect
import re

import pytest

import fastvrf
from fastvrf import botorch, covariances, estimators, nn


def public():
    """Every public function and class, and the methods that fastvrf gives those classes."""
    for module in (fastvrf, covariances, nn, estimators, botorch):
        for name in module.__all__:
            if not callable(value := getattr(module, name)):
                continue
            yield pytest.param(value, id=name)
            for key, method in inspect.getmembers(value, inspect.isfunction):
                if not key.startswith("_") and key != "extra_repr" and is_ours(method):
                    yield pytest.param(getattr(value, key), id=f"{name}.{key}")


def is_ours(method):
    return method.__module__.startswith("fastvrf.")


@pytest.mark.parametrize("value", list(public()))
def test_each_parameter_is_described_in_place(value):
    text = inspect.getdoc(value) if inspect.isfunction(value) else inspect.cleandoc(value.__doc__)
    section = re.search(r"^(?:Args|Attributes):\n((?: .*\n?)+)", text, re.MULTILINE)
    described = re.findall(r"^    (\S.*?): \S", section[1], re.MULTILINE) if section else []
    assert described == [name for name in inspect.signature(value).parameters if name != "self"]
    assert not re.search(r"\b(as (in|for)|those of|see)\s+(``(?!torch)|the operators)", text, re.I)
