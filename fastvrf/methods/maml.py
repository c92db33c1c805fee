"""First-order MAML: Finn, Abbeel and Levine, "Model-Agnostic Meta-Learning", 2017."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional as F

from fastvrf._legacy.norms import follow_subclasses, is_in_subclass
from fastvrf._torch_compat import BatchNorm
from fastvrf.data.episodes import TaskShape
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.descent import DescentMethod
from fastvrf.methods.frozen import frozen_layers
from fastvrf.methods.partial_weights import is_whole
from fastvrf.methods.placement import first_weight
from fastvrf.nn.support_norm import SupportNorm, normalize_by_support

Weights = dict[str, Tensor]
LONGEST_STEP = 0.5  # in regression, where squared error lets the inner steps of a rare task diverge
ACTIVATIONS_PER_INPUT = 256  # what a backward pass keeps, for each number of an input
QUERY_INPUTS = 2**20  # numbers in the queries that one pass of an evaluation takes


class MAML(DescentMethod):
    """Backbone and linear head take a few gradient steps on each task's support.

    For classes the head starts each task at zero, so that it suits any way and any numbering.
    The gradient is of first order, except that it passes through the features that make that head.
    Batch norm uses the support's statistics, so that no query sees another: a backbone with batch
    norm is copied for that, and the copy is trained. A frozen one keeps its running statistics.

    Args:
        backbone: any module from ``[N, *input]`` to features ``[N, ...]``.
        inner_steps: the steps of gradient descent on each task's support; by default the recipe's.
        inner_rate: their size; by default the recipe's.
    """

    method_name = "maml"

    def build(self, data: DataSpec) -> None:
        super().build(data)
        if any(isinstance(part, BatchNorm) for part in self.backbone.modules()):
            self.backbone = copy.deepcopy(self.backbone)  # which another model may share
        self.norms = normalize_by_support(self.backbone, set(frozen_layers(self.backbone)))
        self.head = None if data.has_classes else nn.Linear(data.width, data.outputs)
        self.width = data.width
        self.inputs = math.prod(data.input_shape)
        self._own_weights = dict(self.backbone.named_parameters())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._own_weights = dict(self.backbone.named_parameters())

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        """Load weights. A whole backbone's keep the statistics that they were trained with."""
        super()._load_from_state_dict(state, prefix, metadata, *rest)
        prefix += "backbone"
        names = (name for name, _ in self.backbone.named_parameters(prefix))
        if not all(name in state or is_in_subclass(name) for name in names):
            return
        whole = is_whole(state, metadata)
        follow_subclasses(self.backbone, state, prefix, whole)
        for name, part in self.backbone.named_modules(prefix=prefix):
            if isinstance(part, SupportNorm):
                part.match_state_dict(state, f"{name}.", first_weight(self), whole)

    def encode(self, inputs: Tensor) -> Tensor:
        return inputs  # every task changes the backbone

    def predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        for norm in self.norms:
            norm.points = None if self.is_transductive else support.shape[1]
        try:
            return self._solve_all(support, support_y, query)
        finally:
            for norm in self.norms:
                norm.points = None

    def _solve_all(self, support: Tensor, y: Tensor, query: Tensor) -> Tensor:
        """Adapt to each task of a batch, and predict its queries."""
        # As a grouped convolution, a batch of tasks is slower than a loop. Recurrence has no vmap.
        if self.norms or any(isinstance(part, nn.RNNBase) for part in self.backbone.modules()):
            return torch.stack(list(map(self._solve, support, y, query)))
        return vmap(self._solve, randomness="different")(support, y, query)

    def _solve(self, support: Tensor, y: Tensor, query: Tensor) -> Tensor:
        """Adapt to one task's support, and predict its queries."""
        start = dict(self.backbone.named_parameters()) | self._first_head(y)
        change, pulls = self._descend(start, support, y)
        weights = _moved(start, change)
        if self.training and self.head is None:
            return self._logits_through_head(weights, support, query, pulls)
        if self.training or self.is_transductive:
            parts: Sequence[Tensor] = [query]
        else:
            parts = query.split(max(len(support), QUERY_INPUTS // self.inputs))
        outputs = (self._outputs(weights, torch.cat([support, part])) for part in parts)
        return torch.cat([part[len(support) :] for part in outputs])

    def _descend(self, start: Weights, support: Tensor, y: Tensor) -> tuple[Weights, Tensor]:
        """Descend on the support's loss.

        Returns:
            How far each weight that adapts has moved, and for classes how much of each support
            point's features the steps have added to each row of the head, ``[n, C]``.
        """
        adapting = [name for name, weight in start.items() if self._adapts(name, weight)]
        change = {name: torch.zeros_like(start[name]) for name in (*adapting, ".weight", ".bias")}
        pulls = torch.zeros_like(y)
        with torch.no_grad():  # first order: the change counts as a constant
            for _ in range(self.inner_steps):
                gradients, outputs = grad(self._support_loss, has_aux=True)(
                    change, start, support, y
                )
                rate = self._step_size(gradients)
                change = {name: change[name] - rate * gradients[name] for name in change}
                if self.head is None:
                    pulls = pulls + rate * (y - outputs.softmax(-1)) / len(y)
        return change, pulls

    def _logits_through_head(
        self, weights: Weights, support: Tensor, query: Tensor, pulls: Tensor
    ) -> Tensor:
        """Return the queries' logits, with a gradient that reaches the support's features too.

        A head that starts at zero is made of those features. Without their gradient, training
        moves only one side of each comparison, and the loss can climb.
        """
        features = self._features(weights, torch.cat([support, query]))
        of_support, of_query = features.split([len(support), len(query)])
        zeros = pulls.mT.to(features.dtype) @ (of_support - of_support.detach())
        return F.linear(of_query, weights[".weight"] + zeros, weights[".bias"])

    def _adapts(self, name: str, weight: Tensor) -> bool:
        """Return whether a weight is not frozen. One from ``functional_call`` follows our own."""
        is_lent = not isinstance(weight, nn.Parameter)
        return (self._own_weights.get(name, weight) if is_lent else weight).requires_grad

    def _step_size(self, gradients: Weights) -> Tensor | float:
        """Return the inner rate, lowered in regression so that no step passes ``LONGEST_STEP``."""
        if self.head is None:
            return self.inner_rate
        length = torch.stack([gradient.norm() for gradient in gradients.values()]).norm()
        return (LONGEST_STEP / length).clamp(max=self.inner_rate)

    def _first_head(self, y: Tensor) -> Weights:
        """Return the linear head that a task starts from, under names that no backbone has."""
        outputs = y.shape[-1]
        if self.head is None:
            return {".weight": y.new_zeros(outputs, self.width), ".bias": y.new_zeros(outputs)}
        return {
            ".weight": self.head.weight.expand(outputs, -1),
            ".bias": self.head.bias.expand(outputs),
        }

    def _features(self, weights: Weights, inputs: Tensor) -> Tensor:
        """Run the backbone with its part of these weights."""
        own = {name: weight for name, weight in weights.items() if not name.startswith(".")}
        return functional_call(self.backbone, own, inputs).flatten(1)

    def _outputs(self, weights: Weights, inputs: Tensor) -> Tensor:
        """Run backbone and head with these weights."""
        return F.linear(self._features(weights, inputs), weights[".weight"], weights[".bias"])

    def _support_loss(
        self, change: Weights, start: Weights, inputs: Tensor, y: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the loss at ``start + change``, and the outputs that it is of."""
        outputs = self._outputs(_moved(start, change), inputs)
        if self.head is None:
            return -(y * outputs.log_softmax(-1)).sum(-1).mean(), outputs
        return (outputs - y).square().mean(), outputs

    def floats_per_task(self, shape: TaskShape) -> int:
        points = shape.way * (shape.shot + shape.queries)
        weights = sum(weight.numel() for weight in self.parameters()) + shape.way * self.width
        return points * self.inputs * ACTIVATIONS_PER_INPUT + 4 * weights

    def query_parts(self, shape: TaskShape) -> int:
        return 1  # `_solve` adapts once, and then divides them

    def make_transductive(self) -> None:
        if not self.norms:
            super().make_transductive()  # which says that there is no batch norm
        for norm in self.norms:
            norm.drop_statistics()
        self.is_transductive = True


def _moved(start: Weights, change: Weights) -> Weights:
    """Return the weights that adapt, after this change."""
    return {name: start[name] + change[name] for name in change}
