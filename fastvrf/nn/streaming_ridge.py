"""Ridge regression on random features, for rows that come a batch at a time."""

import copy
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from fastvrf import _distributed
from fastvrf._legacy import streams as legacy
from fastvrf._torch_compat import version_of
from fastvrf.engine import arguments
from fastvrf.engine.autograd import layout_of
from fastvrf.engine.options import Options
from fastvrf.nn.counted_rows import CountedRows
from fastvrf.nn.half_precision import compute_dtype, match_half_precision
from fastvrf.nn.random_features import RandomFeatures
from fastvrf.nn.ridge_choice import best_ridge
from fastvrf.nn.ridge_solution import RidgeSolution, solution_of
from fastvrf.nn.ridge_sums import BLOCK_ROWS, RidgeSums, weighted_rows
from fastvrf.nn.row_sketches import row_entries
from fastvrf.nn.stream_batches import checked_batch
from fastvrf.ops.panel_factor import solve_lower
from fastvrf.ops.rff.features import rff_features
from fastvrf.ops.rff.predict import rff_predict


class _Kept(NamedTuple):
    """The solution that a model keeps, and the state of the buffers that it answers for."""

    solution: RidgeSolution
    versions: list[object]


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
    _solution: _Kept | None
    _own_buffers: tuple[Tensor, ...]  # by which those that functional_call lends are told apart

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
        """The ridge penalty. Setting it makes the next prediction solve again."""
        return float(self._ridge)

    @ridge.setter
    def ridge(self, value: float) -> None:
        ridge = arguments.number("ridge", value, signed=True)
        if not ridge > 0:
            raise ValueError(f"ridge is {value}; it must be above 0")
        with torch.inference_mode(False):  # the buffer must outlive it
            buffer = torch.tensor(ridge, dtype=torch.float64, device="cpu")
        self._change_under_lock(self.register_buffer, "_ridge", buffer)

    @property
    def count(self) -> int:
        """The number of rows seen, without those of weight 0."""
        with self._lock:
            return int(self.own.count + self.shared.count)

    @torch.no_grad()
    def update(self, x: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> None:
        """Add a batch of rows to the model's sums. No gradient reaches them.

        A batch is added whole or not at all, even after Ctrl-C; ``count`` tells which. On a CPU,
        with 2,048 features or more, a small batch after a prediction also changes the solution's
        factor, so that the next prediction need not factor again.

        Args:
            x: points, ``[n, d]``.
            y: their targets, ``[n, C]``; one-hot for classes. C may differ from call to call:
                columns that a batch lacks are 0 in it.
            sample_weight: ``[n]``, ≥ 0. A weight of 2 equals a repeated row, and 0 an absent one.
        """
        x, y, weights = checked_batch(x, y, sample_weight, self.features.draws)
        entries = row_entries(x, y)
        if len(x) <= max(BLOCK_ROWS, self.features.bases):  # z is then no larger than the sums
            self._add_to_sums_and_factor(*weighted_rows(self._features_of(x), y, weights), entries)
            return
        batch = RidgeSums(self.features.bases, x.device)
        for start in range(0, len(x), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            block_weights = None if weights is None else weights[rows]
            batch.add(self._features_of(x[rows]), y[rows], block_weights)
        batch.call_to_sketch(entries)()
        self._change_under_lock(self._add_sums, batch)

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
        if other._features_checksum() != self._features_checksum():
            raise ValueError("other has different features; build both models on the same ones")
        theirs = other._snapshot()  # never both locks, which threads might take in opposite orders
        self._change_under_lock(self._merge, theirs)

    def all_reduce(self) -> None:
        """Add the rows of every process of ``torch.distributed``, all of which must call it.

        Only rows that are new since the last call are sent, so none counts twice. Nor do the
        rows of a saved model that several processes have loaded.
        """
        _distributed.require_joined()
        if _distributed.size() > 1:
            self._change_under_lock(self._all_reduce, self._features_checksum())

    def choose_ridge(self, ridges: Tensor | Sequence[float]) -> float:
        """Set and return the ridge with the least generalized cross-validation error.

        That is the squared error on the n rows seen, over (n − the fit's degrees of freedom)².
        It is computed exactly, in the time of a few solves for any usual number of candidates.
        Exact copies of a row, as from several passes over the data, do not count toward n.

        Args:
            ridges: the candidates, numbers > 0.
        """
        with self._lock:
            ridge = best_ridge(self._total_sums(), ridges, self._solving())
            if ridge != self.ridge:  # else the solution still holds
                self.ridge = ridge
        return ridge

    def forward(self, query: Tensor) -> Tensor:
        """Predict the targets, ``[..., m, C]``. The first call after a change solves the system.

        Args:
            query: the points to predict at, ``[..., m, d]``.
        """
        features = self.features
        weights = self._current_solution().weights
        assert weights is not None
        weights = weights.to(compute_dtype(features.draws.dtype))
        fitted = rff_predict(query, weights, features.omega, features.bias, **features._options())
        return match_half_precision(fitted, features.draws)

    def variance(self, query: Tensor) -> Tensor:
        """Predict the function's variance, ``[..., m]``, taking the ridge for the noise variance.

        That is ridge · zᵀ (ZᵀZ + ridge I)⁻¹ z, for a query's features z and the rows' Z.

        Args:
            query: the points to predict at, ``[..., m, d]``.
        """
        draws = self.features.draws
        layout = layout_of({"query": query, "omega": draws.new_empty(1, self.features.width)}, ())
        solution = self._current_solution()
        variances = []
        for block in query.flatten(0, -2).split(BLOCK_ROWS):
            z = self._features_of(block).double()
            whitened = solve_lower(solution.factor, z.T, self._solving())
            variances.append((solution.ridge * whitened.square().sum(0)).to(layout.dtype))
        return match_half_precision(torch.cat(variances).view(query.shape[:-1]), draws)

    def extra_repr(self) -> str:
        """Show the ridge in the model's ``repr``."""
        return f"ridge={self.ridge}"

    def _features_of(self, x: Tensor) -> Tensor:
        """Compute z(x) in float32 or wider, even if the layer would return half precision."""
        features = self.features
        return rff_features(x, features.omega, features.bias, **features._options())

    def _total_sums(self) -> RidgeSums:
        """Return the sums of all rows, own and shared. There must be at least one."""
        if not self.count:
            raise RuntimeError("the model has seen no rows; call update first")
        if not len(self.shared.moments):
            return self.own
        total = RidgeSums(0, self.own.count.device)
        total.add_sums(self.shared)
        total.add_sums(self.own)
        return total

    def _system_buffers(self) -> tuple[Tensor, ...]:
        """Return the buffers that decide the solution."""
        return (
            self._ridge,
            self.own.moments,
            self.own.targets,
            self.shared.moments,
            self.shared.targets,
        )

    def _change_under_lock(self, change: Callable[..., object], *args: object) -> None:
        """Call ``change(*args)`` with other threads kept out, and drop the solution."""
        with self._lock:
            self._solution = None
            try:
                change(*args)
            finally:
                _forget_solution(self)

    def _add_to_sums_and_factor(self, z: Tensor, y: Tensor, entries: Tensor) -> None:
        """Add weighted rows to the sums, and then to the kept factor if that is worth its time.

        The model has no solution in between, so after Ctrl-C it factors its sums again.
        """
        with self._lock:
            solution = self._kept_solution()
            if solution is not None:
                solution = solution.copy() if solution.is_worth_changing(z) else None
            self._change_under_lock(self._add_rows, z, y, entries)
            if solution is not None:
                dtype = compute_dtype(self.features.draws.dtype)
                changed = solution.with_rows(z, y, dtype, self._solving())
                self._solution = _Kept(changed, self._buffer_versions())

    def _current_solution(self) -> RidgeSolution:
        """Return the solution for the present sums and ridge, solving only if they have changed.

        It is not kept if ``functional_call`` has lent the model other buffers.
        """
        solution = self._kept_solution()
        if solution is not None and solution.weights is not None:
            return solution
        with self._lock:
            solution = self._kept_solution()  # another thread may have solved while this one waited
            if solution is None:
                solution = solution_of(self._total_sums(), self.ridge, self._solving())
            elif solution.weights is None:
                solution = solution.with_weights(self._solving())
                if not solution.is_accurate([self.own, self.shared]):
                    solution = solution_of(self._total_sums(), self.ridge, self._solving())
                    solution = replace(solution, needs_float64=True)
            if self._has_own_buffers():
                self._solution = _Kept(solution, self._buffer_versions())
            return solution

    def _kept_solution(self) -> RidgeSolution | None:
        """Return the kept solution, if the buffers are as they were when it was computed.

        Weight averaging writes into them in place, which only their versions show.
        """
        kept = self._solution
        if kept is None:
            return None
        if torch.compiler.is_exporting():
            return kept.solution
        if not self._has_own_buffers():
            return None
        if torch.compiler.is_compiling() or kept.versions == self._buffer_versions():
            return kept.solution
        return None

    def _buffer_versions(self) -> list[object]:
        """Return torch's count of in-place changes to each buffer that decides the solution."""
        if torch.compiler.is_compiling():
            return []
        buffers = self._system_buffers()
        return [version_of(buffer) for buffer in buffers if not buffer.is_inference()]

    def _has_own_buffers(self) -> bool:
        """Tell whether the buffers are the model's, and not ones that ``functional_call`` lent."""
        pairs = zip(self._system_buffers(), self._own_buffers, strict=True)
        return all(present is own for present, own in pairs)

    def _solving(self) -> Options:
        """Return the solver's options, which are the features' backend and precision."""
        return Options(backend=self.features.backend, precision=self.features.precision)

    def _features_checksum(self) -> int:
        """Hash the features' activation and weights, to tell whether two models' are equal."""
        checksum = zlib.crc32(self.features.activation.encode())
        for _, tensor in sorted(self.features.state_dict().items()):
            checksum = zlib.crc32(tensor.cpu().double().numpy().tobytes(), checksum)
        return checksum

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Move or convert the model, as ``to`` asks, and drop the solution."""
        self._change_under_lock(super()._apply, fn, recurse)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model without its solution."""
        return super().__getstate__() | {"_solution": None, "_own_buffers": ()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled model, which solves again at its first prediction."""
        super().__setstate__(legacy.upgraded_pickle(state, after_load=_forget_solution))
        _forget_solution(self)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Load a state, after checking that its features have these sizes and this activation.

        Torch would copy the entries that fit before it refused the others.
        """
        legacy.upgrade_state_dict(state, prefix)
        sized = self.features.state_dict(prefix="features.") | {"own.moments": self.own.moments}
        for name, ours in sized.items():
            stored = state.get(prefix + name, ours)
            if stored.shape != ours.shape:
                raise RuntimeError(
                    f"{prefix}{name} has shape {list(stored.shape)} in the state_dict, but "
                    f"{list(ours.shape)} here; build the model on features of the same sizes"
                )
        if problems := self.features._disagreements(dict(state), f"{prefix}features."):
            raise RuntimeError(problems[0])
        super()._load_from_state_dict(state, prefix, *rest)


def _forget_solution(model: StreamingRidge, *_: object) -> None:
    """Drop a model's solution, and take its present buffers for its own.

    It is also the hook that runs after ``load_state_dict``, so pickles name it.
    """
    model._solution = None
    model._own_buffers = model._system_buffers()
