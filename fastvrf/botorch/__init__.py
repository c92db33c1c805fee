"""A Gaussian process for BoTorch's acquisition functions. Only ``SingleTaskGP`` is public."""

from importlib.util import find_spec

if find_spec("botorch") is None:
    raise ModuleNotFoundError(
        "fastvrf.botorch needs BoTorch, which is not installed. Install fastvrf's extra "
        '`botorch`: pip install ".[botorch]" in a clone',
        name="botorch",
    )

from fastvrf.botorch.model import SingleTaskGP

__all__ = ["SingleTaskGP"]
