"""``python -m bench`` on small problems: on the CPU, and with stand-ins for the calls of CUDA."""

import contextlib
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

pytest.importorskip("pytest_benchmark")

import fastvrf
import fastvrf.cli
from bench import __main__ as command
from bench import merge, report, workloads
from bench.harness import blas, machine, setting
from bench.harness.result_files import EMULATED
from bench.parts import PARTS
from bench.parts.jobs.contenders import CONTENDERS, Problem
from fastvrf.backends import BACKENDS, native
from fastvrf.backends.cuda.solver import CudaSolver
from fastvrf.diagnostics import jobs
from fastvrf.diagnostics.problems import Cell, job_inputs
from fastvrf.nn import RandomFeatures

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("FASTVRF_DATA", "")).absolute()
QUICK = "(fastvrf or plain) and not (torch or graph)"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs the command, and gives its status and what it stored."""
    monkeypatch.chdir(tmp_path)  # where there is no git
    monkeypatch.setattr(machine, "peak_rate", lambda device: 1e11)
    monkeypatch.setattr("bench.test_bench.estimate_seconds", lambda run, device, budget: 0.1)
    monkeypatch.setattr("bench.test_bench.peak_memory", lambda run, device: 0)
    monkeypatch.setattr(machine, "wait_until_idle", lambda: None)
    monkeypatch.setattr(setting, "host", lambda: "a CPU")

    def bench(*options, out="out.json"):
        argv = ["bench", "--smoke", "--parts", "jobs", "--out", out, *options]
        with mock.patch.dict(os.environ), mock.patch.object(sys, "argv", argv):
            status = command.main()
        path = tmp_path / out
        return status, json.loads(path.read_text()) if path.exists() else None

    return bench


@pytest.fixture
def gpu(monkeypatch):
    """An H100's name and tiles. The tensors stay on the CPU, where a capture runs the call."""
    tiles = pytest.importorskip("fastvrf._triton.tiles")
    card = tiles.Card("NVIDIA H100", 90, 132)
    monkeypatch.setattr(type(BACKENDS["cuda"]), "card", lambda self, device: card)
    monkeypatch.setattr(setting, "require_native_code", lambda device: None)
    monkeypatch.setattr(
        "bench.parts.jobs.contenders.job_inputs", lambda cell, device: job_inputs(cell, "cpu")
    )
    cuda = mock.create_autospec(torch.cuda)
    cuda.get_device_name.return_value = card.name
    cuda.Event.return_value.elapsed_time.return_value = 0.25
    cuda.Event.return_value.query.return_value = False
    cuda.stream.return_value = cuda.graph.return_value = contextlib.nullcontext()
    for module in (machine, setting):
        monkeypatch.setattr(
            module, "torch", mock.Mock(wraps=torch, cuda=cuda, version=torch.version)
        )
    monkeypatch.setattr(torch.accelerator, "synchronize", cuda.synchronize)
    return cuda


def timed(results):
    return [(row["case"], row["contender"]) for row in results["rows"]]


def reasons(results):
    return {entry["contender"]: entry["reason"] for entry in results["left_out"]}


def test_a_gpu_run(bench, gpu, monkeypatch):
    flags, checked = defaultdict(set), Problem.checked

    def watched(problem, contender):
        run, error = checked(problem, contender)

        def noting_the_flag():
            flags[contender.name].add(torch.backends.cuda.matmul.fp32_precision)
            return run()

        return noting_the_flag, error

    monkeypatch.setattr(Problem, "checked", watched)
    with torch._dynamo.config.patch(error_on_recompile=True):
        status, results = bench("--device", "cuda", "-k", "gram and not GPyTorch")
    assert (status, results["passed"]) == (0, True)
    assert reasons(results) == {
        "GPyTorch": "-k did not select it",
        "NumPy": "it needs a CPU",
        "scikit-learn": "it needs a CPU",
    }
    rows = {row["contender"]: row for row in results["rows"]}
    assert set(rows) == set(CONTENDERS) - set(reasons(results))
    assert flags == {name: {"tf32" if "TF32" in name else "ieee"} for name in rows}
    assert not torch.backends.cuda.matmul.allow_tf32
    assert rows["compiled"]["error"] < 1e-6 < 1e-4 < rows["compiled bfloat16 graph"]["error"]
    assert {(row["device_seconds"], row["device_waited"]) for row in rows.values()} == {
        (25e-5, False)
    }
    assert gpu.graph.call_count == sum("graph" in name for name in rows)
    assert results["tiles"]["fast"]["gram/large"]["warps"] > 0
    assert "solver" in results["backend"]
    assert results["commit"] == "unknown"
    assert "| gram-sine | 0.25 of " in report.tables(results)


