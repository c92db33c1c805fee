"""A pass on the GPU backend: replayed if it has been seen, and only on kernels found right."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda import CudaBackend, timings
from fastvrf.backends.cuda.recorder import UnrecordableError
from fastvrf.backends.cuda.verdicts import KernelError, UncheckedError, Work
from fastvrf.backends.interface import Backend
from fastvrf.backends.torch.products import kept_bits
from fastvrf.engine import first_use
from fastvrf.engine.chunking import Options
from fastvrf.engine.shapes import Layout, describe

if TYPE_CHECKING:
    from fastvrf.engine.operator import Operator

BY_DEFAULT = "cuda or torch"  # the backend's name in a call that did not ask for it
NAMES = ("cuda", BY_DEFAULT)
MOST_REPLAYS = 1024
INSTEAD = ", so the torch backend is used instead"
CURE = "Leave out `backend`, or pass backend='torch'."
_LOCK = threading.Lock()


class Pass(NamedTuple):
    operator: "Operator"
    backward: bool
    options: Options
    layout: Layout
    names: tuple[str, ...]  # the results to make, or the inputs whose gradients are needed
    kept: int | None = None  # how many of them a replay has to give

    def on(self, backend: Backend) -> Work:
        operator, backward, options, layout, names, _ = self
        run = operator.backward_on if backward else operator.forward_on
        return lambda tensors: run(backend, tensors, options, layout, names)


def run(
    operator: "Operator",
    backward: bool,
    tensors: Mapping[str, Tensor],
    options: Options,
    layout: Layout,
    names: tuple[str, ...],
    kept: int | None = None,
) -> list[Tensor]:
    """The named results or gradients: at least the first ``kept`` of them."""
    backend: CudaBackend = BACKENDS["cuda"]  # type: ignore[assignment]
    # All that the launches depend on. A backward pass has more tensors than its layout knows.
    values = tensors.values()
    signature = (not backward and layout.signature) or (*tensors, *map(describe, values))
    layouts = *map(Tensor.stride, values), *[t.data_ptr() % 16 for t in values]
    tf32 = kept_bits(next(iter(values)))
    key = operator.name, options, names, kept, backend.workspace, signature, layouts, tf32
    known = backend.replays.get(key, 0)
    if not isinstance(known, int):
        try:
            return known(*values)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:  # the pass is run anew, which finds the launch at fault
            known = 0
    job = Pass(operator, backward, options, layout, names, kept)
    return _decide(backend, job, tensors, key, known)


def _decide(
    backend: CudaBackend, job: Pass, tensors: Mapping[str, Tensor], key: Any, calls: int
) -> list[Tensor]:
    """Check the kernels that are new, and leave the pass to torch if they cannot be trusted."""
    too_wide = "signs" in tensors and job.layout.sizes["d"] > backend.widest_hadamard
    if too_wide and job.options.backend != BY_DEFAULT:
        reason = f"its kernels take HadamardDraws up to a width of {backend.widest_hadamard:,}"
        raise KernelError(f"backend 'cuda' cannot run: {reason}. {CURE}")
    if job.options.backend == BY_DEFAULT and (too_wide or _torch_is_faster(backend, job, tensors)):
        _remember(backend, key, _by_position(job.on(BACKENDS["torch"]), tensors))
        return job.on(BACKENDS["torch"])(tensors)
    try:
        try:
            return _run_trusted(backend, job, tensors, key, calls)
        except UncheckedError:
            pass  # leaving this block frees the pass's temporaries
        if backend.capturing(job.layout.device):
            message = "a CUDA graph is capturing fastvrf kernels that are unchecked on this card"
            _warn(backend, message + INSTEAD, "Make the same call once before the capture.")
        elif first_use.check(backend, job, tensors):
            return _run_trusted(backend, job, tensors, key, calls)
        else:
            message = "there is no memory to check fastvrf's kernels on this card"
            _warn(backend, message + INSTEAD, "The next call tries again.")
    except KernelError as error:
        if job.options.backend != BY_DEFAULT:
            raise KernelError(f"backend 'cuda' cannot run: {error}. {CURE}") from error
        _warn(backend, "a fastvrf kernel does not work on this card" + INSTEAD, f"Cause: {error}.")
        _remember(backend, key, _by_position(job.on(BACKENDS["torch"]), tensors))
    return job.on(BACKENDS["torch"])(tensors)


def _torch_is_faster(backend: CudaBackend, job: Pass, tensors: Mapping[str, Tensor]) -> bool:
    """As ``fastvrf tune`` found: in float32, on cosines of dense draws, with no slicing."""
    if "signs" in tensors or job.options.activation != "cos":
        return False
    record = timings.read(backend, job.layout.device, job.options.precision)
    if not record or job.layout.dtype != torch.float32 or kept_bits(next(iter(tensors.values()))):
        return False
    return timings.torch_is_faster(record, job.operator.name, job.backward, job.layout.sizes)


def _run_trusted(
    backend: CudaBackend, job: Pass, tensors: Mapping[str, Tensor], key: Any, calls: int
) -> list[Tensor]:
    """A graph would keep the torch operations that recording runs, so a capture never records."""
    verdicts, work = backend.verdicts(job.layout.device, job.options.precision), job.on(backend)
    if calls < backend.calls_before_recording or backend.capturing(job.layout.device):
        results = verdicts.run(work, tensors)
        _remember(backend, key, calls + 1)
        return results
    replay = unrecorded = _by_position(lambda given: verdicts.run(work, given), tensors)
    with contextlib.suppress(UnrecordableError):
        replay = verdicts.record(lambda given: work(given)[: job.kept], tensors)
    try:
        results = replay(*tensors.values())
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        replay, results = unrecorded, verdicts.run(work, tensors)  # raises if a launch is at fault
        _warn(backend, "fastvrf cannot replay a call, which makes it slower", f"Cause: {error}.")
    _remember(backend, key, replay)
    return results


def _by_position(work: Work, tensors: Mapping[str, Tensor]) -> Callable[..., list[Tensor]]:
    names = tuple(tensors)
    return lambda *values: work(dict(zip(names, values, strict=True)))


def _remember(backend: CudaBackend, key: Any, entry: Callable[..., list[Tensor]] | int) -> None:
    with _LOCK:
        backend.replays[key] = entry
        if len(backend.replays) > MOST_REPLAYS:
            backend.replays.popitem(last=False)


def _warn(backend: CudaBackend, problem: str, detail: str) -> None:
    with _LOCK:
        if problem in backend.warned:
            return
        backend.warned.add(problem)
    warnings.warn(f"{problem}. {detail}", RuntimeWarning, stacklevel=2)
