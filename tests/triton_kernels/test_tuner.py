"""The tuner rehearsed on the CPU, with small problems and an imaginary clock."""

import json
import math
import multiprocessing
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from triton.runtime.errors import OutOfResources

from fastvrf._triton import tiles
from fastvrf.backends import BACKENDS
from fastvrf.backends.cuda import candidate, probes, tuner, worker
from fastvrf.backends.cuda.probes import ProbeSizes
from fastvrf.cli import main

CPU, NAME = torch.device("cpu"), "gram/small"
START = tiles.HOPPER[NAME]


class InProcess:
    """Stands for a worker, where the patches of this process apply."""

    def send(self, seconds, function):
        self.function = function

    def receive(self):
        try:
            return self.function()
        except Exception as error:
            raise worker.WorkerError(worker.failure(error)) from error

    def stop(self):
        pass


@pytest.fixture
def rehearsal(simulated, monkeypatch):
    """The backend, where ``cost`` says how long a tile takes and ``spoil`` edits its results."""
    monkeypatch.setitem(BACKENDS, "cuda", simulated)
    sizes = dict.fromkeys(probes.SIZES, ProbeSizes(1, 9, 20, 40, 3))
    monkeypatch.setattr(probes, "SIZES", sizes | {"product/large": ProbeSizes(1, 36, 36, 40, 3)})
    monkeypatch.setattr("fastvrf.diagnostics.tuning.GRID", [])
    simulated.cost, simulated.spoil = lambda tile: 1.0, lambda tile, results: None
    launcher, tried = probes._launcher, []

    def watched(name, *tensors):
        launch = launcher(name, *tensors)

        def run(plan):
            tried.append(plan.tiles[name])
            results = launch(plan)
            simulated.spoil(tried[-1], results)
            return results

        return run

    monkeypatch.setattr(probes, "_launcher", watched)
    monkeypatch.setattr(candidate, "measure", lambda run: simulated.cost(tried[-1]))
    monkeypatch.setattr(tuner, "Worker", InProcess)
    monkeypatch.setattr(tuner, "worker_count", lambda device: 2)
    yield simulated
    candidate._probe.cache_clear()


def search(backend, workers=None):
    workers = workers or [InProcess()]
    return tuner.search(NAME, backend.plan(torch.empty(0), "full"), CPU, math.inf, workers)


@pytest.mark.parametrize("count", [1, pytest.param(5, marks=pytest.mark.full)])
def test_the_search_goes_downhill_in_every_field(rehearsal, count):
    goal = START._replace(columns=16, depth=64, warps=8, stages=4, waves=2)
    rehearsal.cost = lambda tile: (
        1 + sum(abs(math.log(a / b)) for a, b in zip(tile, goal, strict=True))
    )
    outcome = search(rehearsal, [InProcess() for _ in range(count)])
    assert outcome.best.tile == goal
    assert not any(trial.fault for trial in outcome.trials)
    assert {trial.tile.rows for trial in outcome.trials} == {START.rows}


def test_wrong_and_oversized_candidates_lose_however_fast(rehearsal):
    def spoil(tile, results):
        if tile.stages > START.stages:
            raise OutOfResources(300_000, 232_448, "shared memory")
        if tile.stages < START.stages:
            results[0] *= 1 + 1e-5

    rehearsal.cost, rehearsal.spoil = (
        lambda tile: 1.0 if tile.stages == START.stages else 0.1,
        spoil,
    )
    outcome = search(rehearsal)
    assert outcome.best.tile == START
    oversized, wrong = (trial.fault for trial in outcome.trials if trial.fault)
    assert "shared memory" in oversized
    assert "accuracy rule" in wrong


def test_candidates_compile_side_by_side_and_are_timed_alone(rehearsal, monkeypatch):
    class Watched(InProcess):
        def send(self, seconds, function):
            running.append(function.__name__)
            seen.add(tuple(running))
            super().send(seconds, function)

        def receive(self):
            running.pop()
            return super().receive()

    running, seen = [], set()
    two = [START._replace(stages=2), START._replace(stages=4)]
    monkeypatch.setattr(tuner, "neighbors", lambda name, tile: two)
    search(rehearsal, [Watched() for _ in range(3)])
    assert seen == {("compile",), ("compile",) * 2, ("compile",) * 3, ("time",)}


