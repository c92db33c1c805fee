"""How the GPU runs a pass: replayed if it has been seen, and only on kernels found right."""

import contextlib
import threading
import warnings
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from functools import partial

import torch
from torch import Tensor

from fastvrf.backends import native
from fastvrf.backends.cuda import timings
from fastvrf.backends.cuda.kernels import CudaKernels
from fastvrf.backends.cuda.recorder import UnrecordableError, Work
from fastvrf.backends.cuda.replay import Replay
from fastvrf.backends.cuda.self_test.check import run_self_test
from fastvrf.backends.cuda.self_test.results import SelfTestResults, UntestedError, results_path
from fastvrf.backends.torch.products import kept_bits
from fastvrf.engine.passes import Pass
from fastvrf.engine.selection import BACKENDS
from fastvrf.engine.shapes import describe
from fastvrf.errors import KernelError

MOST_REPLAYS = 1024
INSTEAD = ", so the torch backend is used instead"
CURE = "Leave out `backend`, or pass backend='torch'."
_LOCK = threading.Lock()


class CudaBackend(CudaKernels):
    """Runs passes on its kernels, and hands them to the torch backend where it may and must."""

    calls_before_recording = 1  # a shape that never comes again is not worth recording

    def __init__(self) -> None:
        super().__init__()
        # For each pass that was seen, its replay, or until it has one the number of its calls.
        self.replays: OrderedDict[Hashable, Replay | int] = OrderedDict()
        self._warned: set[str] = set()
        self._self_test_results: dict[tuple[torch.device, str], SelfTestResults] = {}

    def run(self, job: Pass, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        # The key is all that the launches depend on.
        values = tensors.values()
        signature: Hashable = job.layout.signature
        if job.backward or not signature:  # a backward pass has tensors that its layout lacks
            signature = (*tensors, *map(describe, values))
        layouts = *map(Tensor.stride, values), *[t.data_ptr() % 16 for t in values]
        tf32 = kept_bits(next(iter(values)))
        key = (
            job.operator.name,
            job.options,
            job.names,
            job.first_only,
            self.workspace,
            signature,
            layouts,
            tf32,
        )
        known = self.replays.get(key, 0)
        if isinstance(known, int):
            return self._run_without_replay(job, tensors, key, calls=known)
        try:
            return known(*values)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            pass  # the pass is run anew, which finds the launch at fault
        return self._run_without_replay(job, tensors, key, calls=0)

    def self_test_results(self, device: torch.device, precision: str = "full") -> SelfTestResults:
        """What is known of the kernels on this card. Precisions share binaries, but not bounds."""
        key = device, precision
        if key not in self._self_test_results:
            path = results_path(self.card(device), native.load("cuda"), precision)
            self._self_test_results.setdefault(key, SelfTestResults(path))
        return self._self_test_results[key]

    def forget_plans(self) -> None:
        """Read the tiles again, and drop the replays that were recorded with the old ones."""
        super().forget_plans()
        self.replays = OrderedDict()

    def _run_without_replay(
        self, job: Pass, tensors: Mapping[str, Tensor], key: Hashable, calls: int
    ) -> list[Tensor]:
        """Choose between our kernels and torch for a pass that has had this many calls."""
        may_hand_on = job.options.backend is None
        too_wide = "signs" in tensors and job.layout.sizes["d"] > self.widest_hadamard
        if too_wide and not may_hand_on:
            reason = f"its kernels take HadamardDraws up to a width of {self.widest_hadamard:,}"
            raise KernelError(f"backend 'cuda' cannot run: {reason}. {CURE}")
        if may_hand_on and (too_wide or self._torch_is_faster(job, tensors)):
            return self._hand_to_torch(job, tensors, key)
        try:
            return self._test_and_run(job, tensors, key, calls)
        except KernelError as error:
            if not may_hand_on:
                raise KernelError(f"backend 'cuda' cannot run: {error}. {CURE}") from error
            problem = "a fastvrf kernel does not work on this card"
            self._warn(problem + INSTEAD, f"Cause: {error}.")
        return self._hand_to_torch(job, tensors, key)

    def _hand_to_torch(
        self, job: Pass, tensors: Mapping[str, Tensor], key: Hashable
    ) -> list[Tensor]:
        """Run the pass on the torch backend, now and whenever it comes again."""
        on_torch = partial(job.run_steps, BACKENDS["torch"])
        self._remember(key, _as_replay(on_torch, tensors))
        return on_torch(tensors)

    def _test_and_run(
        self, job: Pass, tensors: Mapping[str, Tensor], key: Hashable, calls: int
    ) -> list[Tensor]:
        """Test the pass's new kernels and run it. If they cannot be tested now, torch runs it."""
        # Leaving this block frees the pass's temporaries.
        with contextlib.suppress(UntestedError):
            return self._run_tested(job, tensors, key, calls)
        known = self.self_test_results(job.layout.device, job.options.precision)
        if self.capturing(job.layout.device):
            problem = "a CUDA graph is capturing fastvrf kernels that are unchecked on this card"
            self._warn(problem + INSTEAD, "Make the same call once before the capture.")
        elif run_self_test(self, known, job, tensors):
            return self._run_tested(job, tensors, key, calls)
        else:
            problem = "there is no memory to check fastvrf's kernels on this card"
            self._warn(problem + INSTEAD, "The next call tries again.")
        return job.run_steps(BACKENDS["torch"], tensors)

    def _run_tested(
        self, job: Pass, tensors: Mapping[str, Tensor], key: Hashable, calls: int
    ) -> list[Tensor]:
        """Run the pass on kernels that have passed the self-test, and record it if it is time.

        Raises:
            UntestedError: it reaches a kernel that has not been tested.
        """
        known = self.self_test_results(job.layout.device, job.options.precision)
        work = partial(job.run_steps, self)
        # A graph would keep the torch operations that recording runs, so a capture never records.
        if calls < self.calls_before_recording or self.capturing(job.layout.device):
            results = known.run(work, tensors)
            self._remember(key, calls + 1)
            return results

        unrecorded = _as_replay(partial(known.run, work), tensors)
        returned = slice(1 if job.first_only else None)  # the others need no memory of their own
        try:
            replay = known.record(lambda given: work(given)[returned], tensors)
        except UnrecordableError:
            replay = unrecorded
        try:
            results = replay(*tensors.values())
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            results = known.run(work, tensors)  # raises if a launch is at fault
            replay = unrecorded
            self._warn("fastvrf cannot replay a call, which makes it slower", f"Cause: {error}.")
        self._remember(key, replay)
        return results

    def _torch_is_faster(self, job: Pass, tensors: Mapping[str, Tensor]) -> bool:
        """Whether ``fastvrf tune`` found so. It times float32 cosines of dense draws, no TF32."""
        if "signs" in tensors or job.options.activation != "cos":
            return False
        table = timings.read(self, job.layout.device, job.options.precision)
        if not table or job.layout.dtype != torch.float32:
            return False
        if kept_bits(next(iter(tensors.values()))):
            return False
        return timings.torch_is_faster(table, job.operator.name, job.backward, job.layout.sizes)

    def _remember(self, key: Hashable, entry: Replay | int) -> None:
        """Enter a pass in ``replays``, and drop the oldest if they are too many."""
        with _LOCK:
            self.replays[key] = entry
            if len(self.replays) > MOST_REPLAYS:
                self.replays.popitem(last=False)

    def _warn(self, problem: str, detail: str) -> None:
        """Warn of each problem once."""
        with _LOCK:
            if problem in self._warned:
                return
            self._warned.add(problem)
        warnings.warn(f"{problem}. {detail}", RuntimeWarning, stacklevel=2)


def _as_replay(work: Work, tensors: Mapping[str, Tensor]) -> Replay:
    """The work as a function that takes such tensors by position."""
    names = tuple(tensors)
    return lambda *values: work(dict(zip(names, values, strict=True)))
