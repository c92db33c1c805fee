"""A pass is recorded once and replayed: with the same bits, in bounded memory, by the right key."""

import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import fastvrf
from fastvrf._triton import watch
from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda import recorder
from fastvrf.backends.cuda.recorder import Buffer
from fastvrf.backends.cuda.replay import pack
from fastvrf.covariances import RBF, Matern
from fastvrf.engine import autograd, shapes
from fastvrf.engine.options import Options
from fastvrf.engine.passes import Pass
from tests.cuda_solver.host import on_stream
from tests.cuda_solver.problems import assert_same_bits
from tests.ops.problems import Sizes, call, evaluate, problem, ragged, transposed
from tests.triton_kernels.test_compiled import findings
from tests.triton_kernels.test_layouts import off_by_one_element

SIZES = Sizes(n=4, m=4, d=20, D=16)
NEVER = 10**9


@pytest.fixture
def install(simulate, monkeypatch):
    """Makes a simulated backend the one in use."""

    def install(calls_before_recording=0):
        backend = simulate()
        backend.calls_before_recording = calls_before_recording
        monkeypatch.setitem(BACKENDS, "cuda", backend)
        return backend

    return install


@pytest.fixture
def planned(monkeypatch):
    """The launches that Python has worked out, as a replay does not."""
    found, real = [], watch._WATCHER

    class Counting:
        set, reset = staticmethod(real.set), staticmethod(real.reset)

        def get(self):
            found.append(True)
            return real.get()

    monkeypatch.setattr(watch, "_WATCHER", Counting())
    return found


def run(name, tensors, **options):
    return evaluate(name, tensors, backend="cuda", **options)


@pytest.mark.parametrize("name", ["rff_krr", "krr_solve_ex", "gp_log_marginal"])
def test_the_third_call_plans_nothing_and_has_the_same_bits(install, planned, name):
    problems = [ragged(problem(name, SIZES, seed=seed), seed=seed) for seed in range(3)]
    install(NEVER)
    expected = run(name, problems[2])
    install(1)
    for tensors in problems:
        planned.clear()
        actual = run(name, tensors)
        assert bool(planned) == (tensors is not problems[2])
    assert_same_bits(actual, expected)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the real libcuda is loaded")
def test_a_replay_hands_libcuda_what_triton_does(tmp_path):
    from tests.triton_kernels.launching import STREAM

    first, *replays = findings("replaying", tmp_path, tmp_path=tmp_path)
    assert {"x of 0", "omega of 0", "at 0", STREAM} <= {v for launch in first for v in launch}
    for number, launches in enumerate(replays, 1):
        expected = json.dumps(first).replace("of 0", f"of {number}")
        assert json.dumps(launches) == expected.replace(str(STREAM), str(STREAM + number))


def test_results_outlive_the_next_call(install):
    install()
    first = run("rff_krr", problem("rff_krr", SIZES))
    copies = {name: tensor.clone() for name, tensor in first.items()}
    run("rff_krr", problem("rff_krr", SIZES, seed=1))
    assert_same_bits(first, copies)


def test_a_registered_call_is_known_by_its_shapes_too(install, monkeypatch):
    monkeypatch.setattr(autograd, "_route", lambda tensors: "registered")
    install()
    tensors = problem("rff_features", SIZES)
    for n in 4, 3:  # with the same strides
        some = tensors | {"x": tensors["x"][:, :n]}
        expected = call("rff_features", some, fastvrf.reference)
        torch.testing.assert_close(call("rff_features", some, backend="cuda"), expected)


@pytest.mark.parametrize("tasks", [(), (2,), (2, 2)], ids=str)
def test_a_result_is_no_view(install, tasks):
    install()
    tensors = problem("rff_gram", SIZES._replace(tasks=tasks))
    assert call("rff_gram", tensors, backend="cuda")[0]._base is None


def test_inputs_may_overlap_in_one_call_and_not_in_the_next(install):
    room = torch.randn(3, 4, 20, generator=torch.Generator().manual_seed(0))
    tensors = problem("rff_gram", SIZES, cross=True)
    pairs = [(room[:2], room[:2]), (room[:2], room[1:]), (room[1:], room[:2].flip(0))]
    problems = [tensors | {"x": x, "x2": x2} for x, x2 in pairs]
    install(NEVER)
    expected = [run("rff_gram", each, wrt=["x2"]) for each in problems]
    backend = install()
    assert_same_bits([run("rff_gram", each, wrt=["x2"]) for each in problems], expected)
    assert len(backend.replays) == 2  # one for each pass


def test_torch_steps_follow_an_input_to_another_offset(install):
    install()
    tensors = ragged(problem("gp_log_marginal", SIZES))
    expected = run("gp_log_marginal", tensors)
    later = {key: torch.cat([t] * 9)[-len(t) :] for key, t in tensors.items()}
    assert_same_bits(run("gp_log_marginal", later), expected)


