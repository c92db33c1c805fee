import os

# Tests run side by side, and some ask for more threads than there are cores: none may spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import pytest
import torch

# Without a GPU, Triton's kernels run in its interpreter, which must be chosen before they load.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """The slow tests lie together, so a worker that runs out takes some from another."""
    from xdist.scheduler import WorkStealingScheduling

    return WorkStealingScheduling(config, log) if config.getvalue("dist") == "load" else None
