"""The options of ``pytest bench``, and the state of the process in which everything is timed."""

from collections.abc import Iterator

import pytest

from bench.harness.options import add_options
from bench.parts import PARTS
from bench.rivals.tuned import tf32
from fastvrf.diagnostics.memory import warm_allocator


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser.addoption, PARTS)


@pytest.fixture(scope="session", autouse=True)
def warm_and_in_float32() -> Iterator[None]:
    warm_allocator()
    with tf32(False):  # the environment can turn it on
        yield
