"""The record of where the torch backend is faster: rehearsed with an imaginary clock."""

import json
import shutil
import warnings
from pathlib import Path

import pytest
import torch

import fastvrf
from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda import timings as cuda_timings
from fastvrf.backends.cuda import tuner
from fastvrf.cli import main
from fastvrf.diagnostics import operators, tuning
from fastvrf.engine.operator import OPERATORS
from fastvrf.errors import KernelError
from tests.ops.problems import Sizes, call, evaluate, problem

CPU, FIXTURE = torch.device("cpu"), Path(__file__).parent / "format-1/timings.json"


@pytest.fixture
def ran(simulated, monkeypatch):
    """Makes the simulated card the default. Lists the passes that the torch backend runs."""
    monkeypatch.setitem(BACKENDS, "cuda", simulated)
    monkeypatch.setattr(BACKENDS["cpu"], "unavailable", lambda device=None: "hidden")
    passes = []
    for operator in OPERATORS.values():
        for side in ("forward", "backward"):
            run = getattr(operator, side)

            def watched(call, run=run, name=f"{operator.name} {side}"):
                passes.extend([name] * (call.backend is BACKENDS["torch"]))
                run(call)

            monkeypatch.setitem(vars(operator), side, watched)
    return passes


@pytest.fixture
def stored(simulated, ran):
    path = cuda_timings.table_path(simulated, CPU, "full")
    path.parent.mkdir(parents=True)
    return Path(shutil.copy(FIXTURE, path))


@pytest.fixture
def rehearsal(ran, monkeypatch):
    """The command without its search for tiles. The clock favors torch where it runs ``wins``."""
    wins = set()

    def measure(calls, device):
        seconds = []
        for one in calls:
            ran.clear()
            one()
            seconds.append(2.0 if not ran else 1.0 if ran[0] in wins else 3.0)
        return seconds

    monkeypatch.setattr(tuner, "tune", lambda *_: [])
    monkeypatch.setattr(tuning, "GRID", [operators.Sizes(2, 5, 4, 3, 12, 2)])
    monkeypatch.setattr(tuning, "measure", measure)
    return wins


def test_the_command_times_every_pass_and_the_default_follows(rehearsal, ran, simulated, capsys):
    tensors = problem("rff_krr")
    evaluate("rff_krr", tensors)  # a decision that the command must undo
    rehearsal |= {"rff_krr backward", "gram_spectral_mixture forward", "log_density forward"}
    assert main(["tune"]) == 0
    out, record = capsys.readouterr().out, cuda_timings.read(simulated, CPU, "full")
    timed = OPERATORS.keys() - {
        "solve_lower",
        "solve_upper",
    }  # whose solves are torch's on both backends
    assert set(record) == {(name, backward) for name in timed for backward in (False, True)}
    assert f"the faster in 3 of {2 * len(timed)} timed passes" in out
    assert "rff_krr backward at T = 2, n = 5, d = 3, C = 2, m = 4, D = 12" in out
    assert str(cuda_timings.table_path(simulated, CPU, "full")) in out
    ran.clear()
    for name in ("rff_krr", "gram_spectral_mixture", "gp_log_marginal"):
        expected = evaluate(name, problem(name), fastvrf.reference)
        torch.testing.assert_close(evaluate(name, problem(name)), expected, rtol=1e-4, atol=1e-4)
    assert sorted(ran) == sorted(rehearsal)


def test_a_case_that_cannot_run_or_finds_no_time_is_left_out(rehearsal, monkeypatch, capsys):
    def broken(calls, device):
        raise KernelError("planted")

    monkeypatch.setattr(tuning, "measure", broken)
    for arguments, reason in [([], "planted"), (["--minutes", "0"], "Time ran out after 0 of")]:
        assert main(["tune", *arguments]) == 0
        out, err = capsys.readouterr()
        assert "0 of 0 timed passes" in out
        assert reason in err


def test_a_run_that_is_cut_short_keeps_the_timings_it_did_not_renew(stored, simulated):
    before = cuda_timings.read(simulated, CPU, "full")
    renewed = before["rff_gram", True][0]._replace(cuda=7.0)
    cuda_timings.write(simulated, CPU, "full", [renewed])
    assert cuda_timings.read(simulated, CPU, "full") == before | {("rff_gram", True): [renewed]}


@pytest.mark.parametrize(
    ("sizes", "dtype", "options", "expected"),
    [
        (Sizes(), torch.float32, {}, ["rff_gram forward"]),
        (Sizes(n=7, D=24), torch.float32, {}, ["rff_gram forward"]),
        (Sizes(D=48), torch.float32, {}, []),
        (Sizes(d=120), torch.float32, {}, []),
        (Sizes(), torch.float64, {}, []),
        (Sizes(), torch.float32, {"precision": "fast"}, []),
        (Sizes(), torch.float32, {"backend": "cuda"}, []),
    ],
    ids=["timed", "near", "nearer a draw", "far from all", "float64", "fast", "by name"],
)
def test_what_the_stored_record_steers(stored, ran, sizes, dtype, options, expected):
    evaluate("rff_gram", problem("rff_gram", sizes, dtype), **options)
    assert ran == expected


def test_the_record_is_not_followed_where_torch_would_slice(stored, ran, monkeypatch):
    monkeypatch.setattr("fastvrf.backends.cuda.backend.kept_bits", lambda like: 11)
    call("rff_gram", problem("rff_gram"))
    assert ran == []


def test_a_repeated_call_does_not_look_again(stored, ran, monkeypatch):
    tensors = problem("rff_gram")
    call("rff_gram", tensors)
    monkeypatch.setattr(cuda_timings, "read", lambda *_: pytest.fail("it looked"))
    call("rff_gram", tensors)
    assert ran == ["rff_gram forward"] * 2


def test_one_compiled_graph_follows_the_record_at_each_size(stored, ran):
    graphs = []
    gram = torch.compile(
        fastvrf.rff_gram, fullgraph=True, dynamic=True, backend=lambda g, _: graphs.append(g) or g
    )
    for bases in (12, 96):
        inputs = problem("rff_gram", Sizes(D=bases), gaussian=False).values()
        torch.testing.assert_close(gram(*inputs), fastvrf.reference.rff_gram(*inputs))
    assert (len(graphs), ran) == (1, ["rff_gram forward"])


def test_another_card_or_version_has_its_own_record(simulate, monkeypatch):
    paths = {cuda_timings.table_path(simulate(card), CPU, "full") for card in (80, 90)}
    for version in ("torch.__version__", "triton.__version__"):
        monkeypatch.setattr(version, "99.0")
        paths.add(cuda_timings.table_path(simulate(90), CPU, "full"))
    assert len(paths) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: "[]",
        lambda text: json.dumps(json.loads(text) | {"format": cuda_timings.FORMAT + 1}),
        lambda text: text.replace('"D": 96', '"D": 0'),
        lambda text: text.replace("0.95", '"0.95"'),
        lambda text: text.replace("0.95", "NaN"),
        lambda text: text.replace("true", "1"),
    ],
    ids=["cut", "structure", "format", "no size", "no number", "NaN", "no flag"],
)
def test_a_damaged_record_is_ignored_with_one_warning(stored, ran, damage):
    stored.write_text(damage(stored.read_text()))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in (5, 6):
            call("rff_gram", problem("rff_gram", Sizes(n=n)))
    assert sum("run `fastvrf tune` again" in str(warning.message) for warning in caught) == 1
    assert ran == []
