"""The check at first use: a wrong kernel costs the user one warning, and never a wrong answer."""

import contextlib
import importlib
import shutil
import warnings

import pytest
import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode

import fastvrf
from fastvrf._triton import watch
from fastvrf._triton.launch import TritonLaunch
from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda import verdicts as cuda_verdicts
from fastvrf.backends.cuda.features import LITTLE_WORK
from fastvrf.backends.cuda.solver import SolverLaunch
from fastvrf.backends.cuda.verdicts import survey
from fastvrf.backends.interface import FeatureMap
from fastvrf.cli import main
from fastvrf.diagnostics import operators, speed
from fastvrf.engine import autograd, first_use, gpu, small_problems
from fastvrf.engine.chunking import Options
from fastvrf.engine.operator import OPERATORS
from tests.ops.problems import (
    NAMES,
    SOLVERS,
    Sizes,
    call,
    evaluate,
    problem,
    ragged,
    sliced,
    structured,
    transposed,
)

CPU = torch.device("cpu")
SIZES = Sizes(n=5, m=4, d=20, D=24)
USUAL_SIZES = small_problems.SIZES


@pytest.fixture
def start(simulate, monkeypatch):
    """Starts a process, as it were, in which the simulated card is the default."""
    monkeypatch.setattr(small_problems, "SIZES", dict.fromkeys(USUAL_SIZES, (16,)))  # for speed
    monkeypatch.setattr(BACKENDS["cpu"], "unavailable", lambda device=None: "hidden")

    def start(processors=8):
        backend = simulate(90, processors, checked=True)
        backend.calls_before_recording = 1
        monkeypatch.setitem(BACKENDS, "cuda", backend)
        return backend

    return start


@pytest.fixture
def checks(monkeypatch):
    """The problems that have been judged."""
    found, real = [], first_use._judge
    monkeypatch.setattr(first_use, "_judge", lambda *a: found.append(a[0]) or real(*a))
    return found


def plant(monkeypatch, fault, kind=TritonLaunch):
    """Calls ``fault`` after every launch of this kind that is not a replay."""
    real = kind.run
    monkeypatch.setattr(kind, "run", lambda launch: (real(launch), fault(launch)))


def slightly_off(launch):
    if launch.result.dtype == torch.float32:
        launch.result.mul_(1 + 2**-11)  # as TF32 would err


def refuse(launch):
    raise OSError("ptxas died")


@contextlib.contextmanager
def warns(count, match=""):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    messages = [str(each.message) for each in caught if "torch backend" in str(each.message)]
    assert len(messages) == count, messages
    assert all(match in message for message in messages)


def assert_right(name, tensors, **options):
    expected = evaluate(name, tensors, fastvrf.reference, **options)
    torch.testing.assert_close(evaluate(name, tensors, **options), expected, rtol=1e-4, atol=2e-5)


def test_right_kernels_are_checked_once_and_remembered(start, checks):
    tensors, state = problem("rff_krr", SIZES), torch.get_rng_state()
    backend = start()
    with warns(0):
        assert_right("rff_krr", tensors)
        assert len(checks) == 2  # one for each pass
        assert not backend.verdicts(CPU).wrong
        start()
        assert_right("rff_krr", tensors)
    assert len(checks) == 2
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "sizes", "shared"),
    [
        ("rff_fit", Sizes((), n=520, D=8), ()),
        ("gram_gaussian_spectrum", Sizes(d=3), ()),
        ("rff_krr", SIZES, ("mean", "std")),
    ],
    ids=["many rows", "direct differences", "stacked tasks"],
)
def test_other_routes_are_checked_and_replayed(start, checks, name, sizes, shared):
    backend = start()
    with warns(0):
        for seed in range(3):
            tensors = problem(name, sizes, seed=seed)
            assert_right(name, tensors | {key: tensors[key][0] for key in shared})
    assert len(checks) == 2
    assert not any(isinstance(replay, int) for replay in backend.replays.values())


