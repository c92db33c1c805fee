"""Random numbers: the streams that episodes are drawn from, and the seeding of global generators.

Users' code draws from the global generators, which are torch's, NumPy's and Python's.
"""

import operator
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")
WORDS_PER_COUNTER = 4  # that Philox gives, of 64 bits each
FLOAT64_BITS = 53  # of a significand


def indexed_uniforms(seed: int, stream: int, indices: range, count: int) -> Tensor:
    """Draw ``count`` float64 numbers in [0, 1) for each index, as ``[len(indices), count]``.

    The generator is a function of a counter, so a row is the same in whichever batch it is drawn.
    NumPy keeps its raw bits the same between releases and platforms.

    Args:
        seed: the user's seed.
        stream: a number that tells apart independent uses of one seed.
        indices: consecutive indices of tasks.
        count: how many numbers each task needs.
    """
    counters_per_row = -(-count // WORDS_PER_COUNTER)  # rounded up
    key = seed + (stream << 64)
    generator = np.random.Philox(key=key, counter=indices.start * counters_per_row)
    words = generator.random_raw((len(indices), WORDS_PER_COUNTER * counters_per_row))[:, :count]
    return torch.from_numpy((words >> np.uint64(64 - FLOAT64_BITS)) * 2.0**-FLOAT64_BITS)


def seed_generators(seed: int, device: torch.device = CPU) -> None:
    """Seed the three global generators of the host, and torch's on this device."""
    seed = operator.index(seed)  # torch takes no NumPy integer
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        with torch.accelerator.device_index(device.index):
            torch.get_device_module(device).manual_seed(seed)
    random.seed(seed)
    # NumPy has Python's algorithm, so without the last word both would give the same numbers.
    high_word, low_word = divmod(seed, 2**32)
    np.random.seed([high_word, low_word, 1])


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the global generators for the block, and then put them back as the caller had them."""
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
