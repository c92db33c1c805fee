"""What a method learns of its data before it is trained: their shapes, and their units."""

import math
import warnings
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fastvrf.data.classes import ClassTasks, RegressionTasks
from fastvrf.data.episodes import Episode, Tasks, TaskShape, is_classification
from fastvrf.data.tensors import scale_byte_images
from fastvrf.errors import InputError
from fastvrf.methods.placement import evaluating, for_module

SAMPLED_TASKS = 512  # whose targets stand for all, where tasks are drawn and not listed
LARGEST_WHOLE = 2**24  # above it, float32 merges whole numbers


class DataSpec(NamedTuple):
    """What ``Method.build`` is told.

    Attributes:
        input_shape: of one input.
        feature_shape: of the backbone's output for it, before that is flattened.
        has_classes: the tasks are classification, not regression.
        outputs: the number of regression targets; 1 for classes, whose number may vary.
        base_classes: the number of classes to be trained on; None for regression.
    """

    input_shape: tuple[int, ...]
    feature_shape: tuple[int, ...]
    has_classes: bool
    outputs: int = 1
    base_classes: int | None = None

    @property
    def width(self) -> int:
        """d, the number of the backbone's features."""
        return math.prod(self.feature_shape)


def describe(
    backbone: nn.Module, tasks: Tasks | Episode, one_hot_is_real: bool = False
) -> DataSpec:
    """Measure the shapes of the tasks. An episode's one-hot targets mean classes, by default."""
    if isinstance(tasks, Episode):
        episode = tasks
        has_classes = not one_hot_is_real and is_classification(episode)
    else:
        episode = _smallest_task(tasks)
        has_classes = not episode.query_y.is_floating_point()
    examples = torch.cat([episode.support_x[0], episode.query_x[0]])[:2]
    shapes = tuple(examples.shape[1:]), feature_shape(backbone, examples)
    columns = episode.support_y.shape[-1]
    if not has_classes:
        return DataSpec(*shapes, has_classes=False, outputs=columns)
    classes = len(tasks.names) if isinstance(tasks, ClassTasks) else columns
    return DataSpec(*shapes, has_classes=True, base_classes=classes)


def _smallest_task(tasks: Tasks) -> Episode:
    """Draw one task of two points."""
    if isinstance(tasks, ClassTasks):
        shape = TaskShape(way=2, shot=1, queries=0)
    else:
        shape = TaskShape(way=1, shot=1, queries=1)
    tasks.check(shape)
    return tasks.sample(shape, 0, range(1))


@torch.no_grad()
def feature_shape(backbone: nn.Module, examples: Tensor) -> tuple[int, ...]:
    """Find the shape of one input's features, by running the backbone in evaluation mode."""
    try:
        with evaluating(backbone):
            features = backbone(for_module(backbone, examples))
    except (RuntimeError, ValueError, IndexError) as error:
        shape = list(examples.shape[1:])
        cure = "" if examples.is_floating_point() else "; unless they are tokens, make them floats"
        raise InputError(
            f"the backbone cannot take inputs of shape {shape}: {error}{cure}"
        ) from error
    if not isinstance(features, Tensor) or features.ndim < 2 or len(features) != len(examples):
        given = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise InputError(
            f"for {len(examples)} inputs the backbone gives {given}; it must give a tensor "
            f"[{len(examples)}, ...]"
        )
    if not features.is_floating_point() and (features.double().abs() > LARGEST_WHOLE).any():
        raise InputError(
            f"the backbone gives {features.dtype} features as large as "
            f"{int(features.double().abs().max()):,}, which float32 cannot hold; subtract one "
            "offset from all your inputs, and make them floats"
        )
    return getattr(backbone, "map_shape", None) or tuple(features.shape[1:])


class Standardizer(nn.Module):
    """Gives the training set's targets, and inputs that are vectors, mean 0 and variance 1.

    Each is measured only once, because the weights that are trained next depend on the units.
    """

    def __init__(self, data: DataSpec) -> None:
        super().__init__()
        columns = data.input_shape if len(data.input_shape) == 1 else ()
        self.input_mean = nn.Buffer(torch.zeros(columns))
        self.input_std = nn.Buffer(torch.ones(columns))
        self.target_mean = nn.Buffer(torch.zeros(data.outputs))
        self.target_std = nn.Buffer(torch.ones(data.outputs))
        self.fitted = nn.Buffer(torch.tensor(False))

    @property
    def changes_inputs(self) -> bool:
        """Whether the inputs' units have been measured."""
        return bool(self.input_mean.any() or (self.input_std != 1).any())

    def fit_targets(self, tasks: Tasks) -> None:
        """Measure the targets' mean and deviation, unless that has been done."""
        if not self.fitted:
            self.fitted.fill_(True)
            _measure(_targets_of(tasks), self.target_mean, self.target_std)

    def fit_inputs(self, tasks: RegressionTasks) -> None:
        """Measure each column of inputs that are vectors, unless that has been done."""
        if not self.input_mean.ndim or self.changes_inputs:
            return
        inputs = scale_byte_images(torch.cat(list(tasks.inputs.split(4096))))
        if inputs.is_floating_point():
            _measure(inputs, self.input_mean, self.input_std)
        else:
            message = "standardize leaves whole-number inputs as they are, as tokens need"
            warnings.warn(f"{message}; make them floats if they are amounts", stacklevel=1)

    def inputs(self, x: Tensor) -> Tensor:
        """Convert inputs from the user's units to standard ones."""
        return (x - self.input_mean) / self.input_std if x.is_floating_point() else x

    def targets(self, y: Tensor) -> Tensor:
        """Convert targets from the user's units to standard ones."""
        if len(self.target_mean) not in (1, y.shape[-1]):  # one unit serves any number
            raise InputError(
                f"there are {y.shape[-1]} targets, but {len(self.target_mean)} in training"
            )
        return (y - self.target_mean) / self.target_std

    def restore(self, predictions: Tensor) -> Tensor:
        """Convert predictions from standard units to the user's."""
        return predictions * self.target_std + self.target_mean


def _targets_of(tasks: Tasks) -> Tensor:
    """Return all the targets, or a sample of them if the tasks are generated: ``[N, C]``."""
    if isinstance(tasks, RegressionTasks):
        return tasks.targets
    episode = tasks.sample(TaskShape(1, 1, 1), 0, range(SAMPLED_TASKS))
    return torch.cat([episode.support_y, episode.query_y], 1).flatten(0, 1)


def _measure(rows: Tensor, mean: Tensor, std: Tensor) -> None:
    """Write each column's mean and deviation. One that is constant but for rounding gets 1."""
    spread, center = torch.std_mean(rows.cpu().double(), 0, correction=0)
    mean.copy_(center)
    std.copy_(torch.where(spread > 2e-7 * center.abs(), spread, 1))