class Simulating(worker.Worker):
    """A real process. Its kernels are simulated, and most of its tiles misbehave."""

    def send(self, seconds, function):
        super().send(seconds, misbehave, function)


def misbehave(function):
    from tests.triton_kernels.simulated import simulated_backend

    simulated_backend()  # sets up the interpreter
    candidate.measure = lambda run: 1 / function.__self__.tile.stages
    match function.__name__, function.__self__.tile.stages:
        case "compile", 4:
            os.kill(os.getpid(), signal.SIGKILL)
        case "time", 5:
            raise RuntimeError("CUDA error: an illegal memory access was encountered\nAdvice.")
        case "time", 6:
            time.sleep(600)
    return function()


@pytest.mark.full
def test_the_search_outlives_a_crash_a_dead_context_and_a_hang(rehearsal, monkeypatch):
    others = [START._replace(stages=stages) for stages in (4, 5, 6, 7)]
    monkeypatch.setattr(tuner, "neighbors", lambda name, tile: others)
    monkeypatch.setattr(tuner, "TIMING_SECONDS", 8)
    monkeypatch.setattr(tuner, "Worker", Simulating)
    plan = rehearsal.plan(torch.empty(0), "full")
    monkeypatch.setattr(
        rehearsal, "plan", lambda *_: plan._replace(tiles={NAME: START} | plan.tiles)
    )
    before, outcomes = multiprocessing.active_children(), tuner.tune(CPU, "full", math.inf)
    outcome = next(outcomes)
    outcomes.close()
    assert [trial.fault for trial in outcome.trials] == [
        None,
        "ended its process, with exit code -9",
        "cannot run: CUDA error: an illegal memory access was encountered",
        "did not finish in 8 seconds",
        None,
    ]
    assert tiles.read_table(rehearsal.card(CPU), "full")[NAME] == others[-1]
    assert multiprocessing.active_children() == before


def test_a_worker_is_replaced_after_a_crash_and_stopped_after_a_hang():
    def ask(seconds, *call):
        one.send(seconds, *call)
        return one.receive()

    one = worker.Worker()
    with pytest.raises(worker.WorkerError, match="exit code 3"):
        ask(60, os._exit, 3)
    process = ask(60, os.getpid)
    assert ask(60, os.getpid) == process != os.getpid()
    with pytest.raises(worker.WorkerError, match="did not finish"):
        ask(0.1, time.sleep, 60)
    assert process not in [child.pid for child in multiprocessing.active_children()]


def test_a_run_that_is_cut_short_keeps_the_tiles_that_it_finished(rehearsal, monkeypatch, capsys):
    def cost(tile):
        if tile.rows == tiles.HOPPER[second].rows:
            raise KeyboardInterrupt
        return tile.stages

    first, second, *_ = tiles.HOPPER
    monkeypatch.setattr(tuner, "neighbors", lambda name, tile: [tile._replace(stages=2)])
    rehearsal.cost = cost
    assert main(["tune"]) != 0
    assert first in capsys.readouterr().out
    tuned = tiles.HOPPER | {first: tiles.HOPPER[first]._replace(stages=2)}
    assert tiles.read_table(rehearsal.card(CPU), "full") == tuned


@pytest.mark.parametrize("precision", ["full", "fast"])
def test_the_command_writes_the_table_that_launchers_read(
    rehearsal, precision, capsys, monkeypatch
):
    monkeypatch.setattr(tuner, "neighbors", lambda name, tile: [tile._replace(stages=2)])
    rehearsal.cost = lambda tile: tile.stages
    assert "default tiles" in rehearsal.describe()
    assert main(["tune", "--precision", precision]) == 0
    assert str(tiles.table_path(rehearsal.card(CPU), precision)) in capsys.readouterr().out
    tuned = {name: tile._replace(stages=2) for name, tile in tiles.HOPPER.items()}
    assert rehearsal.plan(torch.empty(0), precision).tiles == tuned
    other = "fast" if precision == "full" else "full"
    assert rehearsal.plan(torch.empty(0), other).tiles == tiles.HOPPER
    assert ("tuned tiles" in rehearsal.describe()) == (precision == "full")


