"""What Feature Transfer and Baseline++ share: one classifier for training, a new one a task."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.func import grad

from fastvrf.data.classes import ClassTasks
from fastvrf.data.episodes import Episode, Tasks, TaskShape
from fastvrf.methods.data_spec import DataSpec, like_weights
from fastvrf.methods.maml import DESCENT, checked_descent
from fastvrf.methods.method import Method, Outcome, prediction_loss
from fastvrf.nn.settings import SavedSettings

Classifier = tuple[Tensor, Tensor]  # for each class a row, [..., C, d], and a number, [..., C]
MOMENTUM = 0.9


class Transfer(Method, SavedSettings):
    """Trains a classifier of all base classes, then fits a head to each task's frozen features.

    The heads of a batch of tasks descend together, each on its whole support and from a start that
    is not random. So neither the support's order nor the classes' numbers matter.
    """

    _checked: ClassVar = DESCENT
    _takes_turns = False
    _made_in_training = (*Method._made_in_training, "classifier")

    def __init__(
        self, backbone: nn.Module, inner_steps: int = 100, inner_rate: float = 0.01
    ) -> None:
        super().__init__(backbone)
        self.steps, self.rate = checked_descent(inner_steps, inner_rate)

    def build(self, data: DataSpec) -> None:
        self.width, self.classifier = data.width, nn.Linear(data.width, data.base_classes or 1)

    def _meet_classes(self, count: int) -> None:
        """Other training classes need another classifier."""
        if count != self.classifier.out_features and self._data:
            self._data = self._data._replace(base_classes=count)
            with like_weights(self):
                self.classifier = nn.Linear(self.width, count)

    def _options(self) -> dict[str, Any]:
        return {"inner_steps": self.steps, "inner_rate": self.rate}

    @abstractmethod
    def _logits(self, head: Classifier, features: Tensor) -> Tensor:
        """``[..., m, d]`` to ``[..., m, C]``."""

    @abstractmethod
    def _first_head(self, support: Tensor, support_y: Tensor) -> Classifier:
        """Where each task's descent starts."""

    def _batch(
        self, tasks: Tasks, shape: TaskShape, seed: int, indices: range, augment: bool
    ) -> Episode:
        """As many examples as the tasks would hold: all are queries, among all base classes."""
        assert isinstance(tasks, ClassTasks)
        x, labels = tasks.labelled(shape.way * (shape.shot + shape.queries), seed, indices, augment)
        return Episode(x[:, :0], x.new_zeros(len(x), 0, len(tasks.names)), x, labels)

    def forward_embedded(self, embedded: Episode) -> Outcome:
        logits = self._logits((self.classifier.weight, self.classifier.bias), embedded.query_x)
        return Outcome(logits, {"prediction": prediction_loss(logits, embedded.query_y)})

    def predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        with torch.no_grad():
            head = self._first_head(support, support_y)
            speeds = [torch.zeros_like(part) for part in head]
            for _ in range(self.steps):
                slopes = grad(self._misfit)(head, support, support_y)
                for part, speed, slope in zip(head, speeds, slopes, strict=True):
                    part.sub_(speed.mul_(MOMENTUM).add_(slope), alpha=self.rate)
        return self._logits(head, query)

    def _misfit(self, head: Classifier, support: Tensor, support_y: Tensor) -> Tensor:
        """The sum over tasks of each one's mean cross-entropy."""
        return -(support_y * self._logits(head, support).log_softmax(-1)).sum() / support.shape[-2]

    def floats_per_task(self, shape: TaskShape) -> int:
        return shape.way * (4 * shape.shot + 2 * shape.queries + 6) * (self.width + shape.way)
