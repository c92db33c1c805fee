"""The base of the methods that adapt to a task by steps of gradient descent."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from torch import nn

from fastvrf.methods.checks import require_positive, require_range
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.method import Method
from fastvrf.methods.options import MethodOptions, option
from fastvrf.nn.settings import SavedSettings


@dataclass(frozen=True, kw_only=True)
class DescentOptions(MethodOptions):
    inner_steps: int = option("Steps of adaptation to a task.", 5, check=require_range)
    inner_rate: float = option("The learning rate of those steps.", 0.01, check=require_positive)


class DescentMethod(Method, SavedSettings):
    """Owns the number and the size of the steps. No weight depends on them, so they can be set."""

    Options = DescentOptions
    _checked: ClassVar = {"inner_steps": "inner_steps", "inner_rate": "inner_rate"}

    def __init__(
        self, backbone: nn.Module, inner_steps: int | None = None, inner_rate: float | None = None
    ) -> None:
        super().__init__(backbone, inner_steps=inner_steps, inner_rate=inner_rate)

    def build(self, data: DataSpec) -> None:
        self._renew_buffers()  # as the options are settled now

    @property
    def inner_steps(self) -> Any:
        """The number of steps on each task's support; None while it awaits the recipe."""
        return self._option("inner_steps")

    @inner_steps.setter
    def inner_steps(self, steps: int) -> None:
        self._give("inner_steps", steps)

    @property
    def inner_rate(self) -> Any:
        """The learning rate of those steps; None while it awaits the recipe."""
        return self._option("inner_rate")

    @inner_rate.setter
    def inner_rate(self, rate: float) -> None:
        self._give("inner_rate", rate)

    def _option(self, name: str) -> Any:
        return getattr(self.options, name) if self.options else self.given_options.get(name)

    def _give(self, name: str, value: float) -> None:
        """Set an option as if the constructor had been given it."""
        checked = self.Options.check({name: value})
        self.given_options = self.given_options | checked
        self.defaulted_options = self.defaulted_options - {name}
        if self.options:
            self.options = replace(self.options, **checked)

    def _checked_entries(self) -> dict[str, str]:
        return super()._checked_entries() if self.options else {}
