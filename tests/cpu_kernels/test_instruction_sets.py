import torch

from fastvrf.backends import BACKENDS
from tests.cpu_kernels import elementary
from tests.cpu_kernels.conftest import MODULE
from tests.cpu_kernels.workout import workout
from tests.ops.problems import every_dtype


def test_every_kernel(kernels):
    workout(cases=60)


def test_the_widest_is_the_default():
    widths = [kernels.vector_bytes for kernels in MODULE.instruction_sets]
    assert BACKENDS["cpu"].kernels.vector_bytes == max(widths)
    assert max(widths) >= {"AVX2": 32, "AVX512": 64}.get(
        torch.backends.cpu.get_cpu_capability(), 16
    )


@every_dtype
def test_cosine_sine_and_exponential(kernels, dtype):
    elementary.check_all(dtype)
