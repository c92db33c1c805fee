"""Under ``vmap`` the backends run, with one more task dimension, and give what a loop gives."""

import functools

import pytest
import torch
from torch import func
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import fastvrf
from fastvrf import reference
from fastvrf.backends import BACKENDS
from fastvrf.covariances import RBF
from fastvrf.engine.shapes import STRUCTURE
from fastvrf.nn import GPHead, MetaVRFHead, RandomFeatures, RidgeHead
from tests.ops.problems import (
    SOLVERS,
    Sizes,
    assert_same,
    call,
    cotangent,
    every_operator,
    every_solver,
    moved,
    problem,
    ragged,
    ridge_of,
    structured,
    weighted,
)

SIZE = 3  # that is mapped over
ALONE = Sizes(())


@pytest.fixture
def passes(around_passes, monkeypatch):
    """The passes that the backends run. A call that runs a formula in their place fails."""
    jobs = []

    def record(job, run):
        jobs.append(job)
        return run()

    def refuse(operator, *arguments):
        pytest.fail(f"{operator.name} ran its formula")

    around_passes(record)
    monkeypatch.setattr("fastvrf.engine.formulas.run_formula", refuse)
    return jobs


def examples(name, sizes=ALONE, count=SIZE, hadamard=False):
    """Problems that differ in every tensor, with all the optional ones."""
    found = []
    for seed in range(count):
        tensors = problem(name, sizes, torch.float64, cross=True, seed=seed)
        if "y" in tensors:
            tensors = weighted(tensors | {"mask": ragged(tensors, seed=seed)["mask"]}, seed)
        found.append(structured(tensors, seed) if hadamard else tensors)
    return found


def stacked(problems, dims):
    """The first problem, with the tensors in ``dims`` stacked from all along those dimensions."""
    return problems[0] | {key: torch.stack([p[key] for p in problems], dims[key]) for key in dims}


def mapped(function, dims, **options):
    """A function of named tensors under ``vmap``, which maps those in ``dims``."""

    def run(tensors):
        return torch.vmap(function, ({key: dims.get(key) for key in tensors},), **options)(tensors)

    return run


def looped(function, dims):
    """What ``mapped`` must equal."""

    def run(tensors):
        indices = zip(*[tensors[key].unbind(dim) for key, dim in dims.items()], strict=True)
        results = [function(tensors | dict(zip(dims, each, strict=True))) for each in indices]
        return tuple(torch.stack(outputs) for outputs in zip(*results, strict=True))

    return run


def with_gradients(function, tensors):
    learned = [key for key in tensors if key not in ("mask", *STRUCTURE)]
    tensors = {key: t.detach().requires_grad_(key in learned) for key, t in tensors.items()}
    outputs = function(tensors)
    leaves = [tensors[key] for key in learned]
    return outputs, torch.autograd.grad(outputs, leaves, [*map(cotangent, outputs)])


def ours(name, target):
    return functools.partial(call, name, backend=target.name)


def plain(name):
    return functools.partial(call, name, module=reference)


def assert_as_a_loop(name, target, problems, dims, **options):
    tensors = moved(stacked(problems, dims), target.device)
    actual = with_gradients(mapped(ours(name, target), dims, **options), tensors)
    assert_same(actual, with_gradients(looped(plain(name), dims), tensors))


@every_operator
def test_every_tensor_mapped_along_any_dimension(native, name, passes):
    problems = examples(name, Sizes((2,)))
    dims = {key: index % (t.dim() + 1) for index, (key, t) in enumerate(problems[0].items())}
    assert_as_a_loop(name, native, problems, dims)
    assert any(job.backward for job in passes)


@every_operator
@pytest.mark.parametrize("tasks", [(), (SIZE,)], ids=["alone", "with tasks"])
def test_each_tensor_mapped_by_itself(cpu, name, tasks, passes):
    problems = examples(name, Sizes(tasks))
    for key in problems[0]:
        assert_as_a_loop(name, cpu, problems, {key: -1})


@every_operator
def test_nested(cpu, name, passes):
    problems = examples(name, count=6)
    first, *others = problems[0]
    inner = dict.fromkeys([first, *others[::2]], 0)
    outer = dict.fromkeys([first, *others[1::2]], 0)
    tensors = stacked([stacked(problems[:3], inner), stacked(problems[3:], inner)], outer)
    assert_same(
        with_gradients(mapped(mapped(ours(name, cpu), inner), outer), tensors),
        with_gradients(looped(looped(plain(name), inner), outer), tensors),
    )


