"""The build's switches and records, with tiny sources in place of the real ones."""

import json
import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import fastvrf
from fastvrf.backends import native
from tests.packaging.environment import build_in_place

ONLY_CPU = {"FASTVRF_BUILD_CUDA": "off"}
FAKE_NVCC = """#!/bin/sh
if [ "$1" = --list-gpu-code ]; then printf 'sm_75\\nsm_80\\nsm_90\\n'; exit; fi
echo "nvcc fatal : given $*"; exit 1
"""


@pytest.fixture
def project(project: Path) -> Path:
    for name in ("cpu/module.cpp", "cuda/module.cpp", "cpu/included.h"):
        (project / "csrc" / name).write_text("")
    (project / "csrc/cpu/kernels.cpp").write_text('#include "included.h"\nint FASTVRF_ISA;\n')
    return project


def record(project: Path) -> dict[str, str | None]:
    return json.loads((project / "fastvrf/_build.json").read_text())


def modules(project: Path) -> list[str]:
    return [path.name.split(".")[0] for path in project.glob("fastvrf/*.so")]


def test_a_checkout_is_rebuilt_only_as_needed(project: Path) -> None:
    assert "compile module.o" in build_in_place(project, CUDA_HOME=str(project))
    assert record(project) == {
        "cpu": None,
        "cuda": f"nvcc was not found (looked for {project}/bin/nvcc)",
    }

    build_in_place(project, FASTVRF_BUILD_CPU="off", **ONLY_CPU)
    assert record(project) == {"cpu": None, "cuda": "FASTVRF_BUILD_CUDA was off"}
    assert modules(project) == ["_cpu"]

    (project / "csrc/cpu/included.h").write_text("#error planted\n")
    assert "compile module.o" not in build_in_place(project, **ONLY_CPU)
    assert "planted" in record(project)["cpu"]
    assert modules(project) == []  # a stale module would no longer match its source


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"FASTVRF_BUILD_CPU": "on", "CXX": "absent"}, "is on, but no C++ compiler was found"),
        ({"FASTVRF_BUILD_CUDA": "on", "CUDA_HOME": "absent"}, "is on, but nvcc was not found"),
        ({"FASTVRF_BUILD_CPU": "yes"}, "FASTVRF_BUILD_CPU is 'yes'; it must be auto, on or off"),
    ],
    ids=["no compiler", "no nvcc", "unknown value"],
)
def test_a_demand_that_cannot_be_met_fails(project: Path, variables: dict, message: str) -> None:
    neither = {"FASTVRF_BUILD_CPU": "off", "FASTVRF_BUILD_CUDA": "off"}
    assert message in build_in_place(project, succeeds=False, **neither | variables)


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("", ["sm_80", "sm_90", "compute_80"]),
        ("8.6;9.0a 12.0+PTX", ["sm_86", "sm_90a", "sm_120", "compute_120"]),
        ("Hopper", []),
    ],
)
def test_architectures(project: Path, listed: str, expected: list[str]) -> None:
    (project / "bin").mkdir()
    (project / "bin/nvcc").write_text(FAKE_NVCC)
    (project / "bin/nvcc").chmod(0o755)
    build_in_place(
        project, FASTVRF_BUILD_CPU="off", CUDA_HOME=str(project), TORCH_CUDA_ARCH_LIST=listed
    )
    reason = record(project)["cuda"]
    assert re.findall(r",code=(\w+)", reason) == expected
    assert expected or "TORCH_CUDA_ARCH_LIST holds 'Hopper'" in reason


@pytest.mark.parametrize(
    ("error", "recorded", "reason"),
    [
        (ModuleNotFoundError(), '{"cpu": "no compiler"}', "was not built: no compiler"),
        (ModuleNotFoundError(), '{"cpu": null}', "was not built: run `pip install .`"),
        (ModuleNotFoundError(), "{", "was not built: run `pip install .`"),
        (ImportError("undefined symbol"), "{}", "cannot be loaded: undefined symbol"),
    ],
)
def test_the_reason_for_a_missing_module(
    monkeypatch: pytest.MonkeyPatch, tmp_path: Path, error: Exception, recorded: str, reason: str
) -> None:
    (tmp_path / "record").write_text(recorded)
    monkeypatch.setattr(native, "RECORD", tmp_path / "record")
    monkeypatch.setattr(native, "importlib", Mock(**{"import_module.side_effect": error}))
    assert native.load.__wrapped__("cpu").startswith(f"fastvrf._cpu {reason}")


@pytest.mark.parametrize("name", native.MODULES)
@pytest.mark.parametrize("stamp", [{}, {"__version__": "0.0"}], ids=["none", "earlier"])
def test_a_module_of_another_version_is_stale(
    monkeypatch: pytest.MonkeyPatch, name: native.Name, stamp: dict
) -> None:
    module = SimpleNamespace(**stamp)
    monkeypatch.setattr(native, "importlib", Mock(**{"import_module.return_value": module}))
    reason = native.load.__wrapped__(name)
    assert isinstance(reason, native.LoadFault)
    assert re.search(r"is stale: .* pip install \.", reason)
    module.__version__ = fastvrf.__version__
    assert native.load.__wrapped__(name) is module


def test_a_new_version_rebuilds_the_module_with_its_stamp(project: Path) -> None:
    (project / "csrc/cpu/module.cpp").write_text('extern const char stamp[] = "v" FASTVRF_VERSION;')
    build_in_place(project, **ONLY_CPU)
    source = project / "fastvrf/__init__.py"
    source.write_text(source.read_text().replace(fastvrf.__version__, "98.7.6"))
    build_in_place(project, **ONLY_CPU)
    assert b"v98.7.6" in next(project.glob("fastvrf/_cpu*.so")).read_bytes()
