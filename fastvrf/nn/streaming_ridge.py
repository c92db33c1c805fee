"""Ridge regression on random features, for rows that come a batch at a time."""

import copy
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from fastvrf import _distributed
from fastvrf._torch_compat import version_of
from fastvrf.engine import arguments
from fastvrf.engine.autograd import layout_of
from fastvrf.nn.counted_rows import CountedRows
from fastvrf.nn.halves import narrowed, widened
from fastvrf.nn.random_features import RandomFeatures
from fastvrf.nn.ridge_sums import ROWS, RidgeSums
from fastvrf.ops.factor import Solving, factored, solve_triangular
from fastvrf.ops.path import solve_path
from fastvrf.ops.rff.features import rff_features
from fastvrf.ops.rff.predict import rff_predict


class _Solution(NamedTuple):
    weights: Tensor  # [D, C]
    factor: Tensor  # of ZᵀZ + ridge I
    ridge: float
    versions: list[object]  # of the buffers that it was solved from


class StreamingRidge(CountedRows):
    """Ridge regression on z(x) that keeps only zᵀ z and zᵀ y, and so forgets no row.

    In whatever order and batches the rows come, it predicts as ``rff_fit`` on all of them does.
    Several threads may use it at once, and ``DistributedDataParallel`` leaves its rows alone.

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

    _ridge: Tensor
    _solution: _Solution | None
    _own_system: tuple[Tensor, ...]

    def __init__(self, features: RandomFeatures, ridge: float = 1.0) -> None:
        if not isinstance(features, RandomFeatures):
            raise TypeError(
                f"features is of type {type(features).__name__}; it must be a RandomFeatures"
            )
        super().__init__(features.bases, features.draws.device)
        with torch.inference_mode(False):  # the copy must outlive it
            self.features = copy.deepcopy(features).requires_grad_(False)
        self.ridge = ridge
        self.register_load_state_dict_post_hook(_forget_solution)

    @property
    def ridge(self) -> float:
        return float(self._ridge)

    @ridge.setter
    def ridge(self, value: float) -> None:
        if not (ridge := arguments.number("ridge", value, signed=True)) > 0:
            raise ValueError(f"ridge is {value}; it must be above 0")
        with torch.inference_mode(False):  # the buffer must outlive it
            number = torch.tensor(ridge, dtype=torch.float64, device="cpu")
        self._change(self.register_buffer, "_ridge", number)

    @property
    def count(self) -> int:
        """The rows seen, without those of weight 0."""
        with self._lock:
            return int(self.own.count + self.shared.count)

    @torch.no_grad()
    def update(self, x: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> None:
        """Add rows. No gradient reaches them.

        A batch is added whole or not at all, even after Ctrl-C; ``count`` tells which.

        Args:
            x: points, ``[n, d]``.
            y: their targets, ``[n, C]``; one-hot for classes. C may differ from call to call:
                columns that a batch lacks are 0 in it.
            sample_weight: ``[n]``, ≥ 0. A weight of 2 equals a repeated row, and 0 an absent one.
        """
        x, y, weights = self._checked(x, y, sample_weight)
        if len(x) <= max(ROWS, self.features.bases):  # its features are no larger than the sums
            return self._change(self._add, self._z(x), y, weights)
        batch = RidgeSums(self.features.bases, x.device)
        for start in range(0, len(x), ROWS):
            rows = slice(start, start + ROWS)
            batch.add(self._z(x[rows]), y[rows], None if weights is None else weights[rows])
        self._change(self._absorb, batch)

    def merge(self, other: "StreamingRidge") -> None:
        """Add the rows of another model that this one lacks.

        Rows that both have, from a saved model, a ``merge`` or an ``all_reduce``, count once.

        Args:
            other: a model with equal features. Its C and device may differ.

        Raises:
            ValueError: if its sums mix such rows with new ones. Nothing then changes.
        """
        if not isinstance(other, StreamingRidge):
            raise TypeError(f"other is of type {type(other).__name__}; it must be a StreamingRidge")
        if other is self:
            raise ValueError("other is this model itself, whose rows would count twice")
        if other._fingerprint() != self._fingerprint():
            raise ValueError("other has different features; build both models on the same ones")
        theirs = other._snapshot()  # never both locks, which threads might take in opposite orders
        self._change(self._merge, theirs)

    def all_reduce(self) -> None:
        """Add the rows of every process of ``torch.distributed``, all of which must call it.

        Only rows that are new since the last call are sent, so none counts twice. Nor do the
        rows of a saved model that several processes have loaded.
        """
        _distributed.require_joined()
        if _distributed.size() > 1:
            self._change(self._all_reduce, self._fingerprint())

    def choose_ridge(self, ridges: Tensor | Sequence[float]) -> float:
        """Set and return the ridge with the least generalized cross-validation error.

        That is the squared error on the n rows seen, over (n − the fit's degrees of freedom)².

        Args:
            ridges: the candidates, numbers > 0.
        """
        with self._lock:
            self.ridge = ridge = self._best_ridge(self._sums(), ridges)
        return ridge

    def forward(self, query: Tensor) -> Tensor:
        """Predictions, ``[..., m, C]``. The first call after a change solves the system.

        Args:
            query: the points to predict at, ``[..., m, d]``.
        """
        features = self.features
        weights = self._solved().weights.to(widened(features.draws[:0]).dtype)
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
        _, factor, ridge, _ = self._solved()
        spreads = []
        for block in query.flatten(0, -2).split(ROWS):
            white = solve_triangular(factor, self._z(block).double().T, self._solving())
            spreads.append((ridge * white.square().sum(0)).to(layout.dtype))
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

    def _best_ridge(self, sums: RidgeSums, ridges: Tensor | Sequence[float]) -> float:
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
        return float(ridges[scores.argmin()])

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

    def _system(self) -> tuple[Tensor, ...]:
        """The buffers that decide the solution."""
        own, shared = self.own, self.shared
        return self._ridge, own.moments, own.targets, shared.moments, shared.targets

    def _change(self, change: Callable[..., object], *arguments: object) -> None:
        """Change the sums or the ridge, with other threads kept out."""
        with self._lock:
            self._solution = None
            try:
                change(*arguments)
            finally:
                _forget_solution(self)

    def _solved(self) -> _Solution:
        """Only the model's own solution is kept: ``functional_call`` may lend it other buffers."""
        solution = self._solution
        if solution is not None and (torch.compiler.is_exporting() or self._is_current(solution)):
            return solution
        with self._lock:
            if not self._has_own_system():
                return self._solve()
            if self._solution is None or not self._is_current(self._solution):
                self._solution = self._solve()  # unless another thread has, meanwhile
            return self._solution

    def _is_current(self, solution: _Solution) -> bool:
        """Weight averaging writes into the buffers, which only their versions show."""
        if not self._has_own_system():
            return False
        return torch.compiler.is_compiling() or solution.versions == self._versions()

    def _versions(self) -> list[object]:
        if torch.compiler.is_compiling():
            return []
        return [version_of(buffer) for buffer in self._system() if not buffer.is_inference()]

    def _has_own_system(self) -> bool:
        return all(a is b for a, b in zip(self._system(), self._own_system, strict=True))

    @torch.inference_mode(False)  # the solution must outlive it
    def _solve(self) -> _Solution:
        sums, ridge = self._sums(), self.ridge
        system = {"ridge": sums.moments.new_full((), ridge)}
        solved = factored(sums.moments, sums.targets, system, self._solving())
        return _Solution(solved.alpha, solved.factor, ridge, self._versions())

    def _solving(self) -> Solving:
        return Solving(self.features.backend, self.features.precision)

    def _fingerprint(self) -> int:
        checksum = zlib.crc32(self.features.activation.encode())
        for _, tensor in sorted(self.features.state_dict().items()):
            checksum = zlib.crc32(tensor.cpu().double().numpy().tobytes(), checksum)
        return checksum

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._change(super()._apply, fn, recurse)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_solution": None, "_own_system": ()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if _forget_solution not in self._load_state_dict_post_hooks.values():
            self.register_load_state_dict_post_hook(_forget_solution)
        _forget_solution(self)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Torch would copy what fits before it refused the rest."""
        sized = self.features.state_dict(prefix="features.") | {"own.moments": self.own.moments}
        for name, ours in sized.items():
            if (shape := state.get(prefix + name, ours).shape) != ours.shape:
                raise RuntimeError(
                    f"{prefix}{name} has shape {list(shape)} in the state_dict, but "
                    f"{list(ours.shape)} here; build the model on features of the same sizes"
                )
        if problems := self.features._disagreements(dict(state), f"{prefix}features."):
            raise RuntimeError(problems[0])
        super()._load_from_state_dict(state, prefix, *rest)


def _forget_solution(model: StreamingRidge, *_: object) -> None:
    model._solution, model._own_system = None, model._system()
