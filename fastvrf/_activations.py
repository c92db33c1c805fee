"""What turns phases into features, and where a basis's features lie among all of them."""

from torch import Tensor

ACTIVATIONS = ("cos", "sincos", "relu")


def features_per_basis(activation: str) -> int:
    """How many features one basis gives. With ``"sincos"``, D cosines precede D sines."""
    return 2 if activation == "sincos" else 1


def features_of(tensor: Tensor, axis: int, bases: slice, activation: str) -> Tensor:
    """The part along an axis of features that belongs to these bases. It may be a copy."""
    return _by_basis(tensor, axis, bases, activation).flatten(axis, axis + 1)


def add_to_features(total: Tensor, axis: int, bases: slice, activation: str, part: Tensor) -> None:
    """Add to the part of ``total`` that ``features_of`` reads."""
    view = _by_basis(total, axis, bases, activation)
    view.add_(part.unflatten(axis, (view.shape[axis], -1)))


def _by_basis(tensor: Tensor, axis: int, bases: slice, activation: str) -> Tensor:
    """A view of these bases' features, with the axis split into activations and bases."""
    split = tensor.unflatten(axis, (features_per_basis(activation), -1))
    return split[(slice(None),) * (axis + 1) + (bases,)]