@pytest.mark.full
def test_a_replay_follows_which_tasks_are_short_and_which_weights_are_0(start, checks):
    backend = start()
    with warns(0):
        for counts in ([12, 11], [3, 11], [11, 5]):
            weights = (torch.arange(12) < torch.tensor(counts)[:, None]).float()
            assert_right(
                "rff_krr", problem("rff_krr", Sizes(n=12, D=8)) | {"sample_weight": weights}
            )
    assert len(checks) == 2
    assert not any(isinstance(replay, int) for replay in backend.replays.values())


@pytest.mark.full
@pytest.mark.parametrize("tasks", [(), (2,)])
def test_hadamard_kernels_are_checked_and_replayed(start, checks, tasks):
    backend = start()
    with warns(0):
        for seed in range(3):
            sizes = SIZES._replace(tasks=tasks, d=70, D=300)
            assert_right("rff_krr", structured(problem("rff_krr", sizes, seed=seed), seed))
    assert len(checks) == 2
    assert not any(isinstance(replay, int) for replay in backend.replays.values())


@pytest.mark.full
@pytest.mark.parametrize("activation", ["sincos", "relu"])
def test_other_activations_are_checked_and_replayed(start, checks, activation):
    backend = start()
    with warns(0):
        for seed in range(3):
            assert_right(
                "rff_krr",
                problem("rff_krr", SIZES._replace(D=23), seed=seed),
                activation=activation,
            )
    assert len(checks) == 2
    assert not any(isinstance(replay, int) for replay in backend.replays.values())


def test_no_phase_of_a_relus_test_problem_is_near_zero():
    generator, shapes = torch.Generator().manual_seed(0), {"x": (500, 8), "omega": (4000, 8)}
    t = {
        name: small_problems.off_the_kink(name, small_problems.draw(name, shape, generator))
        for name, shape in (shapes | {"bias": (4000,), "mean": (8,), "std": (8,)}).items()
    }
    phases = t["x"] @ (t["mean"] + t["std"] * t["omega"]).T + t["bias"]
    assert phases.abs().min() > 0.5
    assert 0.4 < (phases > 0).double().mean() < 0.6


def test_points_too_wide_for_the_hadamard_kernels_go_to_torch(start, checks):
    start()
    tensors = structured(problem("rff_features", SIZES._replace(d=8193)))
    with warns(0):
        assert_right("rff_features", tensors)
    assert not checks
    with pytest.raises(RuntimeError, match="HadamardDraws up to a width of 8,192"):
        call("rff_features", tensors, backend="cuda")


def test_a_wrong_hadamard_kernel_is_found_out(start, monkeypatch):
    start()
    plant(monkeypatch, slightly_off)
    with warns(1, "hadamard_features_kernel, rff_features errs by"):
        assert_right("rff_features", structured(problem("rff_features", SIZES)), wrt=[])


@pytest.mark.full
@pytest.mark.parametrize("variant", ["plain", "float64", "fast", "awkward", "one of each"])
@pytest.mark.parametrize("name", NAMES)
def test_no_right_kernel_is_condemned(start, monkeypatch, name, variant):
    sizes = Sizes((), 1, 1, 1, 1, 1, 1) if variant == "one of each" else SIZES
    tensors = problem(name, sizes, torch.float64 if variant == "float64" else torch.float32)
    if variant == "plain":
        monkeypatch.setattr(small_problems, "SIZES", USUAL_SIZES)
    if variant == "awkward":
        tensors = problem(name, Sizes((2, 2), 9, 3, 19, 7), gaussian=False, cross=True)
        tensors = {key: sliced(transposed(tensor)) for key, tensor in tensors.items()}
        tensors = ragged(tensors) if name in SOLVERS else tensors
    backend = start()
    evaluate(name, tensors, backend="cuda", precision="fast" if variant == "fast" else "full")
    assert backend.verdicts(CPU, "fast" if variant == "fast" else "full").right


@pytest.mark.parametrize(("fault", "cause"), [(slightly_off, "errs by"), (refuse, "ptxas died")])
def test_a_planted_fault_gives_the_right_answer_and_one_warning(start, monkeypatch, fault, cause):
    plant(monkeypatch, fault)
    start()
    with warns(1, cause):
        for name in ("rff_gram", "rff_gram", "rff_gram", "gram_rbf"):
            assert_right(name, problem(name, SIZES), wrt=["x"])
    with pytest.raises(RuntimeError, match=f"backend 'cuda' cannot run: .*{cause}"):
        call("rff_gram", problem("rff_gram", SIZES), backend="cuda")