def test_no_tensor_is_held(install):
    install()
    tensors = problem("rff_krr", SIZES)
    results = run("rff_krr", tensors)
    held = [weakref.ref(t.untyped_storage()) for t in (*tensors.values(), *results.values())]
    assert all(each() is not None for each in held)
    del tensors, results
    gc.collect()
    assert all(each() is None for each in held)


def test_a_replay_holds_its_binaries(install, monkeypatch):
    """Triton unloads a binary that nothing holds, and a replay calls it by its bare handle."""
    from triton.runtime.interpreter import InterpretedFunction

    class Binary:
        function = packed_metadata = None

        def __init__(self, *arguments, **options):
            self.run = lambda *values: None
            loaded.add(self)

    loaded, backend = weakref.WeakSet(), install()
    monkeypatch.setattr(InterpretedFunction, "warmup", staticmethod(Binary))
    call("rff_features", problem("rff_features", SIZES), backend="cuda")
    gc.collect()
    assert loaded
    backend.forget_plans()
    gc.collect()
    assert not loaded


def test_the_stream_is_read_at_every_replay(install):
    backend, tensors = install(), problem("krr_solve", SIZES)
    for stream in (3, 2**40, 0):
        with on_stream(stream), backend.solver.recording() as made:
            call("krr_solve", tensors, backend="cuda")
        assert [launch.stream for launch in made] == [stream]


def test_way_and_shot_may_change_and_the_oldest_is_dropped(install, monkeypatch):
    monkeypatch.setattr("fastvrf.backends.cuda.backend.MOST_REPLAYS", 3)
    backend = install(1)
    for n, outputs in [(2, 1), (3, 1), (2, 1), (3, 2), (4, 2), (2, 1), (5, 5), (2, 1), (5, 5)]:
        tensors = problem("krr_solve", Sizes(n=n, C=outputs))
        expected = call("krr_solve", tensors, fastvrf.reference)
        torch.testing.assert_close(call("krr_solve", tensors, backend="cuda"), expected)
        assert len(backend.replays) <= 3
    assert len(backend.replays) == 3


def test_threads_share_a_replay(install, monkeypatch):
    monkeypatch.setattr("fastvrf.backends.cuda.backend.MOST_REPLAYS", 2)
    problems = [problem("krr_solve", Sizes(n=3 + seed % 3), seed=seed) for seed in range(48)]
    install(NEVER)
    expected = [call("krr_solve", tensors, backend="cuda") for tensors in problems]
    install(1)
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda t: call("krr_solve", t, backend="cuda"), problems))
    assert_same_bits(actual, expected)


def test_a_capture_records_nothing(install):
    backend, tensors = install(), problem("krr_solve", SIZES)
    backend.in_capture = True
    call("krr_solve", tensors, backend="cuda")
    assert list(backend.replays.values()) == [1]


def test_a_pass_that_is_too_long_is_not_recorded(install, planned, monkeypatch):
    tensors = problem("rff_krr", SIZES)
    install()
    expected = call("rff_krr", tensors, backend="cuda")
    monkeypatch.setattr(recorder, "MOST_STEPS", 2)
    install()
    for _ in range(2):
        planned.clear()
        assert_same_bits(call("rff_krr", tensors, backend="cuda"), expected)
        assert planned


def test_new_tiles_drop_the_replays(install, planned):
    backend, tensors = install(), problem("krr_solve", SIZES)
    call("krr_solve", tensors, backend="cuda")
    backend.forget_plans()
    planned.clear()
    call("krr_solve", tensors, backend="cuda")
    assert planned


def test_buffers_share_bytes_only_if_no_step_has_both():
    lives = [(1024, 0, 1), (1000, 1, 2), (512, 2, 3), (1, 2, 2), (2048, 4, 4)]
    buffers = [Buffer("empty", size, None, first, last) for size, first, last in lives]
    offsets, size = pack(buffers)
    assert ([offsets[buffer] for buffer in buffers], size) == ([0, 1024, 0, 512, 0], 2048)


def test_a_replay_stays_within_the_workspace(install, monkeypatch):
    from tests.triton_kernels.interpreter import State

    monkeypatch.setattr(State, "pick", lambda programs: ())
    install().workspace = 1 << 20
    tensors = problem("rff_krr", Sizes((), n=30, m=30, d=20, D=6000, C=8))
    run("rff_krr", tensors, wrt=["std"], check=False)
    assert all(each.__name__ == "replay" for each in BACKENDS["cuda"].replays.values())
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
        run("rff_krr", tensors, wrt=["std"], check=False)
    assert 0 < max(event.self_cpu_memory_usage for event in record.events()) <= 1 << 20


# Pairs of calls whose keys differ in one field.


def changed(name, key, change, **options):
    tensors = problem(name, SIZES)
    other = tensors | {key: change(tensors[key])}
    return [lambda t=t: call(name, t, backend="cuda", **options) for t in (tensors, other)]


