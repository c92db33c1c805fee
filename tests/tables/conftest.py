import pytest

from tests.cli.conftest import fastvrf  # noqa: F401
from tests.estimators.conftest import small_limits  # noqa: F401
from tests.estimators.fixtures import *  # noqa: F403

pytest.importorskip("narwhals")