def test_a_wrong_verdict_is_remembered_and_a_failure_to_compile_is_not(start, checks, monkeypatch):
    tensors = problem("rff_features", SIZES)
    for fault, later_warnings in (refuse, 0), (slightly_off, 1):
        shutil.rmtree(start().verdicts(CPU).path.parent, ignore_errors=True)
        start()
        with monkeypatch.context() as patch, warns(1):
            plant(patch, fault)
            call("rff_features", tensors)
        start()
        checks.clear()
        with warns(later_warnings):
            call("rff_features", tensors)
        assert len(checks) == 1 - later_warnings


@pytest.mark.parametrize("registered", [False, True], ids=["eager", "registered"])
def test_a_kernel_of_the_backward_pass(start, monkeypatch, registered):
    if registered:
        monkeypatch.setattr(autograd, "_route", lambda tensors: "registered")
    start()
    plant(
        monkeypatch,
        lambda launch: launch.function == "substitute" and launch.arguments[-1][0].mul_(1.001),
        SolverLaunch,
    )
    with warns(1, "substitute_resident"):
        assert_right("krr_solve", problem("krr_solve", SIZES))


def test_what_a_forward_pass_saves_is_checked_too(start, monkeypatch):
    def wrong_factor(launch):
        if launch.function == "solve" and launch.paths["factor"]:
            launch.arguments[7][0].mul_(1.001)

    start()
    plant(monkeypatch, wrong_factor, SolverLaunch)
    tensors = problem("krr_solve", SIZES)
    with warns(0):
        call("krr_solve", tensors)
    with warns(1, "solve_resident"):
        assert_right("krr_solve", tensors)


def test_a_tiny_scale_hides_no_fault(start, monkeypatch):
    plant(monkeypatch, slightly_off)
    start()
    with warns(1, "errs by"):
        call("rff_gram", problem("rff_gram", SIZES), scale=1e-8)


def test_fast_does_not_vouch_for_full(start, monkeypatch):
    plant(monkeypatch, lambda launch: launch.result.mul_(1 + 2e-5))
    start()
    tensors = problem("rff_features", SIZES._replace(d=4))  # one binary serves both
    with warns(0):
        call("rff_features", tensors, precision="fast")
    with warns(1, "errs by"):
        call("rff_features", tensors)


def test_a_wrong_kernel_condemns_no_other(start, checks, monkeypatch):
    plant(monkeypatch, lambda launch: "gram" in launch.traits()[0] and slightly_off(launch))
    start()
    with warns(1):
        call("rff_fit", problem("rff_fit", SIZES))
    start()
    call("krr_solve", problem("krr_solve", SIZES), backend="cuda")
    with warns(1):
        assert_right("rff_fit", problem("rff_fit", SIZES), wrt=[])
    assert len(checks) == 2  # the failure was remembered


def test_one_branch_of_a_kernel_vouches_for_no_other(start, monkeypatch):
    def spoil_the_gradient_of_x(launch):
        if "backward" in launch.traits()[0] and (of_x := launch.arguments[3].x).rows:
            of_x.start.mul_(2)

    plant(monkeypatch, spoil_the_gradient_of_x)
    start()
    with warns(0):
        call("rff_fit", problem("rff_fit", SIZES))  # projects, with the same binary
    with warns(1, "backward_kernel"):
        assert_right("rff_predict", problem("rff_predict", SIZES), wrt=["query"])


def test_a_symmetric_product_vouches_for_no_other(simulated):
    a = torch.empty(2, 40, 40)
    found = [survey(lambda _, b=b: simulated.inner(a, b, "full"), {}) for b in (None, a)]
    products = [{t: b for t, b in each.items() if "product" in t} for each in found]
    assert set(products[0].values()) == set(products[1].values())
    assert products[0].keys() - products[1].keys()
    assert products[1].keys() - products[0].keys()


