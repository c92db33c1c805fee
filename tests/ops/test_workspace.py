"""Neither a temporary nor what waits for the backward pass outgrows the workspace."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import fastvrf
from fastvrf import reference
from fastvrf.backends import BACKENDS, native
from fastvrf.covariances import RBF
from tests.ops.problems import Sizes, call, evaluate, problem, structured

WORKSPACE = 1 << 20


@pytest.fixture(autouse=True)
def small_workspace(cpu, monkeypatch, threads):
    threads(2)  # each has tiles of its own, whatever the workspace
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", WORKSPACE)


@pytest.mark.parametrize(
    ("name", "sizes", "shared"),
    [
        ("rff_gram", Sizes(n=30, D=50_000), ()),
        ("rff_krr", Sizes(n=30, m=30, D=50_000, C=8), ()),
        ("rff_krr", Sizes((400,), m=100, d=32, D=64, C=1), ("query",)),
        ("rff_fit", Sizes((), n=50_000, d=16, D=32), ()),
        ("rff_predict", Sizes((), m=50_000, d=16, D=32, C=1), ()),
    ],
    ids=["gram", "many bases", "many tasks", "many rows", "many queries"],
)
def test_the_largest_allocation(name, sizes, shared):
    tensors = problem(name, sizes)
    tensors |= {key: tensors[key][0] for key in shared}
    assert 0 < largest_allocation(lambda: evaluate(name, tensors, wrt=["std"])) <= WORKSPACE


@pytest.mark.parametrize(
    "sizes", [Sizes((8,), d=64, D=12_000), Sizes((400,), d=16, D=1000)], ids=["bases", "tasks"]
)
def test_the_gradient_of_bases_that_tasks_share(sizes):
    tensors = problem("rff_krr", sizes)
    tensors |= {key: tensors[key][0] for key in ("mean", "std")}
    assert 0 < largest_allocation(lambda: evaluate("rff_krr", tensors, wrt=["bias"])) <= WORKSPACE


@pytest.mark.parametrize("name", ["rff_gram", "rff_krr"])
def test_hadamard_draws_are_never_built(name):
    tensors = structured(problem(name, Sizes(n=30, m=30, d=100, D=50_000)))
    assert 0 < largest_allocation(lambda: evaluate(name, tensors, wrt=["std"])) <= WORKSPACE


def largest_allocation(work):
    """Torch's largest, or all that the C++ holds at once, which the profiler cannot see."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
        held = native.load("cpu").peak_bytes(work)
    assert held > 0
    return max(held, *(event.self_cpu_memory_usage for event in record.events()))


@pytest.mark.parametrize(("n", "m"), [(20_000, 3), (3, 20_000)])
def test_a_cross_gram_of_many_rows(n, m):
    inputs = [torch.randn(shape).double() for shape in [(n, 2), (70, 2), (70,), (m, 2)]]
    inputs, found = [tensor.requires_grad_() for tensor in inputs], {}

    def work(backend):
        gram = fastvrf.rff_gram(*inputs, backend=backend)
        found[backend] = gram, torch.autograd.grad(gram.square().sum(), inputs)

    assert 0 < largest_allocation(lambda: work("cpu")) <= WORKSPACE
    work("reference")
    torch.testing.assert_close(found["cpu"], found["reference"])


@pytest.mark.parametrize("variance", [None, "diagonal"])
def test_a_posterior_at_many_queries(variance):
    x, y, query = (torch.randn(shape).double() for shape in [(2, 40, 2), (40, 3), (5000, 2)])
    inputs, mask = [t.requires_grad_() for t in (x, y, query)], torch.arange(40) < 30
    found = {}

    def work(library):
        posterior = library.gp_predict(RBF(1.0), x, y, query, 0.1, variance=variance, mask=mask)
        total = sum(part.square().sum() for part in posterior if part is not None)
        found[library] = posterior, torch.autograd.grad(total, inputs)

    assert 0 < largest_allocation(lambda: work(fastvrf)) <= WORKSPACE
    work(reference)
    torch.testing.assert_close(found[fastvrf], found[reference])


@pytest.mark.parametrize(("bases", "most"), [(512, WORKSPACE // 2), (50_000, 1000)])
def test_what_is_saved_for_the_backward_pass(bases, most):
    tensors, saved = problem("rff_krr", Sizes(D=bases)), []
    tensors["x"].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        call("rff_krr", tensors)
    inputs = set(map(id, tensors.values()))
    assert 0 < sum(tensor.nbytes for tensor in saved if id(tensor) not in inputs) <= most
