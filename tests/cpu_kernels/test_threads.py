"""The kernels run on threads of the OpenMP runtime that torch has loaded."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, torch
from fastvrf import _cpu
torch.set_num_threads(1)
a, out = torch.ones(6, 200, 200), torch.empty(6, 200, 200)
counts = [len(os.listdir("/proc/self/task"))]
_cpu.instruction_sets[0].inner(6, a, None, out, 3)
counts.append(len(os.listdir("/proc/self/task")))
assert out.unique().tolist() == [200]
print(counts[1] - counts[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_a_call_starts_the_threads_that_it_asks_for():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "2\n"