def test_the_command_checks_both_main_loops_of_a_large_card(simulate, monkeypatch):
    def note(operator, sizes, backend, device):
        shapes = (sizes.n, sizes.d), (sizes.D, sizes.d), (sizes.D,)
        x, draws, bias = (torch.empty(shape).expand(sizes.T, *shape) for shape in shapes)
        feature_map = FeatureMap(draws, bias, None, None, 1.0)
        splits.append(simulate(120, 188).features(x, feature_map, "full").splits)
        return operators.Errors(0, 0)

    splits = []
    monkeypatch.setattr("fastvrf.backends.cuda.features.LITTLE_WORK", LITTLE_WORK)
    monkeypatch.setattr(operators, "_errors", note)
    operators.check("rff_gram", "cuda", CPU)
    assert splits == [False, True]


def test_the_commands_name_a_wrong_kernel(start, monkeypatch, capsys):
    monkeypatch.setattr(operators, "SIZES", operators.Sizes(2, 5, 4, 20, 24, 2))
    monkeypatch.setattr(operators, "ARGUMENTS", {"rff_gram": operators.ARGUMENTS["rff_gram"]})
    plant(monkeypatch, slightly_off)
    start()
    assert main(["info", "--check"]) == 1
    cuda, torch_ = capsys.readouterr().out.split("Error of the")[1:]
    assert "FAILED: backend 'cuda' cannot run" in cuda
    assert "  ok" in torch_
    monkeypatch.setattr(speed, "CASES", {speed.Workload("small", 2, 5, 4, 20, 24, 2): ["gram"]})
    assert main(["demo", "--device", "cpu"]) == 1
    assert "FAILED: backend 'cuda' cannot run" in capsys.readouterr().out


def test_a_replay_that_fails_by_itself_is_given_up(start, monkeypatch):
    def fail(*tensors):
        failures.append(True)
        raise RuntimeError("planted")

    failures, tensors = [], problem("krr_solve", SIZES)
    monkeypatch.setattr(cuda_verdicts, "compile_replay", lambda *_: fail)
    start()
    with pytest.warns(RuntimeWarning, match="cannot replay.*planted"):
        [assert_right("krr_solve", tensors, wrt=[]) for _ in range(4)]
    assert len(failures) == 1


def test_the_search_for_a_problem_borrows_memory_and_writes_none(start):
    backend, operator, tensors = start(), OPERATORS["rff_gram"], problem("rff_gram", SIZES)
    before = {name: tensor.clone() for name, tensor in tensors.items()}
    options, layout = Options("cuda", "full", None, 0.0), autograd.layout_of(tensors, ())
    job = gpu.Pass(operator, False, options, layout, operator.public)
    small = small_problems.Problem(backend, job, tensors)
    for borrow in False, True:
        assert (small.build(borrow)[2]["x"].data_ptr() == tensors["x"].data_ptr()) == borrow
    first_use.check(backend, job, tensors)
    assert all(map(torch.equal, tensors.values(), before.values()))


def test_a_replay_whose_launch_fails(start):
    backend, tensors = start(), problem("krr_solve", SIZES)
    for _ in range(3):
        assert_right("krr_solve", tensors, wrt=[])
    backend.solver.shared_kib = 0
    with warns(1, "no kernel image"):
        assert_right("krr_solve", tensors, wrt=[])


def test_a_check_that_runs_out_of_memory_is_tried_again(start, checks, monkeypatch):
    def exhaust(launch):
        raise torch.OutOfMemoryError

    backend, tensors = start(), problem("krr_solve", SIZES)
    with monkeypatch.context() as patch, warns(1, "no memory"):
        plant(patch, exhaust, SolverLaunch)
        assert_right("krr_solve", tensors, wrt=[])
        with pytest.raises(torch.OutOfMemoryError):
            call("krr_solve", tensors, backend="cuda")
    call("krr_solve", tensors)
    assert len(checks) == 3
    assert backend.verdicts(CPU).right


