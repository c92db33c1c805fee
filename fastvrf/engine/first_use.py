"""The check at first use: compiled kernels against the reference, before a user sees a result."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from fastvrf._accuracy import error_ratio, rms
from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda import CudaBackend, crashes
from fastvrf.backends.cuda.verdicts import AND, KernelError, Verdicts, Work, kernel_names, survey
from fastvrf.covariances.geometry import FEW_DIMENSIONS
from fastvrf.engine.shapes import INPUTS, STRUCTURE
from fastvrf.engine.small_problems import Problem, draw, off_the_kink, partly_remote
from fastvrf.engine.unrounded import unrounded_products

if TYPE_CHECKING:
    from fastvrf.engine.gpu import Pass

DRAWS = 16  # a result with few numbers needs this many for its error to be known
MARGIN = 2  # beyond the accuracy rule, so that chance never condemns a kernel
GROSS = 100  # two draws that miss the rule by this much need no others
Tensors = dict[str, Tensor]


def check(backend: CudaBackend, job: "Pass", tensors: Mapping[str, Tensor]) -> bool:
    """Give each launch of the pass a verdict. False if there is no memory for that just now.

    Raises:
        KernelError: a kernel is wrong, crashes, or cannot be compiled or launched.
    """
    verdicts = backend.verdicts(job.layout.device, job.options.precision)
    with verdicts.lock:
        verdicts.read()
        found = survey(job.on(backend), tensors)
        if not (wanted := verdicts.unchecked(found)):
            return True
        problem = Problem(backend, job, tensors)
        try:
            with _crashes_remembered(backend, job.layout.device, verdicts, wanted):
                _in_a_thread(lambda: _judge(problem, verdicts, wanted, set(found.values())))
        except (torch.OutOfMemoryError, MemoryError):
            if job.options.backend == "cuda":
                raise
            return False
    return True


@contextlib.contextmanager
def _crashes_remembered(
    backend: CudaBackend, device: torch.device, verdicts: Verdicts, suspects: set[str]
) -> Iterator[None]:
    """Spare later processes a trial that ends this one, or its CUDA context."""
    key, names = AND.join(sorted(suspects)), kernel_names(suspects)
    backend.synchronize(device)  # an earlier fault is raised here, and blamed on no suspect
    try:
        with crashes.counted(verdicts.path.with_suffix(""), suspects):
            yield
    except crashes.RepeatedCrashError as marks:
        verdicts.broken[key] = (
            f"the last {crashes.MOST_DEATHS} processes to check {names} died meanwhile; "
            f"to check again before a day has passed, delete {marks}"
        )
        raise KernelError(verdicts.broken[key]) from None
    except RuntimeError:
        try:
            backend.synchronize(device)
        except RuntimeError as fault:
            cause = str(fault).strip().partition("\n")[0]
            reason = (
                f"checking {names} left the card unusable to its process ({cause}); later "
                f"processes avoid that; to check again, delete {verdicts.path}"
            )
            verdicts.store(wrong={key: reason})
            raise KernelError(reason) from fault
        raise


def _in_a_thread(work: Callable[[], None]) -> None:
    """Free of the caller's autograd state, hooks, modes and autocast.

    An executor would refuse once the main thread has ended.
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


def _judge(problem: Problem, verdicts: Verdicts, wanted: set[str], binaries: set[str]) -> None:
    problem.shrink(wanted, binaries | verdicts.right)
    job, work, tensors = problem.build()
    reached = set(survey(work, tensors))
    if not wanted <= reached:
        raise KernelError(f"no test problem reaches {kernel_names(wanted - reached)}")
    worst = _worst_error(job, work, tensors, verdicts, remote=False)
    if worst <= MARGIN and _branches_on_data(job, tensors):
        worst = _worst_error(job, work, tensors, verdicts, remote=True)
    if worst <= MARGIN:
        return verdicts.store(right=reached)
    reason = (
        f"with {kernel_names(wanted)}, {job.operator.name} errs by {worst:.3g} times what the "
        f"accuracy rule allows; to check again, delete {verdicts.path}"
    )
    verdicts.store(wrong={AND.join(sorted(wanted)): reason})
    raise KernelError(reason)


def _branches_on_data(job: "Pass", tensors: Tensors) -> bool:
    """Whether remote points take another way: for their large phases, or as near pairs."""
    if "omega" in tensors:
        return job.options.precision == "fast" and job.options.activation != "relu"
    return "slopes" in job.operator.saved and job.layout.sizes["d"] > FEW_DIMENSIONS


