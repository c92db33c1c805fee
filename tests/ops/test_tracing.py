"""torch.compile, torch.export, and tensors that hold no data."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import fastvrf
from fastvrf.covariances import RBF
from fastvrf.engine.operator import OPERATORS
from tests.ops.conftest import Target
from tests.ops.problems import (
    GRAMS,
    NAMES,
    STEPS,
    Sizes,
    assert_same,
    call,
    cotangent,
    each_of,
    every_operator,
    moved,
    problem,
    ragged,
)

# Tracing is slow. The other processes trace these steps too, and opcheck takes each gram's own.
every_traced = each_of(NAMES, covered=[*GRAMS, "gp_fit"])


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def inputs(name, target, sizes):
    tensors = problem(name, sizes, torch.float64)
    return moved(ragged(tensors) if "y" in tensors else tensors, target.device)


def with_gradients(function, tensors):
    tensors = {k: t.detach().requires_grad_(k != "mask") for k, t in tensors.items()}
    outputs = function(tensors)
    leaves = [tensor for tensor in tensors.values() if tensor.requires_grad]
    return outputs, torch.autograd.grad(outputs, leaves, [*map(cotangent, outputs)])


def expected(name, tensors):
    return with_gradients(lambda t: call(name, t, fastvrf.reference), tensors)


class Model(torch.nn.Module):
    def __init__(self, name, backend):
        super().__init__()
        self.name, self.backend = name, backend

    def forward(self, tensors):
        return call(self.name, tensors, backend=self.backend)


@every_traced
def test_one_compilation_serves_many_sizes(native, name):
    assert_one_compilation_serves(native, name)


@pytest.mark.full
@every_operator
def test_the_reference_compiles_once_too(name):
    assert_one_compilation_serves(Target("reference"), name)


def assert_one_compilation_serves(target, name):
    compiled = torch.compile(
        Model(name, target.name), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for index, sizes in enumerate([Sizes((2,), 5, 4, 3, 12, 6, 7), Sizes((3,), 7, 9, 4, 17, 2)]):
        tensors = inputs(name, target, sizes)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_same(with_gradients(compiled, tensors), expected(name, tensors))


@pytest.mark.parametrize("n", [5, 14], ids=["dual", "primal"])
def test_inductor_with_a_number_as_ridge(native, n):
    def model(tensors, **options):
        return (2 * call("rff_krr", tensors | {"ridge": 0.1}, jitter=1e-6, **options)[0],)

    tensors = inputs("rff_krr", native, Sizes(n=n))
    del tensors["ridge"]
    compiled = torch.compile(lambda t: model(t, backend=native.name), fullgraph=True)
    assert_same(
        with_gradients(compiled, tensors),
        with_gradients(lambda t: model(t, module=fastvrf.reference), tensors),
    )


@every_operator
def test_compile_of_grad(cpu, name):
    def loss(tensors, module):
        return sum(output.sin().sum() for output in call(name, tensors, module))

    tensors, grad = problem(name, dtype=torch.float64), torch.func.grad(loss)
    compiled = torch.compile(lambda t: grad(t, fastvrf), fullgraph=True, backend="aot_eager")
    assert_same(compiled(tensors), grad(tensors, fastvrf.reference))


def test_the_compiled_reference_notices_autocast():
    tensors = problem("rff_gram", Sizes(d=64))
    gram = torch.compile(Model("rff_gram", "reference"), fullgraph=True, backend="aot_eager")
    plain = gram(tensors)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(gram(tensors), plain)


def test_a_failed_task_is_nan_when_compiled(target):
    gram = torch.stack([torch.eye(2), -torch.eye(2)]).to(target.device)
    solve = torch.compile(fastvrf.krr_solve, fullgraph=True, backend="aot_eager")
    alpha = solve(gram, gram[0], 0.1, backend=target.name)
    assert alpha.isnan().all((1, 2)).tolist() == [False, True]


@every_traced
@pytest.mark.parametrize("strict", [False, True], ids=["non-strict", "strict"])
def test_export(cpu, name, strict, tmp_path):
    tensors = inputs(name, cpu, Sizes())
    dims = {key: [torch.export.Dim.AUTO] * tensor.dim() for key, tensor in tensors.items()}
    program = torch.export.export(
        Model(name, None), (tensors,), dynamic_shapes=[dims], strict=strict
    )
    assert "fastvrf.forward" in program.graph_module.code
    torch.export.save(program, tmp_path / "program.pt2")
    loaded = torch.export.load(tmp_path / "program.pt2").module()
    other = inputs(name, cpu, Sizes((3,), 7, 9, 4, 17, 5))
    assert_same(with_gradients(loaded, other), expected(name, other))
    empty = inputs(name, cpu, Sizes((3,), 0, 9, 4, 17, 5))
    assert_same(with_gradients(loaded, empty), expected(name, empty))


@pytest.mark.parametrize(("backend", "recorded"), [("cuda", "cuda"), (None, "cuda or torch")])
def test_a_program_from_a_gpu_runs_on_a_cpu(backend, recorded, cpu, monkeypatch):
    tensors = inputs("rff_krr", cpu, Sizes())
    with monkeypatch.context() as on_a_gpu:
        on_a_gpu.setattr("fastvrf.engine.autograd.select", lambda *_: "cuda")
        program = torch.export.export(Model("rff_krr", backend), (tensors,))
    assert repr(recorded) in program.graph_module.code
    assert_same(with_gradients(program.module(), tensors), expected("rff_krr", tensors))


def test_a_changing_ridge_is_compiled_once(cpu):
    gram, y, _ = problem("krr_solve", dtype=torch.float64).values()
    solve = torch.compile(fastvrf.krr_solve, fullgraph=True, dynamic=True, backend="aot_eager")
    for index, ridge in enumerate([0.1, 0.2, 0.3]):
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_same(solve(gram, y, ridge), fastvrf.reference.krr_solve(gram, y, ridge))


def test_the_derivative_of_a_traced_gradient_raises(cpu):
    tensors = problem("rff_gram")
    x = tensors["x"].requires_grad_()
    graph = make_fx(
        lambda x: torch.autograd.grad(call("rff_gram", tensors | {"x": x})[0].sum(), x)
    )(x)
    with pytest.raises(RuntimeError, match="has no derivative"):
        graph(x)[0].sum().backward()


def test_forward_mode_through_a_traced_graph_raises(cpu):
    tensors = problem("rff_gram")
    graph = make_fx(lambda t: call("rff_gram", t))(tensors)
    with pytest.raises((RuntimeError, NotImplementedError)):
        torch.func.jvp(graph, (tensors,), (tensors,))


@each_of(sorted(OPERATORS))
def test_registered_operators_pass_opcheck(native, name):
    tensors = inputs("krr_solve" if name in STEPS else name, native, Sizes())
    if name.startswith("solve_"):
        gram, y, _ = moved(problem("krr_solve", dtype=torch.float64), native.device).values()
        tensors = {"triangle": gram.tril(), "y": y}
    tensors = {
        key: t.nan_to_num().requires_grad_() if key != "mask" else t for key, t in tensors.items()
    }
    options = (native.name, "full", None, 0.0)
    arguments = (name, " ".join(tensors), list(tensors.values()), *options)
    assert set(torch.library.opcheck(torch.ops.fastvrf.forward, arguments).values()) == {"SUCCESS"}

    operator = OPERATORS[name]
    results = dict(zip(operator.results, torch.ops.fastvrf.forward(*arguments), strict=True))
    needs = " ".join(key for key in tensors if key != "mask")
    tensors |= {key: results[key] for key in operator.saved}
    tensors |= {f"{key}.grad": cotangent(results[key]) for key in operator.outputs}
    arguments = (name, " ".join(tensors), [t.detach() for t in tensors.values()], needs, *options)
    assert set(torch.library.opcheck(torch.ops.fastvrf.backward, arguments).values()) == {"SUCCESS"}


@every_operator
def test_tensors_without_data_get_the_right_shapes(name):
    tensors = problem(name)
    shapes = [output.shape for output in call(name, tensors)]
    outputs, grads = with_gradients(lambda t: call(name, t), moved(tensors, "meta"))
    assert [output.shape for output in outputs] == shapes
    assert [grad.shape for grad in grads] == [tensor.shape for tensor in tensors.values()]
    with FakeTensorMode() as mode:
        fakes = {key: mode.from_tensor(tensor) for key, tensor in tensors.items()}
        assert [output.shape for output in call(name, fakes)] == shapes


@every_operator
def test_make_fx_records_the_computation(target, name):
    graph = make_fx(lambda t: call(name, t, backend=target.name))(inputs(name, target, Sizes()))
    other = moved(problem(name, dtype=torch.float64, seed=1), target.device)
    other = inputs(name, target, Sizes()) | other
    assert_same(graph(other), call(name, other, fastvrf.reference))


def test_a_tensor_subclass(cpu):
    class Tagged(torch.Tensor):
        pass

    tensors = problem("rff_krr", dtype=torch.float64)
    (output,) = call("rff_krr", tensors | {"x": tensors["x"].as_subclass(Tagged)})
    assert isinstance(output, Tagged)
    with pytest.raises(torch.linalg.LinAlgError):
        fastvrf.krr_solve(-torch.eye(2).as_subclass(Tagged), torch.ones(2, 1), 0.1)
    assert_same(output.as_subclass(torch.Tensor), *call("rff_krr", tensors, fastvrf.reference))


class Plain(torch.nn.Module):
    def forward(self, x, y):
        options = {"backend": "reference"}
        omega, bias = x.new_ones(4, x.shape[1]), torch.arange(4.0)
        weights = fastvrf.rff_fit(x, y, omega, bias, 1.0, check=False, **options)
        return weights, fastvrf.gram(RBF(3.0), x, **options)


def test_the_reference_is_exported_with_any_number_of_rows_and_dimensions():
    n, d = torch.export.Dim("n", min=16, max=5000), torch.export.Dim("d", min=2, max=64)
    example = torch.randn(20, 3), torch.randn(20, 1)
    program = torch.export.export(Plain(), example, dynamic_shapes=[{0: n, 1: d}, {0: n}])
    other = torch.randn(600, 6), torch.randn(600, 1)
    torch.testing.assert_close(program.module()(*other), Plain()(*other), atol=1e-5, rtol=1e-4)
