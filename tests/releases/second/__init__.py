"""What release 0.2.0 stored in ``tests/releases/0.2.0``, and how each thing is asked for answers.

``python -m tests.releases.second FOLDER``, with a build of that release first on the path, stores
it all with that release's answers. Every input and weight is invented here.
"""

from pathlib import Path

import torch

FOLDER = Path(__file__).parents[1] / "0.2.0"  # commit 4af0620, its CPU module, and torch 2.14


def numbers(*shape):
    """Scattered over -1..1, and the same bits on every machine and with every torch."""
    places = torch.arange(torch.Size(shape).numel())
    return ((places**3 + 7 * places**2 + 11) % 1021 - 510).reshape(shape) / 512