def _worst_error(
    job: "Pass", work: Work, tensors: Tensors, verdicts: Verdicts, remote: bool
) -> float:
    """The largest error of a result over what is allowed, pooled over as many draws as it takes."""
    precision = job.options.precision if "omega" in tensors else "full"  # the rest has no "fast"
    draws = []
    for seed in range(DRAWS):
        given = _fill(job, tensors, torch.Generator().manual_seed(seed), remote)
        made = dict(zip(job.names, verdicts.try_out(work, tensors), strict=True))
        draws.append(_compared(job, given, {name: t.cpu() for name, t in made.items()}))
        worst = max(_ratio([each[name] for each in draws], precision) for name in draws[0])
        if worst <= 1 or (seed > 0 and worst > GROSS):
            break
    return worst


def _fill(job: "Pass", tensors: Tensors, generator: torch.Generator, remote: bool) -> Tensors:
    """Fill the tensors on the card, and give their copies with the gradients of the outputs."""
    operator = job.operator
    given = {}
    for name, tensor in tensors.items():
        if name not in operator.saved:
            values = draw(name, tensor.shape, generator)
            values = partly_remote(name, values) if remote else values
            kinked = job.backward and job.options.activation == "relu"
            given[name] = _put(tensor, off_the_kink(name, values) if kinked else values)
    if not job.backward:
        names = [f"{name}.grad" for name in operator.outputs]
        grads = {name: draw(name, torch.Size(job.layout.shapes[name]), generator) for name in names}
        return given | {name: grad.to(job.layout.dtype) for name, grad in grads.items()}
    if operator.saved:
        inputs = {name: tensor for name, tensor in given.items() if name in INPUTS}
        saved = _by_torch(job._replace(backward=False, names=operator.saved), inputs)
        for name, tensor in saved.items():
            _put(tensors[name], tensor)
    return given


def _put(tensor: Tensor, values: Tensor) -> Tensor:
    index = tuple(slice(None if stride else 1) for stride in tensor.stride())
    tensor[index].copy_(values[index])
    return tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)


def _compared(job: "Pass", given: Tensors, made: Tensors) -> dict[str, tuple[Tensor, ...]]:
    """Each result with the reference's, in the same dtype and in float64.

    What a forward pass saves is judged by the gradients that the torch backend makes of it.
    """
    operator, needs = job.operator, job.names
    if job.backward:
        ours = {f"gradient of {name}": tensor for name, tensor in made.items()}
    else:
        ours = {name: made[name] for name in operator.outputs}
        if "info" in made:
            ours = {name: t.masked_fill(made["info"].any(), torch.nan) for name, t in ours.items()}
        saves = operator.saved and set(operator.saved) <= made.keys()
        learned = INPUTS.keys() - {"mask", *STRUCTURE}
        needs = tuple(name for name in given if name in learned) if saves else ()
        if needs:
            saved = {name: made[name] for name in operator.saved}
            gradients = _by_torch(job._replace(backward=True, names=needs), given | saved)
            ours |= {f"gradient of {n}": t.to(job.layout.dtype) for n, t in gradients.items()}
    with unrounded_products():
        plain = _reference(job, given, needs)
    truth = _reference(job, _widened(given), needs)
    return {name: (tensor, plain[name], truth[name]) for name, tensor in ours.items()}


def _reference(job: "Pass", given: Tensors, needs: tuple[str, ...]) -> Tensors:
    inputs = {n: t.detach().requires_grad_(n in needs) for n, t in given.items() if n in INPUTS}
    values = job.operator.call_formula(inputs, job.options, check=False)
    results = dict(zip(job.operator.outputs, values, strict=False))
    if needs:
        terms = [(t * given[f"{n}.grad"]).sum() for n, t in results.items() if f"{n}.grad" in given]
        leaves = [inputs[name] for name in needs]
        total = torch.stack(terms).sum() + 0 * leaves[0].sum()  # y has no path to a determinant
        gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
        results |= {f"gradient of {n}": t for n, t in zip(needs, gradients, strict=True)}
    return {name: tensor.detach() for name, tensor in results.items()}


def _by_torch(job: "Pass", tensors: Tensors) -> Tensors:
    """The other pass of the operator, on the CPU and in float64, so that it adds no error."""
    layout = job.layout._replace(dtype=torch.float64, device=torch.device("cpu"))
    results = job._replace(layout=layout).on(BACKENDS["torch"])(_widened(tensors))
    return dict(zip(job.names, results, strict=True))


def _widened(tensors: Tensors) -> Tensors:
    return {name: t.double() if t.is_floating_point() else t for name, t in tensors.items()}


def _ratio(draws: list[tuple[Tensor, ...]], precision: str) -> float:
    ours, plain, truth = map(torch.stack, zip(*draws, strict=True))
    if not plain.isfinite().all():
        raise KernelError("the reference fails on the test problem for this layout")
    if rms(truth) < 1e-12 and ours.isfinite().all():  # zero but for rounding: no relative error
        return rms(ours) / torch.finfo(ours.dtype).eps ** 0.5
    return error_ratio(ours, plain, truth, precision)