def optioned(name, **options):
    tensors = problem(name, SIZES)
    tensors |= {"gram": 0 * tensors["gram"] + 1, "ridge": torch.zeros(2)} if "y" in tensors else {}
    return [lambda o=o: call(name, tensors, backend="cuda", **o) for o in ({}, options)]


def differentiated(*choices):
    tensors = problem("krr_solve", SIZES)
    return [lambda wrt=wrt: run("krr_solve", tensors, wrt=wrt) for wrt in choices]


def covariances():
    x = problem("gram_rbf", SIZES)["x"]
    return [lambda k=k: fastvrf.gram(k, x, backend="cuda") for k in (RBF(1.0), Matern(1.0))]


def checks():
    tensors = problem("krr_solve", SIZES)
    return [lambda c=c: call("krr_solve", tensors, backend="cuda", check=c) for c in (False, True)]


def dtypes():
    problems = [problem("krr_solve", SIZES, dtype) for dtype in (torch.float32, torch.float64)]
    return [lambda t=t: call("krr_solve", t, backend="cuda") for t in problems]


def workspaces():
    def within(workspace):
        BACKENDS["cuda"].workspace = workspace
        return call("rff_gram", problem("rff_gram", Sizes(D=200)), backend="cuda")

    return [lambda: within(1 << 30), lambda: within(1 << 11)]


ONE_FIELD = {
    "operator": covariances,
    "precision": lambda: optioned("rff_features", precision="fast"),
    "scale": lambda: optioned("rff_features", scale=3.0),
    "jitter": lambda: optioned("krr_solve_ex", jitter=1e-3),
    "results": lambda: differentiated([], ["y"]),
    "gradients": lambda: differentiated(["y"], ["ridge"]),
    "kept": checks,
    "workspace": workspaces,
    "shape": lambda: changed("rff_features", "x", lambda x: x[:, :3]),
    "strides": lambda: changed("rff_features", "x", transposed),
    "alignment": lambda: changed("rff_features", "x", off_by_one_element),
    "dtype": dtypes,
}


@pytest.mark.parametrize("field", ONE_FIELD)
def test_calls_that_differ_in_one_field(install, planned, field):
    first, second = ONE_FIELD[field]()
    install(NEVER)
    expected = second()
    install()
    first()
    planned.clear()
    assert_same_bits(second(), expected)
    assert planned


@pytest.mark.parametrize("field", ["name", "device", "backend"])
@pytest.mark.parametrize("backward", [False, True])
def test_fields_that_simulation_cannot_vary_through_a_call(install, field, backward):
    backend, counts = install(NEVER), []
    idle = SimpleNamespace(name="idle", forward=lambda call: None, backward=lambda call: None)
    first = {"name": "x", "device": "cpu", "backend": "cuda"}
    second = {"name": "query", "device": "meta", "backend": None}
    for case in (first, first, first | {field: second[field]}):
        tensors = {case["name"]: torch.empty(2, 3, device=case["device"])}
        options, layout = Options(backend=case["backend"]), shapes.cached_layout(tensors)
        backend.run(Pass(idle, options, layout, (), backward), tensors)
        counts.append(len(backend.replays))
    assert counts == [1, 1, 2]


@pytest.mark.parametrize(
    ("tensors", "tasks"),
    [
        ({"query": torch.empty(2, 3)}, ()),
        ({"x": torch.empty(2, 4)}, ()),
        ({"x": torch.empty(2, 3, dtype=torch.float64)}, ()),
        ({"x": torch.empty(2, 3, device="meta")}, ()),
        ({"x": torch.empty(2, 3)}, (5,)),
    ],
    ids=["name", "shape", "dtype", "device", "tasks"],
)
def test_layouts_that_differ_in_one_field(monkeypatch, tensors, tasks):
    monkeypatch.setattr(shapes, "_LAYOUTS", {})
    expected = autograd.layout_of(tensors, tasks)
    shapes._LAYOUTS.clear()
    assert autograd.layout_of({"x": torch.empty(2, 3)}, ()) != expected
    assert autograd.layout_of(tensors, tasks) == expected


def test_a_sparse_tensor_is_refused_after_a_dense_one_of_its_shape():
    autograd.layout_of({"x": torch.ones(2, 3)}, ())
    with pytest.raises(TypeError, match="sparse"):
        autograd.layout_of({"x": torch.ones(2, 3).to_sparse()}, ())


def test_plans_that_differ_in_one_field(simulated):
    first = torch.empty(0), "full"
    cards = {"cpu": simulated.card(None), "meta": simulated.card(None)._replace(processors=3)}
    simulated.card = lambda device: cards[device.type]
    for second in [
        (torch.empty(0, device="meta"), "full"),
        (torch.empty(0, dtype=torch.float64), "full"),
        (torch.empty(0), "fast"),
    ]:
        simulated.forget_plans()
        expected = simulated.plan(*second)
        simulated.forget_plans()
        assert simulated.plan(*first) != expected == simulated.plan(*second)
