"""The base classes: what training and evaluation ask of every method."""

import math
import warnings
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastvrf._torch_compat import BatchNorm
from fastvrf.data.episodes import (
    Episode,
    Tasks,
    TaskShape,
    class_numbers,
    holds_classes,
    is_one_hot,
)
from fastvrf.data.preprocessing import Preprocessing
from fastvrf.data.trained_classes import UnmarkedTraining
from fastvrf.errors import InputError, named
from fastvrf.methods.data_spec import DataSpec, Standardizer, describe, flat, like_weights
from fastvrf.methods.frozen import hold_frozen_buffers
from fastvrf.methods.spec import FeatureCount, ModelSpec

TASK_FLOATS = 2**28  # above this, evaluation takes a task's queries in parts


class Outcome(NamedTuple):
    """What a method gives for a batch of tasks.

    Attributes:
        predictions: logits or real values, ``[T, m, C]``.
        losses: weighted scalars by name, whose sum is minimized.
    """

    predictions: Tensor
    losses: dict[str, Tensor]


class Method(nn.Module, ABC):
    """A backbone that embeds each point alone, and a way to solve tasks from the features.

    A subclass gives ``predict_embedded``. It may also override ``build``, ``encode``,
    ``forward_embedded``, ``learning_rate_factor`` and ``floats_per_task``.

    Args:
        backbone: any module from ``[N, *input]`` to features ``[N, ...]``, which are flattened.

    Attributes:
        regresses: whether the method can do regression as well as classification.
        preprocessing: of a model that was trained or loaded, how files become its inputs.

    Example:
        >>> class Attention(Method):
        ...     def predict_embedded(self, support, support_y, query):
        ...         return (query @ support.mT).softmax(-1) @ support_y
        >>> x, y = torch.randn(4, 10, 3), torch.randn(4, 10, 1)
        >>> Attention(torch.nn.Linear(3, 16)).predict(x[:, :6], y[:, :6], x[:, 6:]).shape
        torch.Size([4, 4, 1])
    """

    regresses: ClassVar[bool] = True
    _takes_turns: ClassVar[bool] = True  # its loss tells the support from the queries
    _made_in_training: ClassVar[tuple[str, ...]] = ("standardizer",)  # children, by name
    preprocessing: Preprocessing | None = None
    _image_shape: tuple[int, ...] | None = None  # that it was trained on, where that is known
    _task_shape: TaskShape | None = None  # likewise
    _trained_on = ""  # the marks of the classes or groups, where they are known
    _unmarked: UnmarkedTraining | None = None  # if its run stored no marks
    _data: DataSpec | None = None
    _built = True  # as a model is that an earlier release pickled

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module):
            raise TypeError(f"backbone is a {type(backbone).__name__}; it must be an nn.Module")
        self.backbone = backbone
        self._turns, self._transductive, self._built = 1, False, False
        self.register_state_dict_post_hook(_note_data)
        self.register_load_state_dict_pre_hook(_build_as_noted)

    def build(self, data: DataSpec) -> None:
        """Make the parameters that depend on the data. Called once, before the first task."""

    def encode(self, inputs: Tensor) -> Tensor:
        """The work on ``[N, *input]`` that no task changes. Evaluation does it once an input."""
        return flat(self.backbone(inputs))

    @abstractmethod
    def predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        """Logits or real predictions ``[T, m, C]``.

        Args:
            support: what ``encode`` gave for the support points, ``[T, n, d]``.
            support_y: their one-hot or real targets, ``[T, n, C]``.
            query: what it gave for the queries, ``[T, m, d]``.
        """

    def forward_embedded(self, embedded: Episode) -> Outcome:
        """The losses of encoded tasks: by default cross-entropy or mean squared error."""
        predictions = self.predict_embedded(*embedded[:3])
        return Outcome(predictions, {"prediction": prediction_loss(predictions, embedded.query_y)})

    def learning_rate_factor(self, parameter: str) -> float:
        """The named parameter's learning rate, over that of the training."""
        return 1.0

    def floats_per_task(self, shape: TaskShape) -> int:
        """About how many numbers ``predict_embedded`` holds for one task. It sizes the batches."""
        support, points = shape.way * shape.shot, shape.way * (shape.shot + shape.queries)
        return 2 * points * (support + 1) * (self._data.width if self._data else 1)

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """Of one input, once the model has met its data."""
        return self._data.input_shape if self._data else None

    def prepare(self, tasks: Tasks | Episode) -> Self:
        """``build`` for data like these, as ``train`` and the first call do by themselves.

        Call it with the training tasks, before you give ``parameters()`` to your own optimizer.
        """
        self._prepare_for(tasks)
        if not isinstance(tasks, Episode) and (self._is_untrained() or self._standardizer()):
            self._meet_targets(tasks)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set the mode as any module does, but let frozen parts of the backbone keep their buffers.

        Args:
            mode: True for training, and False for evaluation.
        """
        super().train(mode)
        if mode:
            hold_frozen_buffers(self.backbone)
        return self

    def forward(self, episode: Episode) -> Outcome:
        """The predictions for a batch of tasks, and the losses to train on."""
        episode = self._with_class_numbers(episode)
        support, query = self._embed(*episode)
        turns = self._turns if self.training else 1
        embedded = episode._replace(support_x=support, query_x=query)
        if units := self._standardizer():
            y, query_y = units.targets(episode.support_y), units.targets(episode.query_y)
            embedded = Episode(support, y, query, query_y)
        predictions, losses = self.forward_embedded(take_turns(embedded, turns))
        return Outcome(
            units.restore(predictions[::turns]) if units else predictions[::turns], losses
        )

    def predict(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor:
        """Logits or real predictions, ``[T, m, C]``, for the first three fields of an Episode."""
        support, query = self._embed(support_x, support_y, query_x)
        return self._predict_embedded(support, support_y, query)

    def _prepare_for(self, tasks: Tasks | Episode) -> None:
        """It learns their shapes alone, so they may be held out."""
        regression = isinstance(tasks, Episode) and self._reads_as_regression(tasks)
        self._prepare(describe(self.backbone, tasks, one_hot_is_real=regression))

    def _reads_as_regression(self, episode: Episode) -> bool:
        """A model that was built for regression takes any real targets as such, even one-hot."""
        real = episode.query_y is None or episode.query_y.is_floating_point()
        return real and self._data is not None and not self._data.has_classes

    def _with_class_numbers(self, episode: Episode) -> Episode:
        """The episode, with class numbers in place of one-hot labels of the queries."""
        _, support_y, _, query_y = episode
        if query_y.ndim != 3 or query_y.shape[2:] != support_y.shape[2:]:
            return episode
        if self._reads_as_regression(episode):
            return episode
        if holds_classes(episode) and is_one_hot(query_y):
            return episode._replace(query_y=class_numbers(query_y))
        if self._data and self._data.has_classes:
            raise InputError(
                f"query_y is {query_y.dtype} {list(query_y.shape)}, but this {type(self).__name__} "
                "was built for classification; it must be class numbers, torch.int64 "
                f"{list(query_y.shape[:2])}, or one-hot as support_y must be"
            )
        return episode

    def _prepare(self, data: DataSpec) -> None:
        name, task = type(self).__name__, ("regression", "classification")
        if not (data.has_classes or self.regresses):
            raise InputError(f"{name} needs classes, but the data set is regression")
        if self._data and self._data.has_classes != data.has_classes:
            built = task[self._data.has_classes]
            raise InputError(f"this {name} was built for {built}, not {task[data.has_classes]}")
        if not self._built:
            with like_weights(self):
                self.build(data)
        self._built, self._data = True, self._data or data

    def _marks_for(self, dataset: str, data: str | Path | None) -> str:
        """The marks of the classes that it was trained on, for a score on this data set."""
        return self._unmarked.marks(dataset, data) if self._unmarked else self._trained_on

    def _meet_classes(self, count: int) -> None:
        """It is about to be trained on this many."""

    def _meet_targets(self, tasks: Tasks) -> None:
        """Take the targets' units from these training tasks, if it uses units and has none yet."""
        if units := self._standardizer():
            units.fit_targets(tasks)

    def _scales_targets(self) -> bool:
        """Whether training puts the targets in units of their spread, without being asked to."""
        return False

    def _is_untrained(self) -> bool:
        """Whether it is known that no weight depends on the targets' units yet."""
        return False

    def _standardize(self) -> Standardizer:
        """From now on the hooks see standardized regression data, and callers their own units."""
        assert self._data is not None
        with like_weights(self):
            self.standardizer = Standardizer(self._data)
        return self.standardizer

    def _standardizer(self) -> Standardizer | None:
        return getattr(self, "standardizer", None)

    def _encode(self, inputs: Tensor) -> Tensor:
        units = self._standardizer()
        return self.encode(units.inputs(inputs) if units else inputs)

    def _predict_embedded(self, support: Tensor, support_y: Tensor, query: Tensor) -> Tensor:
        if units := self._standardizer():
            return units.restore(self.predict_embedded(support, units.targets(support_y), query))
        return self.predict_embedded(support, support_y, query)

    def _given_state(self) -> dict[str, Any]:
        """The ``state_dict``, with that of any part that it was given and has not yet built in."""
        return self.state_dict(keep_vars=True)

    def _options(self) -> dict[str, Any] | None:
        """The fields of a ``ModelSpec`` that would make this model again, if there are such."""
        return {}

    def _default_as_in(self, run: ModelSpec) -> None:
        """If it is not yet built, turn off the defaults that this stored run may predate."""

    def _query_parts(self, shape: TaskShape) -> int:
        """Each part repeats the support's work, so none is made smaller than the support."""
        support = self.floats_per_task(shape._replace(queries=0))
        return math.ceil((self.floats_per_task(shape) - support) / max(TASK_FLOATS, support)) or 1

    def _batch(
        self, tasks: Tasks, shape: TaskShape, seed: int, indices: range, augment: bool
    ) -> Episode:
        """What ``forward`` is trained on."""
        return tasks.sample(shape, seed, indices, augment)

    def _redraw(self, bases: FeatureCount, samples: int = 1, hadamard: bool | None = None) -> None:
        """Predict with the mean over this many sets of random features from now on."""
        raise InputError(
            f"{type(self).__name__} has no random features for {named('bases')}, "
            f"{named('samples')} or {named('hadamard')}"
        )

    def _transduce(self) -> None:
        """From now on, batch norm takes its statistics from all the points that it is given."""
        norms = [module for module in self.modules() if isinstance(module, BatchNorm)]
        if not norms:
            raise InputError(f"{named('transductive')} changes batch norm, and this model has none")
        for norm in norms:
            norm.running_mean = norm.running_var = None
        self._transductive = True

    def _embed(
        self, support_x: Tensor, support_y: Tensor, query_x: Tensor, query_y: Any = None
    ) -> tuple[Tensor, ...]:
        """Both sets' features from one pass, so that batch norm treats them alike."""
        support, query = list(support_x.shape), list(query_x.shape)
        if min(len(support), len(query)) < 2 or (support[0], support[2:]) != (query[0], query[2:]):
            raise ValueError(
                f"support_x has shape {support} and query_x has shape {query}; they must be "
                "[T, n, *input] and [T, m, *input], with T = 1 for a single task"
            )
        if self._image_shape and self._image_shape != support_x.shape[2:]:
            warnings.warn(
                f"the images have shape {support[2:]}, but the model was trained on "
                f"{list(self._image_shape)}; resize them, or expect a lower accuracy",
                stacklevel=3,
            )
        if not self._built:
            self._build_late(Episode(support_x, support_y, query_x, query_y))
        points = torch.cat([support_x, query_x], 1)
        features = self._encode(points.flatten(0, 1)).unflatten(0, points.shape[:2])
        return features.tensor_split([support_x.shape[1]], 1)

    def _build_late(self, episode: Episode) -> None:
        before = set(self.parameters())
        self._prepare_for(episode)
        if self.training and episode.query_y is not None and set(self.parameters()) - before:
            warnings.warn(
                f"{type(self).__name__} has only now made some of its parameters, which an "
                "optimizer that was made earlier will not train; call prepare(tasks) first",
                stacklevel=6,
            )


