"""An operator: its formula in plain torch, and its two passes in terms of a backend's products."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from fastvrf.engine.call import Call
from fastvrf.engine.shapes import Layout, Tensors

OPERATORS: dict[str, "Operator"] = {}

# See ``rewrites.py``.
RunOperator = Callable[[str, Tensors], Sequence[Tensor]]  # by name, with the call's options
Rewrite = Callable[[Tensors, RunOperator], Sequence[Tensor]]
Rewriter = Callable[["Operator", Tensors, Layout], Rewrite | None]


@dataclass(frozen=True, kw_only=True)
class Operator:
    """A differentiable function of named tensors. Making one enters it in ``OPERATORS``.

    Its tensors go by their names in ``shapes.DIMS``, which are also the formula's parameters.

    Attributes:
        name: by which exported programs call it.
        formula: the same function in plain torch.
        formula_options: the fields of ``Options`` that the formula takes as keywords.
        forward: adds the results to a ``Call``.
        backward: adds the gradients of the inputs to a ``Call``.
        outputs: the differentiable results.
        reports: the other results that a caller sees. One that can fail reports ``"info"``.
        saved: the results that the backward pass reads.
        shown_as: its name in ``grad_fn`` and the profiler, if that is another.
        rewriter: may replace an eager call by cheaper ones.
        takes_raw_weight: whether the backward pass has the gradient of a sample weight of 0.
    """

    name: str
    formula: Callable[..., Any]
    formula_options: tuple[str, ...] = ()
    forward: Callable[[Call], None]
    backward: Callable[[Call], None]
    outputs: tuple[str, ...]
    reports: tuple[str, ...] = ()
    saved: tuple[str, ...] = ()
    shown_as: str = ""
    rewriter: Rewriter | None = None
    takes_raw_weight: bool = False

    def __post_init__(self) -> None:
        OPERATORS[self.name] = self

    @cached_property
    def public(self) -> tuple[str, ...]:
        """The results that a caller sees."""
        return self.outputs + self.reports

    @cached_property
    def results(self) -> tuple[str, ...]:
        """The public results, and then those that only the backward pass reads."""
        return self.public + tuple(name for name in self.saved if name not in self.public)