def test_nothing_is_written_if_no_tile_is_right(rehearsal, capsys):
    rehearsal.spoil = lambda tile, results: results[0].fill_(math.nan)
    assert main(["tune", "--minutes", "0"]) == 1
    assert "no tile works for features/small" in capsys.readouterr().err
    assert not tiles.table_path(rehearsal.card(CPU), "full").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_on_a_gpu_the_default_tiles_are_right_and_can_be_timed():
    best = {name: trial for name, _, trial in tuner.tune(torch.device("cuda"), "full", 0)}
    assert all(0 < trial.seconds < 1 for trial in best.values()), best


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_the_command_says_so(capsys):
    assert main(["tune"]) == 1
    assert "nothing to tune: no GPU" in capsys.readouterr().err


@pytest.mark.parametrize(
    "damage",
    [
        lambda table: table.update(format=tiles.FORMAT + 1),
        lambda table: table.update(tiles=[]),
        lambda table: table["tiles"].pop(NAME),
        lambda table: table["tiles"][NAME].update(rows=48),
        lambda table: table["tiles"][NAME].update(columns=512),
        lambda table: table["tiles"][NAME].update(stages="3"),
    ],
    ids=["format", "structure", "missing", "no power of 2", "too large", "no number"],
)
def test_an_unsound_table_is_ignored_with_a_warning(damage):
    card = tiles.Card("A/B card", 90, 132)
    path = tiles.write_table(card, "full", tiles.PORTABLE)
    assert tiles.read_table(card, "full") == tiles.PORTABLE
    table = json.loads(path.read_text())
    damage(table)
    path.write_text(json.dumps(table))
    with pytest.warns(UserWarning, match="run `fastvrf tune` again"):
        assert tiles.read_table(card, "full") == tiles.HOPPER


def test_a_table_in_the_usual_folder_is_read_until_the_chosen_one_has_its_own(
    tmp_path, monkeypatch
):
    monkeypatch.undo()  # the real paths
    card = tiles.Card("card", 90, 132)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "usual"))
    monkeypatch.delenv("FASTVRF_CACHE", raising=False)
    usual = tiles.write_table(card, "full", tiles.PORTABLE)
    monkeypatch.setenv("FASTVRF_CACHE", str(tmp_path / "chosen"))
    assert tiles.read_table(card, "full") == tiles.PORTABLE
    assert tiles.read_table(card, "fast") == tiles.HOPPER
    assert tiles.write_table(card, "full", tiles.PLAIN).parent == tmp_path / "chosen" / "tiles"
    assert tiles.read_table(card, "full") == tiles.PLAIN
    assert usual.exists()


def stored(version, precision="full"):
    """A card with a table as that format's writer left it: the defaults, with two stages."""
    card = tiles.Card("card", 90, 132)
    path = tiles.table_path(card, precision)
    path.parent.mkdir(parents=True)
    shutil.copy(Path(__file__).parent / f"format-{version}/tiles.json", path)
    return card


@pytest.mark.parametrize(("version", "precision"), [(1, "full"), (2, "fast")])
def test_an_older_table_keeps_the_tiles_that_still_suit(version, precision):
    with pytest.warns(UserWarning, match="partly out of date; run `fastvrf tune` again"):
        table = tiles.read_table(stored(version, precision), precision)
    assert table == tiles.HOPPER | {
        "product/small": tiles.Tile(128, 32, 32, 4, 2, waves=2),
        "product/large": tiles.Tile(128, 128, 32, 8, 2),
    }


def test_a_table_of_format_2_is_read_whole():
    table = tiles.read_table(stored(2), "full")
    stages = dict.fromkeys(tiles.HOPPER, 2) | {"radial/small": 3, "radial/large": 3}  # it has none
    assert {name: tile.stages for name, tile in table.items()} == stages


def test_a_table_of_format_3_is_read_whole():
    table = tiles.read_table(stored(3, "fast"), "fast")
    assert {name: tile.stages for name, tile in table.items()} == dict.fromkeys(tiles.HOPPER, 2)
