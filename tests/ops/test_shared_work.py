"""What tasks share is computed once, and the results are those of the plain formulas."""

import itertools

import pytest
import torch

import fastvrf
from fastvrf import _cholesky
from fastvrf.backends import BACKENDS, linalg
from fastvrf.engine import rewrites
from fastvrf.engine.call import Call
from fastvrf.engine.shapes import BASES, INPUTS
from tests.ops.problems import (
    Sizes,
    assert_accurate,
    assert_same,
    call,
    evaluate,
    moved,
    problem,
    ragged,
    sliced,
)

SIZES = Sizes((2, 3), n=7, m=9, d=5, D=24, C=2)
WIDE = SIZES._replace(n=3, C=40)
# The tensors that have tasks, and the calls that are then made, with how many tasks each has.
REWRITES = [
    ("rff_features", SIZES, "x", "rff_features 1"),
    ("rff_gram", SIZES, "x", "rff_gram 1"),
    ("rff_gram", SIZES, "x2", "rff_gram 1"),
    ("rff_predict", SIZES, "query", "rff_predict 1"),
    ("rff_predict", SIZES, "weights", "rff_predict 1"),
    ("rff_fit", SIZES, "y", "rff_fit 1"),
    ("rff_fit", SIZES._replace(n=40, D=8, d=40), "y", "rff_fit 1"),  # the primal route
    ("krr_solve", SIZES, "y", "krr_solve 1"),
    ("krr_solve_ex", SIZES, "y", "krr_solve_ex 1"),
    ("gram_linear", SIZES._replace(d=20), "x", "gram_linear 1"),
    ("gram_linear", SIZES._replace(d=40, m=2), "x2", "gram_linear 1"),
    ("gp_log_marginal", SIZES, "y", "gram_matern52 1, krr_solve_ex 1"),
    ("rff_krr", SIZES._replace(n=30), "y", "rff_krr 1"),
    ("rff_krr", SIZES._replace(n=30), "query", "rff_krr 1"),
    ("rff_krr", SIZES._replace(n=30), "y query", "rff_fit 1, rff_predict 6"),
    ("rff_krr", SIZES._replace(m=40, C=1), "x y ridge", "rff_fit 6, rff_predict 1"),
    ("rff_krr", WIDE, "x y query omega", "rff_gram 6, krr_solve 6, rff_gram 6, gram_linear 6"),
    ("rff_krr", WIDE, "query ridge", "rff_gram 1, krr_solve 6, rff_gram 1, gram_linear 6"),
]
every_rewrite = pytest.mark.parametrize(
    ("name", "sizes", "own", "expected"), REWRITES, ids=[f"{r[0]}: {r[2]}" for r in REWRITES]
)


@pytest.fixture
def calls(monkeypatch, threads, around_passes):
    """The forward passes that run. Calls cost nothing, so that small problems are rewritten."""
    monkeypatch.setattr(rewrites, "CALL", 0)
    threads(1)
    seen = []

    def watched(job, run):
        if not job.backward:
            seen.append(f"{job.operator.name} {job.layout.sizes['T']}")
        return run()

    around_passes(watched)
    return seen


def sharing(name, sizes, own, dtype=torch.float64, cross=True, **options):
    """A problem in which only the tensors named in ``own`` have tasks."""
    tensors = problem(name, sizes, dtype, cross=cross, **options)
    return {
        key: tensor if key in own.split() else tensor[(0,) * (tensor.dim() - len(INPUTS[key]))]
        for key, tensor in tensors.items()
    }


def assert_right(name, tensors, **options):
    found = evaluate(name, tensors, backend="cpu", **options)
    assert_same(found, evaluate(name, tensors, fastvrf.reference, **options))
    assert found["output 0"].is_contiguous()


@every_rewrite
def test_each_rewrite_is_taken_and_is_accurate(native, calls, name, sizes, own, expected):
    def make(seed):
        return sharing(name, sizes, own, torch.float32, gaussian=False, seed=seed)

    assert_accurate(name, native, make)
    assert ", ".join(calls).startswith(expected)


