"""What a method learns of its data before it is trained: their shapes, and their units."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fastvrf.data.classes import ClassTasks, RegressionTasks
from fastvrf.data.episodes import Episode, Tasks, TaskShape, floats, holds_classes
from fastvrf.errors import InputError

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
    """The shapes of the tasks. An episode's one-hot targets mean classes, unless told not to."""
    classes = len(tasks.names) if isinstance(tasks, ClassTasks) else None
    if isinstance(tasks, Episode):
        has_classes = not one_hot_is_real and holds_classes(tasks)
    else:
        shape = TaskShape(2 if classes else 1, 1, 0 if classes else 1)
        tasks.check(shape)
        tasks = tasks.sample(shape, 0, range(1))
        has_classes = not tasks.query_y.is_floating_point()
    y = tasks.support_y
    examples = torch.cat([tasks.support_x[0], tasks.query_x[0]])[:2]
    features, outputs = feature_shape(backbone, examples), 1 if has_classes else y.shape[-1]
    classes = classes or (y.shape[-1] if has_classes else None)
    return DataSpec(tuple(examples.shape[1:]), features, has_classes, outputs, classes)


@torch.no_grad()
def feature_shape(backbone: nn.Module, examples: Tensor) -> tuple[int, ...]:
    """Found by running the backbone, in evaluation mode so that nothing in it changes."""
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


def flat(features: Tensor) -> Tensor:
    return features.flatten(1)


def first_weight(module: nn.Module) -> Tensor:
    """What tells a module's device and dtype."""
    tensors = chain(module.parameters(), module.buffers(), [torch.empty(0)])
    return next(tensor for tensor in tensors if tensor.is_floating_point())


def for_module(module: nn.Module, tensor: Tensor) -> Tensor:
    """On the module's device and, if it is real, in its dtype."""
    like = first_weight(module)
    return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


@contextmanager
def like_weights(module: nn.Module) -> Iterator[None]:
    """What is added to the module within gets the device, the dtype and the mode that it has."""
    like, parts = first_weight(module), set(module.modules())
    with torch.inference_mode(False):
        yield
        module.to(like.device, torch.float64 if like.dtype == torch.float64 else None)
    for part in set(module.modules()) - parts:
        part.training = module.training


class Standardizer(nn.Module):
    """Gives the training set's targets, and inputs that are vectors, mean 0 and variance 1."""

    def __init__(self, data: DataSpec) -> None:
        super().__init__()
        columns = data.input_shape if len(data.input_shape) == 1 else ()
        self.input_mean, self.input_std = map(
            nn.Buffer, (torch.zeros(columns), torch.ones(columns))
        )
        self.target_mean = nn.Buffer(torch.zeros(data.outputs))
        self.target_std = nn.Buffer(torch.ones(data.outputs))
        self.fitted = nn.Buffer(torch.tensor(False))

    @property
    def changes_inputs(self) -> bool:
        return bool(self.input_mean.any() or (self.input_std != 1).any())

    def fit_targets(self, tasks: Tasks) -> None:
        """Only once, like ``fit_inputs``: the weights that are trained next depend on the units."""
        if not self.fitted:
            self.fitted.fill_(True)
            _measure(_targets_of(tasks), self.target_mean, self.target_std)

    def fit_inputs(self, tasks: RegressionTasks) -> None:
        if self.input_mean.ndim and not self.changes_inputs:
            inputs = floats(torch.cat(list(tasks.inputs.split(4096))))
            if inputs.is_floating_point():
                _measure(inputs, self.input_mean, self.input_std)
            else:
                message = "standardize leaves whole-number inputs as they are, as tokens need"
                warnings.warn(f"{message}; make them floats if they are amounts", stacklevel=1)

    def inputs(self, x: Tensor) -> Tensor:
        return (x - self.input_mean) / self.input_std if x.is_floating_point() else x

    def targets(self, y: Tensor) -> Tensor:
        if len(self.target_mean) not in (1, y.shape[-1]):  # one unit serves any number
            raise InputError(
                f"there are {y.shape[-1]} targets, but {len(self.target_mean)} in training"
            )
        return (y - self.target_mean) / self.target_std

    def restore(self, predictions: Tensor) -> Tensor:
        return predictions * self.target_std + self.target_mean


def _targets_of(tasks: Tasks) -> Tensor:
    if isinstance(tasks, RegressionTasks):
        return tasks.targets
    episode = tasks.sample(TaskShape(1, 1, 1), 0, range(SAMPLED_TASKS))
    return torch.cat([episode.support_y, episode.query_y], 1).flatten(0, 1)


def _measure(rows: Tensor, mean: Tensor, std: Tensor) -> None:
    """A column that is constant but for rounding is only centered."""
    spread, center = torch.std_mean(rows.cpu().double(), 0, correction=0)
    mean.copy_(center)
    std.copy_(torch.where(spread > 2e-7 * center.abs(), spread, 1))
