"""Ridge regression on random features, for rows that come a batch at a time."""

import copy
import zlib
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from fastvrf import _distributed
from fastvrf.nn.halves import narrowed, widened
from fastvrf.nn.random_features import RandomFeatures
from fastvrf.nn.ridge_sums import ROWS, RidgeSums
from fastvrf.ops.engine import arguments
from fastvrf.ops.engine.autograd import layout_of
from fastvrf.ops.factor import Factored, Solving, factored, solve_triangular
from fastvrf.ops.path import solve_path
from fastvrf.ops.rff.features import rff_features
from fastvrf.ops.rff.predict import rff_predict


class StreamingRidge(nn.Module):
    """Ridge regression on z(x) that keeps only zᵀ z and zᵀ y, and so forgets no row.

    In whatever order and batches the rows come, it predicts as ``rff_fit`` on all of them does.

    Args:
        features: the random features; their ``backend`` and ``precision`` are used. The model
            takes a frozen copy, since its sums would not follow a change.
        ridge: a number > 0. It can be changed later, or chosen by ``choose_ridge``.

    Example:
        >>> model = StreamingRidge(RandomFeatures(8, 256), ridge=0.1)
        >>> for classes in (2, 5):  # the second batch has three new classes
        ...     labels = torch.arange(100) % classes
        ...     model.update(torch.randn(100, 8), torch.nn.functional.one_hot(labels))
        >>> model(torch.randn(30, 8)).shape, model.variance(torch.randn(30, 8)).shape
        (torch.Size([30, 5]), torch.Size([30]))
    """

    def __init__(self, features: RandomFeatures, ridge: float = 1.0) -> None:
        super().__init__()
        if not isinstance(features, RandomFeatures):
            raise TypeError(
                f"features is of type {type(features).__name__}; it must be a RandomFeatures"
            )
        with torch.inference_mode(False):  # the copy must outlive it
            self.features = copy.deepcopy(features).requires_grad_(False)
        self.own = RidgeSums(features.bases, features.draws.device)
        self.shared = RidgeSums(0, features.draws.device)  # the rows that all processes have
        self._solution: Factored | None = None
        self.ridge = ridge

    @property
    def ridge(self) -> float:
        return self._ridge

    @ridge.setter
    def ridge(self, value: float) -> None:
        if not (ridge := arguments.number("ridge", value, signed=True)) > 0:
            raise ValueError(f"ridge is {value}; it must be above 0")
        self._ridge, self._solution = ridge, None

    @property
    def count(self) -> int:
        """The rows seen, without those of weight 0."""
        return int(self.own.count + self.shared.count)

    @torch.no_grad()
    def update(self, x: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> None:
        """Add rows. A batch that is refused changes nothing, and no gradient reaches the rows.

        Args:
            x: points, ``[n, d]``.
            y: their targets, ``[n, C]``; one-hot for classes. C may differ from call to call:
                columns that a batch lacks are 0 in it.
            sample_weight: ``[n]``, ≥ 0. A weight of 2 equals a repeated row, and 0 an absent one.
        """
        x, y, weights = self._checked(x, y, sample_weight)
        self._solution = None
        self.own.grow(0, y.shape[1])
        for start in range(0, len(x), ROWS):
            rows = slice(start, start + ROWS)
            self.own.add(self._z(x[rows]), y[rows], None if weights is None else weights[rows])

    def merge(self, other: "StreamingRidge") -> None:
        """Add every row that another model has seen.

        Args:
            other: a model with equal features. Its C and device may differ.
        """
        if not isinstance(other, StreamingRidge):
            raise TypeError(f"other is of type {type(other).__name__}; it must be a StreamingRidge")
        if other is self:
            raise ValueError("other is this model itself, whose rows would count twice")
        if other._fingerprint() != self._fingerprint():
            raise ValueError("other has different features; build both models on the same ones")
        self._solution = None
        self.own.absorb(other.own)
        self.own.absorb(other.shared)

    def all_reduce(self) -> None:
        """Add the rows of every process of ``torch.distributed``, all of which must call it.

        Only rows that are new since the last call are sent, so none counts twice.
        """
        _distributed.require_joined()
        if _distributed.size() == 1:
            return
        facts, device = (self._fingerprint(), float(self.shared.count)), self.own.count.device
        outputs, *extremes = _distributed.largest(
            self.own.targets.shape[1], *facts, *(-fact for fact in facts), device=device
        )
        if extremes[0] != -extremes[2]:
            raise ValueError(
                "the processes have different features; call torch.manual_seed with one seed "
                "before each makes its RandomFeatures"
            )
        if extremes[1] != -extremes[3]:
            raise ValueError("only some processes have loaded an all-reduced model; all must")
        self._solution = None
        self.own.grow(0, int(outputs))
        for sums in self.own.buffers():
            _distributed.summed(sums)
        self.shared.absorb(self.own)
        for sums in self.own.buffers():
            sums.zero_()

    def choose_ridge(self, ridges: Tensor | Sequence[float]) -> float:
        """Set and return the ridge with the least generalized cross-validation error.

        That is the squared error on the n rows seen, over (n − the fit's degrees of freedom)².

        Args:
            ridges: the candidates, numbers > 0.
        """
        sums = self._sums()
        ridges = arguments.ridges(sums.moments, ridges).detach().to(sums.moments)
        if not ((ridges > 0) & ridges.isfinite()).all():
            raise ValueError(f"ridges is {ridges.tolist()}; each must be finite and above 0")
        solving = self._solving()._replace(check=False)
        weights, inverse = solve_path(sums.moments, sums.targets, ridges, {}, solving)
        explained = (weights * (sums.targets + ridges[:, None, None] * weights)).sum((1, 2))
        errors = (sums.squares - explained).clamp(min=0) + 1e-12 * sums.squares  # its rounding
        spare = sums.count - (1 - ridges[:, None] * inverse).sum(1)
        scores = (errors / spare.clamp(min=0).square()).nan_to_num(torch.inf, torch.inf)
        if scores.isinf().all():
            raise ValueError(f"ridges is {ridges.tolist()}; all are too small for these rows")
        self.ridge = float(ridges[scores.argmin()])
        return self.ridge

    def forward(self, query: Tensor) -> Tensor:
        """Predictions, ``[..., m, C]``. The first call after a change solves the system.

        Args:
            query: the points to predict at, ``[..., m, d]``.
        """
        features = self.features
        weights = self._solved().alpha.to(widened(features.draws[:0]).dtype)
        fitted = rff_predict(query, weights, features.omega, features.bias, **features._options())
        return narrowed(fitted, features.draws)

    def variance(self, query: Tensor) -> Tensor:
        """ridge · zᵀ (ZᵀZ + ridge I)⁻¹ z, ``[..., m]``: the latent variance if the noise is ridge.

        Args:
            query: the points to predict at, ``[..., m, d]``.
        """
        layout = layout_of(
            {"query": query, "omega": self.features.draws.new_empty(1, self.features.width)}, ()
        )
        factor, spreads = self._solved().factor, []
        for block in query.flatten(0, -2).split(ROWS):
            white = solve_triangular(factor, self._z(block).double().T, self._solving())
            spreads.append((self.ridge * white.square().sum(0)).to(layout.dtype))
        return narrowed(torch.cat(spreads).view(query.shape[:-1]), self.features.draws)

    def extra_repr(self) -> str:
        return f"ridge={self.ridge}"

    def _checked(self, x: Tensor, y: Tensor, weights: Any) -> tuple[Tensor, Tensor, Tensor | None]:
        """Without the rows of weight 0. One NaN would spoil the sums for ever."""
        like = self.features.draws
        given = {"x": x, "y": y} | arguments.rows(x, None, weights)
        if isinstance(y, Tensor) and not y.is_floating_point() and not y.is_complex():
            given["y"] = y = y.to(like.dtype)
        layout, wanted = layout_of(given, ()), (widened(like[:0]).dtype, like.device, like.shape[1])
        if layout.batch:
            shapes = f"x has shape {list(x.shape)} and y has shape {list(y.shape)}"
            raise ValueError(f"{shapes}; they must be [n, d] and [n, C]")
        if (layout.dtype, layout.device, x.shape[1]) != wanted:
            raise ValueError(
                f"x is {x.dtype} {list(x.shape)} on {x.device}; like the features, it must be "
                f"{like.dtype} [n, {like.shape[1]}] on {like.device}"
            )
        rows = arguments.absent_rows_masked(given, check=True)
        weights = rows.get("sample_weight")
        if weights is not None:
            x, y, weights = x[rows["mask"]], y[rows["mask"]], weights[rows["mask"]]
        for name, values in (("x", x), ("y", y)):
            if values.numel() and not all(abs(float(end)) < 1e18 for end in values.aminmax()):
                raise ValueError(f"{name} must be finite, and below 1e18; the batch was not added")
        return x, y, weights

    def _z(self, x: Tensor) -> Tensor:
        """Unlike the layer's own result, never in half precision."""
        features = self.features
        return rff_features(x, features.omega, features.bias, **features._options())

    def _sums(self) -> RidgeSums:
        if not self.count:
            raise RuntimeError("the model has seen no rows; call update first")
        if not len(self.shared.moments):
            return self.own
        sums = RidgeSums(0, self.own.count.device)
        sums.absorb(self.shared)
        sums.absorb(self.own)
        return sums

    @torch.inference_mode(False)  # the solution must outlive it
    def _solved(self) -> Factored:
        if self._solution is None:
            sums = self._sums()
            system = {"ridge": sums.moments.new_tensor(self.ridge)}
            self._solution = factored(sums.moments, sums.targets, system, self._solving())
        return self._solution

    def _solving(self) -> Solving:
        return Solving(self.features.backend, self.features.precision)

    def _fingerprint(self) -> int:
        checksum = zlib.crc32(self.features.activation.encode())
        for tensor in self.features.state_dict().values():
            checksum = zlib.crc32(tensor.cpu().double().numpy().tobytes(), checksum)
        return checksum

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._solution = None
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *rest: Any) -> None:
        destination[f"{prefix}ridge"] = self.own.count.new_tensor(self.ridge)

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        *rest: Any,
    ) -> None:
        """Torch would copy what fits before it refused the rest."""
        sized = self.features.state_dict(prefix="features.") | {"own.moments": self.own.moments}
        for name, ours in sized.items():
            if (shape := state.get(prefix + name, ours).shape) != ours.shape:
                raise RuntimeError(
                    f"{prefix}{name} has shape {list(shape)} in the state_dict, but "
                    f"{list(ours.shape)} here; build the model on features of the same sizes"
                )
        if f"{prefix}ridge" not in state:
            missing.append(f"{prefix}ridge")
        self.ridge = float(state.pop(f"{prefix}ridge", self.ridge))
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)
