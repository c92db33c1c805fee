"""The record of a call's options, and the form in which a compiled or exported program holds it."""

import math
from typing import NamedTuple

from fastvrf.engine.shapes import Layout

# Programs store these, so a new one needs a default.
SCHEMA = 'str backend, str precision, float? scale, float jitter, str activation="cos"'
GPU_BY_DEFAULT = "cuda or torch"  # a program's backend, for a call on a GPU that named none


class Options(NamedTuple):
    """The keywords of a public call, which all its steps share. A step ignores those it lacks."""

    # Pickles hold the fields in this order.
    backend: str | None = None  # as the user gave it; None lets a backend hand a pass on
    precision: str = "full"
    jitter: float = 0.0
    check: bool = True  # whether a task whose system cannot be factored raises
    scale: float | None = None
    activation: str = "cos"

    def scale_for(self, layout: Layout) -> float:
        """The factor on each random feature: the given one, or √(2/F)."""
        if self.scale is not None:
            return self.scale
        return math.sqrt(2 / layout.sizes.get("F", 2))


def to_schema(backend: str, options: Options) -> tuple[str, str, float | None, float, str]:
    """The arguments of ``SCHEMA``, for a call for which this backend was selected."""
    if backend == "cuda" and options.backend is None:
        backend = GPU_BY_DEFAULT
    return backend, options.precision, options.scale, options.jitter, options.activation


def from_schema(
    backend: str, precision: str, scale: float | None, jitter: float, activation: str = "cos"
) -> tuple[str, Options]:
    """The selected backend and the options, from the arguments of ``SCHEMA``."""
    by_default = backend == GPU_BY_DEFAULT
    options = Options(
        backend=None if by_default else backend,
        precision=precision,
        jitter=jitter,
        check=False,  # a program cannot read whether a task has failed
        scale=scale,
        activation=activation,
    )
    return "cuda" if by_default else backend, options
