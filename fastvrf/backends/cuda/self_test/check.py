"""Test the kernels of a pass that are new to this card, on a small problem that reaches them."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import torch
from torch import Tensor

from fastvrf.backends.cuda.kernels import CudaKernels
from fastvrf.backends.cuda.self_test import accuracy, crashes
from fastvrf.backends.cuda.self_test.launches import kernel_names, survey
from fastvrf.backends.cuda.self_test.results import AND, SelfTestResults
from fastvrf.backends.cuda.self_test.small_problems import SmallProblem
from fastvrf.covariances.geometry import FEW_DIMENSIONS
from fastvrf.engine.passes import Pass
from fastvrf.errors import KernelError

MARGIN = 2  # beyond the accuracy rule, so that chance never condemns a kernel


def run_self_test(
    kernels: CudaKernels, known: SelfTestResults, job: Pass, tensors: Mapping[str, Tensor]
) -> bool:
    """Test each launch of the pass that is not yet known. False if there is no memory for it now.

    Raises:
        KernelError: a kernel is wrong, crashes, or cannot be compiled or launched.
    """
    with known.lock:
        known.read()
        found = survey(partial(job.run_steps, kernels), tensors)
        untested = known.untested(found)
        if not untested:
            return True
        problem = SmallProblem(kernels, job, tensors)
        try:
            with _crashes_remembered(kernels, job.layout.device, known, untested):
                _in_a_thread(lambda: _judge(problem, known, untested, set(found.values())))
        except (torch.OutOfMemoryError, MemoryError):
            if job.options.backend is not None:  # no other backend may take the pass
                raise
            return False
    return True


def _judge(
    problem: SmallProblem, known: SelfTestResults, untested: set[str], binaries: set[str]
) -> None:
    """Shrink the problem, measure its errors, and store whether the untested traits are right."""
    problem.shrink(untested, binaries | known.right)
    job, work, tensors = problem.build()
    reached = set(survey(work, tensors))
    if not untested <= reached:
        raise KernelError(f"no test problem reaches {kernel_names(untested - reached)}")

    on_card = partial(known.try_out, work)
    worst = accuracy.worst_error(job, on_card, tensors, remote=False)
    if worst <= MARGIN and _branches_on_data(job, tensors):
        worst = accuracy.worst_error(job, on_card, tensors, remote=True)
    if worst <= MARGIN:
        known.store(right=reached)
        return
    reason = (
        f"with {kernel_names(untested)}, {job.operator.name} errs by {worst:.3g} times what the "
        f"accuracy rule allows; to check again, delete {known.path}"
    )
    known.store(wrong={AND.join(sorted(untested)): reason})
    raise KernelError(reason)


def _branches_on_data(job: Pass, tensors: Mapping[str, Tensor]) -> bool:
    """Whether the pass treats remote points differently, for large phases or as near pairs."""
    if "omega" in tensors:
        return job.options.precision == "fast" and job.options.activation != "relu"
    is_radial = "covariance.lengthscale" in tensors or "covariance.std" in tensors
    return is_radial and job.layout.sizes["d"] > FEW_DIMENSIONS


@contextlib.contextmanager
def _crashes_remembered(
    kernels: CudaKernels, device: torch.device, known: SelfTestResults, suspects: set[str]
) -> Iterator[None]:
    """Record a test that kills its process or CUDA context, so that later processes avoid it."""
    key = AND.join(sorted(suspects))
    names = kernel_names(suspects)
    kernels.synchronize(device)  # an earlier fault is raised here, and blamed on no suspect
    try:
        with crashes.counting_crashes(known.path.with_suffix(""), suspects):
            yield
    except crashes.RepeatedCrashError as marks:
        known.broken[key] = (
            f"the last {crashes.MOST_DEATHS} processes to check {names} died meanwhile; "
            f"to check again before a day has passed, delete {marks}"
        )
        raise KernelError(known.broken[key]) from None
    except RuntimeError:
        try:
            kernels.synchronize(device)
        except RuntimeError as fault:
            cause = str(fault).strip().partition("\n")[0]
            reason = (
                f"checking {names} left the card unusable to its process ({cause}); later "
                f"processes avoid that; to check again, delete {known.path}"
            )
            known.store(wrong={key: reason})
            raise KernelError(reason) from fault
        raise


def _in_a_thread(work: Callable[[], None]) -> None:
    """Run the work in a new thread, free of the caller's autograd state, hooks, modes and autocast.

    A ``ThreadPoolExecutor`` would refuse once the main thread has ended.
    """
    errors: list[BaseException] = []

    def run() -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    if errors:
        raise errors.pop()
