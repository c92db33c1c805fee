"""The global random generators that users' code draws from: torch's, NumPy's and Python's."""

import operator
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def seed_generators(seed: int, device: torch.device = CPU) -> None:
    """Seed the three generators of the host, and torch's on this device."""
    seed = operator.index(seed)  # torch takes no NumPy integer
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        with torch.accelerator.device_index(device.index):
            torch.get_device_module(device).manual_seed(seed)
    random.seed(seed)
    # NumPy has Python's algorithm, so without the last word both would give the same numbers.
    np.random.seed([*divmod(seed, 2**32), 1])


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the generators for the block, and then put them back as the caller had them."""
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type):
        try:
            seed_generators(seed, device)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