def test_a_call_that_keeps_the_gpu_waiting_has_an_upper_bound(bench, gpu):
    gpu.Event.return_value.query.return_value = True
    _, results = bench("--device", "cuda", "-k", f"solve and {QUICK}")
    assert "| solve-16x5x5 | ≤ 0.25 of " in report.tables(results)


def test_a_crashed_kernel_ends_the_run_and_the_next_goes_past_it(bench, gpu, monkeypatch):
    def crash(*arguments, **options):
        gpu.synchronize.side_effect = RuntimeError("CUDA error: an illegal memory access")
        raise gpu.synchronize.side_effect

    options = "--device", "cuda", "-k", f"(predict or solve) and {QUICK}"
    monkeypatch.setattr(fastvrf, "rff_krr", crash)
    status, results = bench(*options)
    assert status == 1
    assert results["outcomes"] == {"job predict-sine": "failed", "job solve-16x5x5": "unfinished"}
    assert "illegal memory access" in reasons(results)["fastvrf"]
    gpu.synchronize.side_effect = None
    status, results = bench(*options, "--after", "out.json", out="next.json")
    assert (status, results["outcomes"]) == (0, {"job solve-16x5x5": "finished"})


def test_a_wrong_answer_is_not_timed(bench, monkeypatch):
    def slightly_off(job, inputs, precision):
        return lambda: (jobs.plain(job, inputs)()[0] * 1.001,)

    monkeypatch.setattr(jobs, "ours", slightly_off)
    status, results = bench("-k", f"gram and {QUICK}")
    assert (status, results["passed"]) == (1, False)
    assert [contender for _, contender in timed(results)] == ["plain", "fastvrf fast"]
    assert "times what is allowed" in reasons(results)["fastvrf"]


def test_a_run_in_parts(bench, tmp_path, monkeypatch, capsys):
    options = "-k", f"(gram or solve) and {QUICK}", "--minutes", "1e-9"
    status, first = bench(*options, out="1.json")
    assert (status, first["passed"]) == (0, False)
    assert timed(first) == [
        ("job gram-sine", name) for name in ("fastvrf", "plain", "fastvrf fast")
    ]
    assert "cases left: 1" in capsys.readouterr().err
    _, second = bench(*options, "--after", "1.json", out="2.json")
    assert timed(second) == [("job solve-16x5x5", "fastvrf"), ("job solve-16x5x5", "plain")]
    assert bench(*options, "--after", "1.json", "2.json", out="3.json") == (0, None)

    monkeypatch.setattr(sys, "argv", ["merge", "1.json", "2.json", "--out", "all.json"])
    merge.main()
    merged = json.loads((tmp_path / "all.json").read_text())
    assert (merged["passed"], merged["rows"]) == (True, first["rows"] + second["rows"])
    assert "Joined from 2 runs" in capsys.readouterr().out

    # A rival that was put off is timed beside the others, and not beside their old times.
    _, again = bench("-k", f"solve and (tuned or {QUICK})", "--after", "all.json")
    assert [contender for _, contender in timed(again)] == ["fastvrf", "plain", "tuned"]


def test_numpys_kernel_is_stored(bench):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    status, results = bench("-k", f"solve and (NumPy or {QUICK})")
    assert (status, timed(results)[-1]) == (0, ("job solve-16x5x5", "NumPy"))
    for library in threadpoolctl.threadpool_info():
        if library["internal_api"] == "openblas":
            assert f"{library['version']} ({library['architecture']})" in report.tables(results)


def test_numpy_is_not_timed_on_a_forced_kernel(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(blas, "OVERRIDES", ["FORCED_KERNEL"])
    monkeypatch.setenv("FORCED_KERNEL", "Haswell")
    monkeypatch.setattr(sys, "argv", ["bench", "--out", str(tmp_path / "out.json")])
    with pytest.raises(SystemExit):
        command.main()
    assert "env -u FORCED_KERNEL" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("bfloat16", "float32", "left_out"), [(1, 10, True), (1, 1, False), (1e9, 1e11, False)]
)
def test_a_long_emulation_of_bfloat16_is_left_out(bench, monkeypatch, bfloat16, float32, left_out):
    rates = {torch.bfloat16: bfloat16, torch.float32: float32}
    monkeypatch.setattr(machine, "product_rate", rates.get)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    _, results = bench("-k", "gram and (plain or bfloat16) and not graph")
    assert reasons(results).get("compiled bfloat16") == (EMULATED if left_out else None)
    assert len(results["rows"]) == 2 - left_out


