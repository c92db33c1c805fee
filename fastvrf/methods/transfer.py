"""What Feature Transfer and Baseline++ share: one classifier for training, a new one a task."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import grad

from fastvrf.data.classes import ClassTasks
from fastvrf.data.episodes import Episode, Tasks, TaskShape
from fastvrf.methods.checks import require_range
from fastvrf.methods.data_spec import DataSpec
from fastvrf.methods.descent import DescentMethod, DescentOptions
from fastvrf.methods.losses import prediction_loss
from fastvrf.methods.method import Method, Outcome
from fastvrf.methods.options import option
from fastvrf.methods.placement import like_weights

Classifier = tuple[Tensor, Tensor]  # for each class a row, [..., C, d], and a number, [..., C]
MOMENTUM = 0.9


@dataclass(frozen=True, kw_only=True)
class TransferOptions(DescentOptions):
    inner_steps: int = option("Steps of adaptation to a task.", 100, check=require_range)


class Transfer(DescentMethod):
    """Trains a classifier of all base classes, then fits a head to each task's frozen features.

    The heads of a batch of tasks descend together, each on its whole support and from a start that
    is not random. So neither the support's order nor the classes' numbers matter.
    """

    Options = TransferOptions
    takes_turns = False
    made_in_training = (*Method.made_in_training, "classifier")

    def build(self, data: DataSpec) -> None:
        super().build(data)
        self.width = data.width
        self.classifier = nn.Linear(data.width, data.base_classes or 1)

    def set_base_classes(self, count: int) -> None:
        if count != self.classifier.out_features and self.data_spec:
            self.data_spec = self.data_spec._replace(base_classes=count)
            with like_weights(self):
                self.classifier = nn.Linear(self.width, count)

    @abstractmethod
    def _logits(self, head: Classifier, features: Tensor) -> Tensor:
        """Apply a head to features, from ``[..., m, d]`` to ``[..., m, C]``."""

    @abstractmethod
    def _first_head(self, support: Tensor, support_y: Tensor) -> Classifier:
        """Return the head that each task's descent starts from."""

    def training_batch(
        self, tasks: Tasks, shape: TaskShape, seed: int, indices: range, augment: bool
    ) -> Episode:
        """Draw as many examples as the tasks would hold, as queries among all base classes."""
        assert isinstance(tasks, ClassTasks)
        count = shape.way * (shape.shot + shape.queries)
        x, labels = tasks.labeled(count, seed, indices, augment)
        return Episode(x[:, :0], x.new_zeros(len(x), 0, len(tasks.names)), x, labels)

    def forward_embedded(self, embedded: Episode) -> Outcome:
        logits = self._logits((self.classifier.weight, self.classifier.bias), embedded.query_x)
        return Outcome(logits, {"prediction": prediction_loss(logits, embedded.query_y)})

    def predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        with torch.no_grad():
            head = self._first_head(support, support_y)
            velocities = [torch.zeros_like(part) for part in head]
            for _ in range(self.inner_steps):
                gradients = grad(self._support_loss)(head, support, support_y)
                for part, velocity, gradient in zip(head, velocities, gradients, strict=True):
                    part.sub_(velocity.mul_(MOMENTUM).add_(gradient), alpha=self.inner_rate)
        return self._logits(head, query)

    def _support_loss(self, head: Classifier, support: Tensor, support_y: Tensor) -> Tensor:
        """Return the sum over tasks of each one's mean cross-entropy."""
        return -(support_y * self._logits(head, support).log_softmax(-1)).sum() / support.shape[-2]

    def floats_per_task(self, shape: TaskShape) -> int:
        return shape.way * (4 * shape.shot + 2 * shape.queries + 6) * (self.width + shape.way)
