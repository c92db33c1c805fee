"""The default loss, and the two forms of class labels that methods convert between."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fastvrf.data.episodes import Episode, class_numbers, is_classification, is_one_hot
from fastvrf.errors import InputError
from fastvrf.methods.data_spec import DataSpec


def prediction_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return the mean squared error for real targets, or the cross-entropy for class numbers."""
    if targets.is_floating_point() and targets.shape == predictions.shape:
        return F.mse_loss(predictions, targets)
    if targets.dtype == torch.int64 and targets.shape == predictions.shape[:2]:
        return F.cross_entropy(predictions.flatten(0, 1), targets.flatten())
    raise ValueError(
        f"query_y is {targets.dtype} {list(targets.shape)}; it must be class numbers, "
        f"torch.int64 {list(predictions.shape[:2])}, or real targets, {list(predictions.shape)}"
    )


def one_hot(numbers: Tensor, like: Tensor) -> Tensor:
    """Encode class numbers as ``like`` is encoded. ``F.one_hot`` may read them on the host."""
    classes = torch.arange(like.shape[-1], device=like.device)
    return (numbers[..., None] == classes).to(like.dtype)


def is_regression_for(built_for: DataSpec | None, episode: Episode) -> bool:
    """Return whether a model takes the targets as real numbers, even if they look one-hot."""
    is_real = episode.query_y is None or episode.query_y.is_floating_point()
    return is_real and built_for is not None and not built_for.has_classes


def with_class_numbers(episode: Episode, built_for: DataSpec | None) -> Episode:
    """Return the episode with class numbers in place of the queries' one-hot labels."""
    query_y = episode.query_y
    is_like_support = query_y.ndim == 3 and query_y.shape[2:] == episode.support_y.shape[2:]
    if not is_like_support or is_regression_for(built_for, episode):
        return episode
    if is_classification(episode) and is_one_hot(query_y):
        return episode._replace(query_y=class_numbers(query_y))
    if built_for and built_for.has_classes:
        raise InputError(
            f"query_y is {query_y.dtype} {list(query_y.shape)}, but the model was built for "
            "classification; it must be class numbers, torch.int64 "
            f"{list(query_y.shape[:2])}, or one-hot as support_y must be"
        )
    return episode