def test_a_rival_that_is_late_is_left_out(bench):
    _, results = bench("-k", "solve and (plain or compiled)", "--seconds", "1e-9")
    assert reasons(results)["compiled"] == "--seconds had passed"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--minutes", "0"], "--minutes is 0.0"),
        (["--after", "out.json"], "--out would replace"),
        (["--after", "none.json"], "none.json cannot be read"),
        (["--after", "other.json"], "differ in their code"),
        (["--parts", "fit-once", "--device", "cuda"], "fit-once needs cpu"),
        (["--parts", "many-rows"], "--data is None"),
        (["--parts", "whole-jobs"], "--run is None"),
        (["--parts", "whole-jobs", "--run", "."], "is not a run of fastvrf train"),
    ],
)
def test_bad_options(bench, tmp_path, capsys, options, message):
    other = setting.describe("cpu", smoke=True) | {"code": "other", "outcomes": {}}
    (tmp_path / "other.json").write_text(json.dumps(other))
    with pytest.raises(SystemExit):
        bench(*options)
    assert message in capsys.readouterr().err


def test_only_a_whole_run_is_stored(bench, tmp_path, monkeypatch, capsys):
    stored = tmp_path / "results"
    stored.mkdir()
    monkeypatch.setattr(command, "RESULTS", stored)
    monkeypatch.setattr(workloads, "cells", lambda device, smoke: [Cell("gram", workloads.SINE)])

    def run(*options):
        with mock.patch.dict(os.environ), mock.patch.object(sys, "argv", ["bench", *options]):
            return command.main()

    for partial in ("jobs", "accuracy -k gram", "accuracy --turns 1", "accuracy hadamard"):
        with pytest.raises(SystemExit):
            run("--parts", *partial.split())
        assert "needs --out" in capsys.readouterr().err
    assert run("--parts", "accuracy") == 0
    assert [path.name for path in stored.iterdir()] == ["cpu-accuracy.json"]


def whole_part(bench, capsys, part, *options):
    """Runs a part. Every contender of every case must be timed, and the part's tables printed."""
    status, results = bench("--parts", part, *options)
    assert (status, results["passed"], results["left_out"]) == (0, True, [])
    tables = [text for text in PARTS[part].tables(results) if text]
    printed = capsys.readouterr().out
    assert tables
    assert all(text in printed for text in tables)
    return results


SLOW_PARTS = ["botorch-loop", "gram-matmul", "scaling", "covariances", "hadamard", "torch-backend"]


@pytest.mark.parametrize(
    "part",
    [
        *["operators", "accuracy", "common-shapes", "random-shapes", "fit-once", "vmap"],
        "read-table",
        "large-stream",
        *(pytest.param(part, marks=pytest.mark.full) for part in SLOW_PARTS),
    ],
)
def test_a_part(bench, capsys, part):
    whole_part(bench, capsys, part)


@pytest.mark.full
def test_every_large_fit_runs(bench, capsys):
    if not (DATA / "uci" / "kin40k").is_dir():
        pytest.skip("needs kin40k in FASTVRF_DATA")
    results = whole_part(bench, capsys, "many-rows", "--data", str(DATA))
    assert len(results["rows"]) == 8


def test_the_gram_error_falls_with_more_features_and_with_orthogonal_pairs(bench, capsys, tmp_path):
    results = whole_part(bench, capsys, "gram-error")
    errors = [row["error"] for row in results["rows"]]
    few, many = errors[:4], errors[4:]
    assert all(after < before / 2 for before, after in zip(few, many, strict=True))
    assert max(many[2:]) < many[0] / 2
    (tmp_path / "figures").mkdir()
    (tmp_path / "benchmarks.md").write_text("")
    report.write(results, tmp_path)
    assert (tmp_path / "figures/gram-error.png").stat().st_size > 1000