@pytest.mark.usefixtures("cpu", "calls")
@pytest.mark.parametrize("sizes", [SIZES, WIDE, SIZES._replace(n=30)], ids=["", "wide", "primal"])
@pytest.mark.parametrize("name", ["rff_krr", "gp_predict", "gp_log_marginal"])
def test_any_tensors_may_be_shared(name, sizes):
    noise = "ridge" if name == "rff_krr" else "noise_variance"
    whole = ragged(problem(name, sizes, torch.float64), padding=1)
    keys = [key for key in ("x", "y", "query", "std", noise, "mask") if key in whole]
    for choice in itertools.product([True, False], repeat=len(keys)):
        own = set(itertools.compress(keys, choice))
        if own - {noise, "mask"}:  # which cannot make tasks by themselves
            tensors = sharing(name, sizes, " ".join(own))
            assert_right(
                name, tensors | {"mask": whole["mask"] if "mask" in own else whole["mask"][0, 0]}
            )


@pytest.mark.usefixtures("cpu")
def test_a_posterior_of_many_tasks_targets_solves_for_the_queries_once(calls):
    for variance in ("diagonal", "full"):
        assert_right("gp_predict", sharing("gp_predict", SIZES, "y"), variance=variance)
    solves = {step for step in calls if not step.startswith("gram")}
    assert solves == {"krr_factor 1", "solve_lower 1", "solve_upper 1"}


@pytest.mark.usefixtures("cpu")
def test_padding_may_hold_anything_on_the_way_through_the_cross_gram(calls):
    assert_right("rff_krr", ragged(problem("rff_krr", WIDE, torch.float64)), scale=0.4)
    assert calls[-1] == "gram_linear 6"


@pytest.mark.usefixtures("cpu", "calls")
@every_rewrite
def test_second_derivatives_and_writing_to_a_result(name, sizes, own, expected):
    options = {"jitter": 1e-6} if "y" in problem(name) else {}
    tensors = {key: t.requires_grad_() for key, t in sharing(name, sizes, own).items()}
    leaves, found = list(tensors.values()), []
    for module in (fastvrf, fastvrf.reference):
        output = call(name, tensors, module, **options)[0]
        output = output if "solve" in name or module is not fastvrf else output.add_(0)
        first = torch.autograd.grad(output.sin().sum(), leaves, create_graph=True)
        found.append(torch.autograd.grad(sum(g.square().sum() for g in first), leaves))
    torch.testing.assert_close(*found)


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize(
    ("name", "sizes"), [("krr_solve", SIZES), ("gp_log_marginal", SIZES), ("rff_krr", WIDE)]
)
def test_a_shared_system_that_fails_and_a_task_that_is_not_finite(calls, name, sizes):
    tensors = sharing(name, sizes, "y")
    tensors["y"][1, 2, 0, 0] = torch.nan
    finite = call(name, tensors)[0].reshape(6, -1).isfinite().all(1)
    assert finite.tolist() == [True] * 5 + [False]
    tensors["gram" if "gram" in tensors else "x"][0, 0] = torch.nan
    with pytest.raises(torch.linalg.LinAlgError, match=r"task \(0, 0\) .*pivot 1 .*6 of 6"):
        call(name, tensors)
    assert call(name, tensors, check=False)[0].isnan().all()
    assert f"{name} 6" not in calls


@pytest.mark.usefixtures("cpu")
def test_every_task_gets_the_shared_systems_report(calls):
    gram, y = torch.ones(7, 7).double(), torch.randn(2, 3, 7, 1).double()
    found = fastvrf.krr_solve_ex(gram, y, 0.0, jitter=1e-3)
    assert_same(found, fastvrf.reference.krr_solve_ex(gram, y, 0.0, jitter=1e-3))
    assert found.jitter.tolist() == [[1e-3] * 3] * 2
    assert calls == ["krr_solve_ex 1"]


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize(
    ("name", "sizes", "own", "change"),
    [
        ("rff_features", SIZES, "x", sliced),
        ("krr_solve", SIZES, "y", torch.clone),
        ("rff_krr", WIDE, "x y query", torch.clone),
        ("rff_krr", SIZES._replace(n=30), "y query", torch.clone),
    ],
)
def test_no_rewrite_outgrows_the_workspace(calls, monkeypatch, name, sizes, own, change):
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", 1 << 10)
    assert_right(name, {key: change(t) for key, t in sharing(name, sizes, own).items()})
    assert calls == [f"{name} 6"]


@pytest.mark.usefixtures("cpu")
def test_copies_of_masked_points_and_primal_weights_count_as_workspace(calls, monkeypatch):
    monkeypatch.setattr(BACKENDS["cpu"], "workspace", 1 << 15)
    wide = problem("rff_krr", WIDE._replace(d=200, m=2, C=70, D=64), torch.float64)
    assert_right("rff_krr", wide)
    assert calls.pop() == "gram_linear 6"
    assert_right("rff_krr", ragged(wide))
    assert calls.pop() == "rff_krr 6"
    for outputs, expected in (1, "rff_fit 1"), (3, "rff_fit 6"):
        assert_right("rff_fit", sharing("rff_fit", SIZES._replace(n=30, C=outputs), "y"))
        assert calls.pop() == expected


