import pytest

from tests.data.fixtures import *  # noqa: F403
from tests.estimators.fixtures import *  # noqa: F403

pytest.importorskip("sklearn")
pytest.importorskip("pandas")