def test_chunks(cpu, passes):
    problems = examples("rff_krr", count=5)
    assert_as_a_loop("rff_krr", cpu, problems, {"x": 0, "query": 1, "ridge": 0}, chunk_size=2)
    assert [job.layout.batch for job in passes if not job.backward] == [(2,), (2,), (1,)]


@pytest.mark.parametrize("tasks", [(), (2,)], ids=["alone", "with tasks"])
@pytest.mark.parametrize(
    "keys", [["x"], ["lengths"], [*STRUCTURE, "ridge"], ["signs", "x"]], ids=str
)
def test_hadamard_draws(native, tasks, keys, passes):
    problems = examples("rff_krr", Sizes(tasks), hadamard=True)
    assert_as_a_loop("rff_krr", native, problems, dict.fromkeys(keys, 0))


@pytest.mark.parametrize("keys", [["ridges"], ["ridges", "y"]], ids=str)
def test_the_ridges_of_a_path(cpu, keys, passes):
    problems = examples("krr_path")
    for index, tensors in enumerate(problems):
        tensors["ridges"] = torch.tensor([0.3, 1.0], dtype=torch.float64) + index
    assert_as_a_loop("krr_path", cpu, problems, dict.fromkeys(keys, 0))


@every_solver
@pytest.mark.parametrize("key", ["y", "sample_weight"])
def test_the_gradient_by_a_weight_of_0(cpu, name, key, passes):
    problems = examples(name)
    for index, tensors in enumerate(problems):
        del tensors["mask"]
        tensors["sample_weight"][index] = 0
    assert_as_a_loop(name, cpu, problems, {key: 0})


def test_a_number_as_lengthscale_and_a_kernel_function_that_reads_a_mapped_one(cpu, passes):
    p = problem("gp_predict", Sizes((2,)), torch.float64)
    lengthscales = torch.tensor([0.5, 1.0, 2.0], dtype=torch.float64)

    def predict(covariance, module=fastvrf):
        return module.gp_predict(covariance, p["x"], p["y"], p["query"], 0.1)

    each = [predict(RBF(lengthscale), reference) for lengthscale in lengthscales]
    expected = [torch.stack(moments) for moments in zip(*each, strict=True)]
    assert_same(torch.vmap(lambda length: predict(RBF(length)))(lengthscales), expected)
    custom = torch.vmap(lambda length: predict(lambda x, x2: RBF(1.0)(x / length, x2 / length)))
    assert_same(custom(lengthscales), expected)


def work_of(run, passes):
    """Each pass that ``run`` makes, with its sizes and the tensors that differ between tasks."""
    passes.clear()
    run()
    return [(job.operator.name, job.layout.sizes, job.layout.own) for job in passes]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("rff_krr", ["x", "y", "query"]),
        ("rff_krr", ["y"]),
        ("rff_krr", ["query"]),
        ("rff_features", ["x"]),
        ("krr_solve", ["y"]),
        ("krr_path", ["y"]),
        ("gp_log_marginal", ["y"]),
        ("gp_predict", ["y"]),
        ("gp_predict", ["query"]),
        ("matmul_rbf", ["values"]),
    ],
    ids=str,
)
def test_what_is_not_mapped_is_shared_as_in_a_batched_call(cpu, name, keys, passes):
    """Numbers and a bias of None become tensors, which must not be mapped either."""
    sizes = Sizes((), n=100, m=40, d=16, D=256)
    problems = [problem(name, sizes, seed=seed) for seed in range(32)]
    dims = dict.fromkeys(keys, 0)
    tensors = stacked(problems, dims)
    fixed = {ridge_of(name): 0.5} if name in SOLVERS else {}
    if name.startswith("rff_"):
        fixed |= {"bias": None, "activation": "sincos"}

    def function(tensors):
        return call(name, tensors | fixed)

    expected = work_of(lambda: function(tensors), passes)
    assert expected
    assert work_of(lambda: mapped(function, dims)(tensors), passes) == expected


