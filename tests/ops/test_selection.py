"""Which backend runs by default, and the warning when a native one should have."""

import functools
import importlib.machinery
import importlib.util
import json
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

import fastvrf
from fastvrf.backends import BACKENDS, native, select
from fastvrf.backends.cuda import CudaBackend
from fastvrf.backends.cuda.solver import CudaSolver
from fastvrf.cli import main
from fastvrf.diagnostics import operators
from tests.ops.problems import call, problem

CPU, CUDA = torch.device("cpu"), torch.device("cuda:0")


@pytest.fixture(autouse=True)
def warned(monkeypatch):
    """The messages of all warnings, in a process that has given none."""
    monkeypatch.setattr("fastvrf.engine.selection._WARNED", {})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [str(w.message) for w in caught if w.category is RuntimeWarning]


@pytest.fixture
def installed(monkeypatch, tmp_path):
    """Points the package at a folder with this build record, and these files for modules."""

    def import_module(name):
        if spec := importlib.machinery.PathFinder.find_spec(name, [str(tmp_path)]):
            return importlib.util.module_from_spec(spec)
        raise ModuleNotFoundError(name)

    def install(record, damaged=()):
        (tmp_path / "_build.json").write_text(json.dumps(record))
        for name in damaged:
            (tmp_path / f"_{name}{importlib.machinery.EXTENSION_SUFFIXES[0]}").write_text("cut")
        monkeypatch.setattr(native, "RECORD", tmp_path / "_build.json")
        monkeypatch.setattr(native, "load", functools.cache(native.load.__wrapped__))
        monkeypatch.setattr(native, "importlib", SimpleNamespace(import_module=import_module))

    return install


@pytest.fixture
def card(monkeypatch):
    def install(capability, hip=None):
        monkeypatch.setitem(BACKENDS, "cuda", CudaBackend())
        monkeypatch.setattr(torch.version, "cuda", None if hip else "13.0")
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)

    return install


@pytest.mark.parametrize(
    ("record", "damaged", "words"),
    [
        ({"cpu": "no C++ compiler was found"}, [], ["no C++ compiler", "FASTVRF_BUILD_CPU=on"]),
        ({"cpu": None}, ["cpu"], ["cannot be loaded", "FASTVRF_BUILD_CPU=on"]),
        ({}, [], ["was not built", "pip install ."]),
    ],
    ids=["a failed build", "a damaged module", "a bare checkout"],
)
def test_a_missing_module_gives_the_answer_and_one_warning(
    installed, warned, record, damaged, words
):
    installed(record, damaged)
    tensors = problem("rff_krr")
    expected = call("rff_krr", tensors, backend="torch")
    assert warned() == []
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: call("rff_krr", tensors), range(8)))
    torch.testing.assert_close(results, [expected] * 8, rtol=0, atol=0)
    (message,) = warned()
    assert all(word in message for word in words)


def test_a_build_that_was_switched_off_is_no_fault(installed, warned):
    installed({"cpu": "FASTVRF_BUILD_CPU was off"})
    assert (select(None, CPU), warned()) == ("torch", [])


@pytest.mark.parametrize(
    ("capability", "hip"), [((7, 5), None), ((9, 4), "7.0")], ids=["T4", "AMD"]
)
def test_no_warning_where_no_native_code_could_run(card, warned, monkeypatch, capability, hip):
    card(capability, hip)
    monkeypatch.setitem(sys.modules, "triton", None)
    chosen = [select(None, device) for device in (CUDA, torch.device("mps"), torch.device("meta"))]
    assert (chosen, warned()) == (["torch", "torch", "reference"], [])


def test_windows_has_the_torch_backend_and_no_warning(installed, card, warned, monkeypatch):
    installed({"cpu": "there is no build for Windows"})
    card((9, 0))
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr(sys, "platform", "win32")
    assert ([select(None, CPU), select(None, CUDA)], warned()) == (["torch"] * 2, [])


@pytest.mark.parametrize("cure", ["pip install triton", "pip install -U triton", "install gcc"])
def test_a_capable_card_without_a_working_triton(card, warned, monkeypatch, cure):
    triton = pytest.importorskip("triton")
    card((9, 0))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    if "-U" in cure:
        monkeypatch.setattr(triton, "__version__", "3.5.1")
    elif "pip" in cure:
        monkeypatch.setitem(sys.modules, "triton", None)
    assert [select(None, CUDA), select(None, CUDA)] == ["torch"] * 2
    (message,) = warned()
    assert cure in message


@pytest.mark.parametrize(
    ("reason", "count"), [("nvcc was not found", 1), ("FASTVRF_BUILD_CUDA was off", 0)]
)
def test_the_gpu_solver_without_its_module(installed, warned, reason, count):
    installed({"cuda": reason})
    solver, eye = CudaSolver(), torch.eye(3)[None]
    assert reason in solver.describe()
    assert warned() == []
    for _ in range(2):
        solution = solver.solve(3 * eye, eye, torch.ones(1), None, 0.0, True)
        assert torch.equal(solution.alpha, eye / 4)
    assert ["FASTVRF_BUILD_CUDA=on" in message for message in warned()] == [True] * count


@pytest.mark.parametrize("damaged", [[], ["cpu"], ["cuda"]], ids=str)
def test_info_fails_only_on_a_module_that_is_there(installed, damaged, capsys, monkeypatch):
    installed({"cpu": "no compiler", "cuda": "no nvcc"}, damaged)
    monkeypatch.setattr(operators, "ARGUMENTS", {"krr_solve": operators.ARGUMENTS["krr_solve"]})
    assert (main(["info"]), main(["info", "--check"])) == (0, len(damaged))
    out = capsys.readouterr().out
    assert "Error of the torch backend" in out
    assert [name for name in native.MODULES if f"FAILED: fastvrf._{name} " in out] == damaged


def test_a_compiled_call_is_bounded_and_an_exported_one_is_all_torch(installed, warned):
    class Gram(torch.nn.Module):
        def forward(self, x, omega, bias):
            return fastvrf.rff_gram(x, omega, bias)

    installed({"cpu": "no compiler"})
    inputs, graphs = tuple(problem("rff_gram", gaussian=False).values()), []
    compiled = torch.compile(Gram(), fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    exported = torch.export.export(Gram(), inputs)
    expected = fastvrf.reference.rff_gram(*inputs)
    torch.testing.assert_close([compiled(*inputs), exported.module()(*inputs)], [expected] * 2)
    assert "'torch'" in graphs[0].code
    assert "ops.fastvrf" not in exported.graph_module.code
    assert len(warned()) == 1
