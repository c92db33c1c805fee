"""z(x) for tasks that share their bases, computed as if all their points were one task's."""

from functools import cached_property

from torch import Tensor

from fastvrf.engine.interface import Backend, FeatureMap, Features, Gradients, Wanted


class StackedFeatures:
    """``Features`` that store z and its gradient, which for few points take little memory.

    The gradients of the feature map are then one product for all tasks, and have one task.
    """

    def __init__(
        self, backend: Backend, x: Tensor, feature_map: FeatureMap, precision: str
    ) -> None:
        self.backend = backend
        self.x = x
        self.map = feature_map
        self.precision = precision
        single = FeatureMap._make(t[:1] if isinstance(t, Tensor) else t for t in feature_map)
        self.z = backend.features(x.flatten(0, 1)[None], single, precision, passes=3)

    def at(self, x: Tensor) -> "StackedFeatures":
        return StackedFeatures(self.backend, x, self.map, self.precision)

    def dense(self) -> Tensor:
        return self._stored

    def gram(self, other: Features | None) -> Tensor:
        return self._inner(self._stored, None if other is None else other.dense())

    def predict(self, weights: Tensor) -> Tensor:
        return self._inner(self._stored, weights.mT)

    def project(self, values: Tensor) -> Tensor:
        return self._inner(values.mT, self._stored.mT).mT

    def pull_back(self, left: Tensor | None, right: Tensor, wanted: Wanted) -> Gradients:
        grad = right.mT if left is None else self._inner(left, right)
        of_right = None
        if wanted.right:
            of_right = self._stored.mT if left is None else self.project(left)
        found = self.z.pull_back(None, grad.flatten(0, 1).mT[None], wanted._replace(right=False))
        of_x = None if found.x is None else found.x.reshape(self.x.shape)
        return found._replace(x=of_x, right=of_right)

    @cached_property
    def _stored(self) -> Tensor:
        return self.z.dense()[0].unflatten(0, self.x.shape[:2])

    def _inner(self, a: Tensor, b: Tensor | None) -> Tensor:
        return self.backend.inner(a, b, self.precision)