@pytest.mark.usefixtures("cpu")
def test_many_outputs_are_not_folded_onto_one_of_several_threads(calls, threads):
    tensors = sharing("krr_solve", Sizes((6,), n=200, C=20), "y")
    for count in 1, 6:
        threads(count)
        call("krr_solve", tensors)
    assert calls == ["krr_solve 1", "krr_solve 6"]


@pytest.mark.usefixtures("cpu", "calls")
@pytest.mark.parametrize(("name", "own"), [("rff_features", "x"), ("gp_predict", "y")])
def test_results_are_not_views(name, own):
    tensors, factor = sharing(name, SIZES, own), torch.ones((), requires_grad=True)
    with torch.no_grad():
        outputs = call(name, tensors)
    assert all(output.mul_(factor).requires_grad for output in outputs)
    outputs = call(name, {key: t.requires_grad_() for key, t in tensors.items()})
    assert not any(output.detach_().requires_grad for output in outputs)


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize("name", ["rff_gram", "gram_linear", "gram_rbf", "gram_cosine"])
def test_a_gram_of_x_with_itself_or_with_temporaries_keeps_its_tasks(calls, name):
    cross = name in ("gram_rbf", "gram_cosine")
    assert_right(name, sharing(name, SIZES._replace(d=40), "x", cross=cross))
    assert calls == [f"{name} 6"]


@pytest.mark.parametrize(
    ("sizes", "own"),
    [
        (Sizes((8,), 5, 75, 256, 512, 5), "x y query mean std"),
        (Sizes((2,), 500, 1500, 256, 2048, 100), "x y query"),
        (SIZES, "y"),  # too small to be worth more calls
    ],
)
def test_ordinary_tasks_stay_one_fused_call(sizes, own):
    tensors = {key: t.requires_grad_() for key, t in sharing("rff_krr", sizes, own).items()}
    assert call("rff_krr", tensors)[0].grad_fn.name() == "rff_krrBackward"


@pytest.mark.parametrize("workspace", [None, 1 << 12], ids=["whole", "cut"])
@pytest.mark.parametrize(
    ("name", "sizes", "cross"),
    [
        ("rff_gram", Sizes((3,), n=4, d=9, D=70), False),
        ("rff_gram", Sizes((3,), n=4, d=9, D=70), True),
        ("rff_predict", Sizes((3,), m=4, d=9, D=70), False),
        ("rff_krr", Sizes((3,), n=4, d=9, D=70), False),
        ("rff_krr", Sizes((3,), n=9, d=9, D=6), False),  # the primal route
    ],
)
def test_the_gradient_of_shared_bases_is_made_once(
    native, monkeypatch, name, sizes, cross, workspace
):
    def make(seed):
        own = "x x2 y query weights"
        tensors = sharing(name, sizes, own, torch.float32, cross, seed=seed)
        return ragged(tensors) if "y" in tensors else tensors

    def watched(call, name, part):
        if name in BASES and part is not None:
            tasks.add(len(part))
        add(call, name, part)

    tasks, add = set(), Call.add
    monkeypatch.setattr("fastvrf.backends.cpu.single_call.SMALL_GRADIENT", 0)
    if workspace:
        monkeypatch.setattr(BACKENDS[native.name], "workspace", workspace)
    if native.name == "cuda":  # the check at first use makes calls of its own
        evaluate(name, moved(make(0), native.device), backend="cuda")
        BACKENDS["cuda"].forget_plans()  # and a replay makes none
    monkeypatch.setattr(Call, "add", watched)
    assert_accurate(name, native, make)
    assert tasks == {1}


@pytest.mark.parametrize(("gram", "factorizations"), [(torch.eye(4), 1), (torch.ones(4, 4), 7)])
def test_jitter_costs_nothing_on_a_cpu_until_it_is_needed(monkeypatch, gram, factorizations):
    count, factor = itertools.count(), _cholesky._cholesky
    monkeypatch.setattr(_cholesky, "_cholesky", lambda system: (next(count), factor(system))[1])
    solution = linalg.solve(gram[None], torch.ones(1, 4, 1), torch.zeros(1), None, 1e-3)
    assert (next(count), solution.info.item()) == (factorizations, 0)