def test_the_error_of_fast_is_set_beside_the_sampling_error(bench, capsys, monkeypatch):
    gram = RandomFeatures.gram

    def off_by_a_hundredth(features, x):
        error = 0.01 if (features.precision, x.dtype) == ("fast", torch.float32) else 0
        features.precision = "full"
        return (1 + error) * gram(features, x)

    monkeypatch.setattr(RandomFeatures, "gram", off_by_a_hundredth)
    monkeypatch.setattr("bench.parts.fast_error.DRAWS", 1)
    results = whole_part(bench, capsys, "fast-error")
    for row in results["rows"]:
        assert row["error"] == pytest.approx(0.01, rel=0.01)
        assert row["full_error"] < 1e-4 < 5e-3 < row["sampling_error"] < 0.3
    assert "**misses** 0.05" in report.targets(results)


@pytest.fixture
def trained_run(tmp_path):
    """A run on 40 classes of embeddings, which overlap so that an accuracy tells something."""
    random = np.random.default_rng(0)
    labels = np.arange(800) % 40
    x = random.normal(size=(40, 8))[labels] + 0.5 * random.normal(size=(800, 8))
    np.savez(tmp_path / "classes.npz", features=x.astype("f"), labels=labels)
    arguments = f"train {tmp_path}/classes.npz --steps 1 --way 5 --out {tmp_path}/run"
    assert fastvrf.cli.main(arguments.split()) == 0
    return str(tmp_path / "run")


def accuracies(results, case):
    return {row["contender"]: row["accuracy"] for row in results["rows"] if row["case"] == case}


def test_whole_jobs_without_easyfsl(bench, trained_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "easyfsl.datasets", None)
    status, results = bench("--parts", "whole-jobs", "--run", trained_run)
    assert (status, list(reasons(results))) == (0, ["easyfsl"])
    for case in ("whole-job 5-way", "whole-job large-D"):
        found = accuracies(results, case)
        assert found["fastvrf"] == pytest.approx(found["reference"], abs=0.1)
        assert 50 < found["fastvrf ProtoNet"] < 100
        assert f"({found['fastvrf fast']:.2f}%)" in report.tables(results)
    assert "large-D, the accuracy that fast moves" in report.targets(results)
    assert "the second evaluation over the first" in report.targets(results)


def test_easyfsl_scores_as_our_protonet_does(bench, trained_run):
    pytest.importorskip("easyfsl.utils")
    _, results = bench("--parts", "whole-jobs", "--run", trained_run, "-k", "ProtoNet or easyfsl")
    found = accuracies(results, "whole-job 5-way")
    assert found["easyfsl"] == pytest.approx(found["fastvrf ProtoNet"], abs=5)  # on other episodes


def test_a_wrong_answer_at_an_odd_shape_fails(bench, monkeypatch):
    gp_predict = fastvrf.gp_predict
    monkeypatch.setattr(fastvrf, "gp_predict", lambda **t: [1.001 * r for r in gp_predict(**t)])
    status, results = bench("--parts", "common-shapes")
    assert (status, results["rows"]) == (1, [])
    assert "times what is allowed" in reasons(results)["fastvrf"]


@pytest.mark.full
def test_pytest_alone_runs_the_benchmarks():
    options = ["bench", "--smoke", "--parts", "operators", "-k", "rff_gram"]
    environment = {name: x for name, x in os.environ.items() if not name.startswith("PYTEST_")}
    printed = subprocess.check_output(
        [sys.executable, "-m", "pytest", *options], cwd=ROOT, env=environment, text=True
    )
    assert "benchmark 'operator rff_gram tiny': 2 tests" in printed


def test_torch_is_not_timed_as_our_solver(bench, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(BACKENDS["cuda"], "solver", CudaSolver())
    monkeypatch.setattr(type(BACKENDS["cuda"]), "unavailable", lambda self: None)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(native, "load", lambda name: "fastvrf._cuda was not built")
    with pytest.raises(SystemExit):
        bench("--device", "cuda")
    assert "fastvrf._cuda was not built" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.full
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_job_and_contender(bench, request, device):
    if device == "cuda":
        request.getfixturevalue("gpu")
    status, results = bench("--device", device)
    expected = [
        (f"job {cell}", name)
        for cell in workloads.cells(device, smoke=True)
        for name, contender in CONTENDERS.items()
        if not contender.declines(cell, device)
    ]
    assert (status, timed(results)) == (0, expected)