def test_a_capture_neither_checks_nor_trusts(start, checks):
    backend, tensors = start(), problem("krr_solve", SIZES)
    for in_capture, warned, launches in (True, 1, False), (False, 0, True), (True, 0, True):
        backend.in_capture = in_capture
        with warns(warned, "before the capture"), backend.solver.recording() as made:
            assert_right("krr_solve", tensors, wrt=[])
        assert bool(made) == bool(checks) == launches


def test_the_check_is_free_of_the_callers_modes(start, checks):
    start()
    tensors = problem("krr_solve", SIZES)
    with warns(0), torch.inference_mode(), torch.autocast("cpu"):
        call("krr_solve", tensors)
    packed = []
    tensors["y"].requires_grad_()
    with warns(0), torch.autograd.graph.saved_tensors_hooks(packed.append, lambda _: None):
        call("krr_solve", tensors)
    assert len(checks) == 2
    assert len(packed) == 6  # the call's own: three inputs and three results


@pytest.mark.parametrize(
    "sizes",
    [Sizes((600,), 25, 75, 256, 512, 5), Sizes((4,), 100, 300, 256, 65536, 20)],
    ids=["many tasks", "many bases"],
)
def test_a_large_call_shrinks_and_keeps_its_loops(start, monkeypatch, sizes):
    monkeypatch.setattr(small_problems, "SIZES", USUAL_SIZES)
    backend, operator = start(132), OPERATORS["rff_krr"]
    (tasks,), n, m, d, bases, outputs, _ = sizes
    shapes = {"x": (tasks, n, d), "y": (tasks, n, outputs), "query": (tasks, m, d)}
    shapes |= {"omega": (bases, d), "bias": (bases,), "ridge": ()}
    tensors = {name: torch.empty(shape) for name, shape in shapes.items()}
    options, layout = Options("cuda", "full", None, 0.0), autograd.layout_of(tensors, ())
    job = gpu.Pass(operator, False, options, layout, operator.public)
    found = survey(job.on(backend), tensors)
    assert set(found) > set(found.values())  # some counts are over 1
    small = small_problems.Problem(backend, job, tensors)
    small.shrink(set(found), set(found.values()))
    job, work, tensors = small.build()
    assert set(survey(work, tensors)) >= set(found)
    assert sum(tensor.numel() for tensor in tensors.values()) < 2_000_000  # D passes 8,192


@pytest.mark.parametrize("name", ["rff_gram", pytest.param("rff_krr", marks=pytest.mark.full)])
def test_a_small_workspace_leaves_the_problem_few_launches(start, monkeypatch, name):
    def plan(small, verdicts, wanted, binaries):
        small.shrink(wanted, binaries)
        found = survey(*small.build()[1:])
        assert wanted <= found.keys()
        counts.append(found.launches)
        verdicts.store(right=found)

    monkeypatch.setattr(small_problems, "SIZES", USUAL_SIZES)
    monkeypatch.setattr(first_use, "_judge", plan)
    counts, start().workspace = [], 1 << 12
    evaluate(name, problem(name, Sizes((1,), n=4, m=4, d=9, D=70)))
    assert len(counts) == 2
    assert max(counts) <= small_problems.FEW_LAUNCHES


