"""A Gaussian process for BoTorch's acquisition functions. Only ``SingleTaskGP`` is public."""

from importlib.util import find_spec

from fastvrf.errors import install_advice

if find_spec("botorch") is None:
    raise ModuleNotFoundError(
        f"fastvrf.botorch needs BoTorch, which is not installed; {install_advice('botorch')}",
        name="botorch",
    )

from fastvrf.botorch.model import SingleTaskGP

__all__ = ["SingleTaskGP"]