def require_method(model: object) -> None:
    if not isinstance(model, Method):
        raise TypeError(
            f"model is a {type(model).__name__}; it must be a Method, such as ProtoNet(backbone)"
        )


def _note_data(model: Method, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
    if model._data:
        metadata["data"] = model._data._asdict()


def _build_as_noted(model: Method, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
    """So that a model that has seen no data can load a ``state_dict``."""
    if "data" in metadata and not model._built:
        model._prepare(DataSpec(**metadata["data"]))
    if f"{prefix}standardizer.target_mean" in state and model._data and not model._standardizer():
        model._standardize()


def take_turns(episode: Episode, turns: int) -> Episode:
    """Each task ``turns`` times, with its next n points as the support each time.

    The backbone is nearly all of a step's cost, so this gets more tasks for almost nothing. The
    points must be in the sampler's order, where any n in a row hold each class equally often.
    """
    if turns == 1:
        return episode
    support_x, support_y, query_x, query_y = episode
    n, classes = support_x.shape[1], not query_y.is_floating_point()
    if classes:
        query_y = one_hot(query_y, support_y)
    x, y = (
        torch.stack([points.roll(-n * turn, 1) for turn in range(turns)], 1).flatten(0, 1)
        for points in (torch.cat([support_x, query_x], 1), torch.cat([support_y, query_y], 1))
    )
    return Episode(x[:, :n], y[:, :n], x[:, n:], y[:, n:].argmax(-1) if classes else y[:, n:])


def prediction_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Mean squared error for real targets, and mean cross-entropy for class numbers."""
    if targets.is_floating_point() and targets.shape == predictions.shape:
        return F.mse_loss(predictions, targets)
    if targets.dtype == torch.int64 and targets.shape == predictions.shape[:2]:
        return F.cross_entropy(predictions.flatten(0, 1), targets.flatten())
    raise ValueError(
        f"query_y is {targets.dtype} {list(targets.shape)}; it must be class numbers, "
        f"torch.int64 {list(predictions.shape[:2])}, or real targets, {list(predictions.shape)}"
    )


class BayesianMethod(Method):
    """A method that also says how sure it is. A subclass gives ``predict_embedded_variance``."""

    def predict_with_variance(
        self, support_x: Tensor, support_y: Tensor, query_x: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What ``predict`` gives, and the variance of an observation: both ``[T, m, C]``."""
        support, query = self._embed(support_x, support_y, query_x)
        return self._predictive(support, support_y, query)

    @abstractmethod
    def predict_embedded_variance(
        self, support: Tensor, support_y: Tensor, query: Tensor
    ) -> tuple[Tensor, Tensor]:
        """``predict_with_variance`` from what ``encode`` gave."""

    def _predictive(
        self, support: Tensor, support_y: Tensor, query: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not (units := self._standardizer()):
            return self.predict_embedded_variance(support, support_y, query)
        mean, variance = self.predict_embedded_variance(support, units.targets(support_y), query)
        return units.restore(mean), variance * units.target_std.square()


def one_hot(numbers: Tensor, like: Tensor) -> Tensor:
    """With the classes and dtype of ``like``. ``F.one_hot`` may read the numbers on the host."""
    return (numbers[..., None] == torch.arange(like.shape[-1], device=like.device)).to(like.dtype)
