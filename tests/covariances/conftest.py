from tests.ops.conftest import cpu, native, target  # noqa: F401