class Bfloat16Products(TorchDispatchMode):
    """What matmul precision "medium" does on a CPU that has the instructions."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "mm" in function.__name__ and args[0].dtype == torch.float32:
            args = [a.bfloat16().float() if torch.is_tensor(a) else a for a in args]
        return function(*args, **kwargs or {})


@pytest.fixture
def medium_precision(monkeypatch):
    def rounding(work):
        def rounded():
            with Bfloat16Products():
                work()

        in_a_thread(rounded)

    in_a_thread, flags = first_use._in_a_thread, torch.backends.mkldnn.matmul
    monkeypatch.setattr(first_use, "_in_a_thread", rounding)
    before, flags.fp32_precision = flags.fp32_precision, "bf16"
    yield
    flags.fp32_precision = before


@pytest.mark.usefixtures("medium_precision")
def test_medium_matmul_precision_hides_no_fault(start, monkeypatch):
    plant(monkeypatch, slightly_off)
    start()
    with warns(1, "errs by"):
        call("rff_gram", problem("rff_gram", SIZES))


@pytest.mark.full
@pytest.mark.usefixtures("medium_precision")
@pytest.mark.parametrize("name", NAMES)
def test_medium_matmul_precision_leaves_the_yardstick_at_float32(start, monkeypatch, name):
    def watched(ours, plain, truth, *rest):
        errors.append(first_use.rms(plain - truth) / first_use.rms(truth))
        return error_ratio(ours, plain, truth, *rest)

    errors, error_ratio = [], first_use.error_ratio
    monkeypatch.setattr(first_use, "error_ratio", watched)
    start()
    evaluate(name, problem(name, SIZES), backend="cuda")
    assert 0 < max(errors) < 1e-4


def test_a_loop_is_checked_again_when_it_first_takes_a_second_turn(start, checks, monkeypatch):
    plant(monkeypatch, lambda launch: launch.y.shape[1] > 32 and refuse(launch), SolverLaunch)
    start()
    with warns(0):
        call("krr_solve", problem("krr_solve", SIZES))
    with warns(1):
        assert_right("krr_solve", problem("krr_solve", Sizes(n=40)), wrt=[])
    assert len(checks) == 2


@pytest.mark.parametrize(
    ("name", "precision", "module", "function"),
    [
        ("rff_features", "fast", "one_pass", "floats_step"),
        ("gram_rbf", "full", "radial", "by_differences"),
    ],
)
def test_the_check_takes_the_branches_of_remote_points(
    start, monkeypatch, name, precision, module, function
):
    def wrong(*arguments):
        result = right(*arguments)
        return (result[0] * 1.1, result[1]) if isinstance(result, tuple) else result * 1.1

    owner = importlib.import_module(f"fastvrf._triton.{module}")
    right = getattr(owner, function)
    monkeypatch.setattr(owner, function, wrong)
    start()
    with warns(1, "errs by"):
        call(name, problem(name, SIZES), precision=precision)


def test_a_binary_is_named_by_all_that_triton_compiles_in(simulated):
    made = []
    with watch.watching(made.append):
        simulated.inner(torch.empty(2, 40, 40), None, "full")
    launch = next(each for each in made if "num_warps" in each.options)
    first, *rest = launch.arguments
    shifted = first._replace(start=first.start.flatten()[1:])
    others = [
        launch._replace(options=launch.options | {"num_warps": 1}),
        launch._replace(arguments=(shifted, *rest)),
        next(each for each in made if each.kernel is not launch.kernel),
    ]
    assert len({each.traits()[0] for each in (launch, *others)}) == 4
    assert launch._replace(programs=1).traits() == launch.traits()


def test_kernels_that_take_the_same_arguments_have_their_own_names(simulated):
    @triton.jit
    def first(count):
        pass

    @triton.jit
    def second(count):
        pass

    names = [TritonLaunch(kernel, 1, None, (5,), {}).traits() for kernel in (first, second)]
    assert [traits[0].split()[0] for traits in names] == ["first", "second"]
    assert names[0][1:] == [f"{names[0][0]} without", f"{names[0][0]} count"]


@pytest.mark.parametrize(
    ("ratios", "right"),
    [
        ([1], True),
        ([500, 1.5, 1], True),
        ([2] * 16, True),
        ([2.1] * 16, False),
        ([500, 101], False),
    ],
    ids=["at once", "after a fluke", "within the margin", "past it", "grossly"],
)
def test_how_many_draws_a_verdict_takes(start, monkeypatch, ratios, right):
    left = list(ratios)
    monkeypatch.setattr(first_use, "_ratio", lambda draws, precision: left.pop(0))
    start()
    with warns(0 if right else 1):
        call("rff_features", problem("rff_features", SIZES._replace(tasks=())))
    assert not left


def test_the_problem_that_is_judged_is_small(start, checks):
    start()
    call("rff_features", problem("rff_features", SIZES._replace(tasks=(), D=400)))
    assert checks[0].build()[0].layout.sizes["D"] == 128  # two tiles


def test_each_device_has_the_verdicts_of_its_card(start):
    backend = start()
    card = backend.card(CPU)
    backend.card = lambda device: card._replace(name=device.type)
    assert backend.verdicts(CPU).path != backend.verdicts(torch.device("meta")).path
