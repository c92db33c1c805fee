"""One forward or backward pass of an operator, which is the unit of work that a backend runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from fastvrf.engine.call import Call
from fastvrf.engine.interface import Backend
from fastvrf.engine.operator import Operator
from fastvrf.engine.options import Options
from fastvrf.engine.shapes import Layout, flatten


@dataclass(slots=True)
class Pass:
    """All that is known of a pass but its tensors.

    A forward pass takes the inputs. A backward pass also takes what the forward pass saved, and
    the gradient of each output as ``"NAME.grad"``.
    """

    operator: Operator
    options: Options
    layout: Layout
    names: tuple[str, ...]  # the results to make, or the inputs whose gradients to make
    backward: bool = False
    later_gradients: tuple[str, ...] = ()  # the inputs whose gradients a backward pass will make
    first_only: bool = False  # whether the caller reads no result but the first

    def run_steps(self, backend: Backend, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        """Run the operator's own code for this pass on a backend's products."""
        layout = self.layout
        call = Call(
            backend=backend,
            options=self.options,
            layout=layout,
            tensors=flatten(tensors, layout),
            needs=self.names,
        )
        if self.backward:
            self.operator.backward(call)
            return [_gradient(name, tensors[name], call) for name in self.names]
        self.operator.forward(call)
        results = [call.results[name].contiguous() for name in self.names]
        if len(layout.batch) == 1:
            return results
        named = zip(self.names, results, strict=True)
        return [result.view(layout.shapes[name]) for name, result in named]


class Executor(Backend, Protocol):
    """A backend, with its own way to run a pass. The simplest calls ``job.run_steps``."""

    def run(self, job: Pass, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        """The tensors that ``job.names`` names, in order.

        With ``job.first_only`` the others may be left out. With ``job.later_gradients`` the list
        may go on with all of ``shapes.phases_of(tensors)``, which the backward pass then gets.
        """


def _gradient(name: str, tensor: Tensor, call: Call) -> Tensor:
    """The gradient that a backward pass has made of an input, in that input's shape."""
    gradient = call.results.get(name)
    if gradient is None:  # y, when the log-determinant is the only output in use
        return tensor.new_zeros(tensor.shape)
    if gradient.shape == tensor.shape:
        return gradient
    if name in call.layout.shared:
        return gradient.reshape(tensor.shape)
    return gradient.reshape(call.layout.shapes[name]).sum_to_size(tensor.shape)