def test_a_posterior_cuts_its_mapped_tasks_to_fit_the_workspace(cpu, passes, monkeypatch):
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", 1 << 17)
    tensors = problem("gp_predict", Sizes((8,), n=40, m=40), torch.float64)
    run = mapped(ours("gp_predict", cpu), dict.fromkeys(tensors, 0))
    expected = work_of(lambda: call("gp_predict", tensors), passes)
    assert min(sizes["T"] for _, sizes, _ in expected) < 8
    assert work_of(lambda: run(tensors), passes) == expected
    assert_same(run(tensors), call("gp_predict", tensors, reference))


def test_a_call_with_nothing_mapped_runs_once(cpu, passes):
    def scaled(module, tensors):
        return (tensors["factor"] * call("rff_krr", others | {"x": tensors["x"]}, module)[0],)

    others = problem("rff_krr", ALONE, torch.float64)
    tensors = {"x": others["x"], "factor": torch.arange(3.0, dtype=torch.float64)}
    assert_same(
        with_gradients(mapped(functools.partial(scaled, fastvrf), {"factor": 0}), tensors),
        with_gradients(looped(functools.partial(scaled, reference), {"factor": 0}), tensors),
    )
    assert [job.layout.batch for job in passes] == [(), ()]


def test_bases_with_tasks_of_their_own_are_not_copied_past_the_workspace(cpu, passes, monkeypatch):
    sizes = Sizes((2,), d=8, D=200)
    problems = [problem("rff_krr", sizes, torch.float64, gaussian=False, seed=s) for s in range(5)]
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", 5 * problems[0]["omega"].nbytes)
    assert_as_a_loop("rff_krr", cpu, problems, {"x": 0, "y": 0, "query": 0})
    assert [job.layout.batch for job in passes if not job.backward] == [(2, 2), (2, 2), (1, 2)]


@every_solver
def test_a_task_that_fails_is_nan_and_spoils_no_other(native, name, passes):
    dims = {ridge_of(name): 0}
    problems = [problem(name, ALONE, torch.float64, seed=seed) for seed in range(SIZE)]
    tensors = moved(stacked(problems, dims), native.device)
    expected = looped(plain(name), dims)(tensors)[0]
    tensors[ridge_of(name)][1] = -100
    actual = mapped(ours(name, native), dims)(tensors)[0]
    assert actual[1].isnan().all()
    assert_same(actual[::2], expected[::2])


def test_the_report_on_each_task(cpu, passes):
    grams = torch.stack([torch.eye(2), -torch.eye(2), torch.ones(2, 2)])
    solution = torch.vmap(lambda g: fastvrf.krr_solve_ex(g, torch.ones(2, 1), 0, jitter=1e-3))(
        grams
    )
    assert solution.info.tolist() == [0, 1, 0]
    assert solution.jitter[::2].tolist() == [0, pytest.approx(1e-3)]


def test_the_checks_of_values_that_are_not_mapped(cpu):
    eye, y, weights = torch.eye(2), torch.ones(2, 1), torch.tensor([[1.0, 1.0], [1.0, -1.0]])

    def solve(y, weights):
        return fastvrf.krr_solve(eye, y, 0.1, sample_weight=weights)

    with pytest.raises(torch.linalg.LinAlgError):
        torch.vmap(lambda factor: factor * fastvrf.krr_solve(-eye, y, 0.1))(torch.ones(3))
    with pytest.raises(ValueError, match="sample_weight"):
        torch.vmap(solve, (0, None))(y.expand(3, 2, 1), weights[1])
    alpha = torch.vmap(solve, (None, 0))(y, weights)
    assert alpha.isnan().all((1, 2)).tolist() == [False, True]


def test_an_error_gives_the_shapes_within_the_vmap_and_leaves_it_whole(cpu):
    p = problem("rff_gram")

    def function(x):
        with pytest.raises(ValueError, match=r"x has shape \[3\]"):
            fastvrf.rff_gram(x[0], p["omega"], p["bias"])
        with pytest.raises(TypeError, match="omega is of type ndarray"):
            fastvrf.rff_gram(x, p["omega"].numpy(), p["bias"])
        with pytest.raises(torch.linalg.LinAlgError):  # from outside the vmap
            fastvrf.krr_solve(-torch.eye(2), torch.ones(2, 1), 0.1)
        return x.sum()

    torch.testing.assert_close(torch.vmap(function)(p["x"]), p["x"].sum((1, 2)))


