from tests.ops.conftest import around_passes, cpu, native, target  # noqa: F401