@pytest.mark.parametrize("sizes", [Sizes((0,)), Sizes((2,), n=0)], ids=["no tasks", "no points"])
def test_nothing_to_map(cpu, sizes):
    tensors = problem("rff_gram", sizes)
    (gram,) = mapped(ours("rff_gram", cpu), {"x": 0, "mean": 0, "std": 0})(tensors)
    assert gram.shape == (*sizes.tasks, sizes.n, sizes.n)


def second_derivative(function, x):
    x = x.clone().requires_grad_()
    (first,) = torch.autograd.grad(torch.vmap(function)(x).sum(), x, create_graph=True)
    return torch.autograd.grad(first.square().sum(), x)


def escaped_from_a_gradient(function, x):
    def afterwards(example):
        escaped = []
        func.grad(lambda inner: escaped.append(inner) or inner.sum())(example)
        return function(*escaped)

    return torch.vmap(afterwards)(x)


def under_a_dispatch_mode(function, x):
    with FlopCounterMode(display=False):
        return torch.vmap(function)(x)


def with_a_graph_break(function, x):
    def broken(example):
        torch._dynamo.graph_break()
        return function(example)

    return torch.compile(torch.vmap(broken), backend="aot_eager")(x)


WAYS = {
    "second derivative": second_derivative,
    "grad(vmap)": lambda f, x: func.grad(lambda u: torch.vmap(f)(u).sum())(x),
    "jvp(vmap)": lambda f, x: func.jvp(torch.vmap(f), (x,), (cotangent(x),))[1],
    "vmap(jacrev)": lambda f, x: torch.vmap(func.jacrev(f))(x),
    "vmap(grad(vmap))": lambda f, x: torch.vmap(func.grad(lambda u: torch.vmap(f)(u)[0]))(x[None]),
    "after a gradient": lambda f, x: torch.vmap(lambda u: f(u - func.grad(f)(u)))(x),
    "escaped from a gradient": escaped_from_a_gradient,
    "functionalize": lambda f, x: func.functionalize(torch.vmap(f))(x),
    "inference mode": lambda f, x: torch.inference_mode()(torch.vmap(f))(x),
    "dispatch mode": under_a_dispatch_mode,
    "make_fx": lambda f, x: make_fx(torch.vmap(f))(x / 2)(x),
    "compile": lambda f, x: torch.compile(torch.vmap(f), fullgraph=True, backend="aot_eager")(x),
    "graph break": with_a_graph_break,
}


@pytest.mark.parametrize("way", WAYS)
def test_with_the_rest_of_torch(cpu, way):
    p = problem("rff_krr", ALONE, torch.float64, gaussian=False)

    def function_of(module):
        def function(x):
            return module.rff_krr(x, p["y"], p["query"], p["omega"], p["bias"], 0.1).sin().sum()

        return function

    torch.compiler.reset()
    x = problem("rff_krr", Sizes((SIZE,)), torch.float64)["x"]
    assert_same(WAYS[way](function_of(fastvrf), x), WAYS[way](function_of(reference), x))


MODULES = {
    "dense": lambda: RidgeHead(RandomFeatures(3, 16, learn_lengthscale=True, learn_bases=True)),
    "hadamard": lambda: RidgeHead(RandomFeatures(3, 16, kind="hadamard", activation="sincos")),
    "process": GPHead,
    "metavrf": lambda: MetaVRFHead(3, 16).eval(),
}


@pytest.mark.parametrize("kind", MODULES)
def test_an_ensemble_of_modules(cpu, kind, passes):
    torch.manual_seed(0)
    heads = [MODULES[kind]().double() for _ in range(SIZE)]
    with torch.no_grad():
        for parameter in torch.nn.ModuleList(heads).parameters():
            parameter += torch.randn_like(parameter) / 10
    p = problem("rff_krr", Sizes((2,)), torch.float64)
    task = p["x"], p["y"], p["query"]

    def predictions(output):
        return output[0] if kind == "process" else output

    parameters, buffers = func.stack_module_state(heads)
    ensemble = torch.vmap(lambda state: predictions(func.functional_call(heads[0], state, task)))
    actual = ensemble(parameters | buffers)
    actual.sin().sum().backward()
    expected = torch.stack([predictions(head(*task)) for head in heads])
    expected.sin().sum().backward()
    assert_same(actual, expected)
    learned = [name for name, each in heads[0].named_parameters() if each.grad is not None]
    assert learned
    for name in learned:
        each = [head.get_parameter(name).grad for head in heads]
        assert_same(parameters[name].grad, torch.stack(each))
