"""The profile counts each kernel once, for one call."""

import json
import sys

import pytest
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent

pytest.importorskip("pytest_benchmark")

from bench import profiles
from bench.harness import setting


def event(name, microseconds, device=DeviceType.CUDA, **options):
    return FunctionEvent(
        0, name, 0, start_us=7, end_us=7 + microseconds, device_type=device, **options
    )


def test_a_gpus_kernels():
    host = event("cudaLaunchKernel", 900, DeviceType.CPU)
    span = event("Optimizer.step", 800, is_user_annotation=True)
    events = [host, span, *[event("solve", 10), event("gram", 30), event("gram", 50)] * 2]
    kernels = profiles.kernel_times(events, "cuda", calls=2)
    assert kernels == [
        {"name": "gram", "launches": 2, "seconds": 80e-6},
        {"name": "solve", "launches": 1, "seconds": 10e-6},
    ]
    printed = profiles.profile_table("cell", {"seconds": 1e-4, "kernels": kernels}, top=1)
    assert printed.endswith("| 1 others | 1 | 0.01 |\n| in none of these |  | 0.01 |")
    with pytest.raises(RuntimeError, match="saw no kernel"):
        profiles.kernel_times([host], "cuda", calls=1)


def profile(tmp_path, monkeypatch, *names):
    out = tmp_path / "profiles.json"
    monkeypatch.setattr(setting, "host", lambda: "a CPU")
    monkeypatch.setattr(sys, "argv", ["profiles", "--smoke", "--out", str(out), *names])
    return profiles.main(), json.loads(out.read_text())


def test_a_cell_an_evaluation_and_a_step(tmp_path, monkeypatch):
    names = ["predict-sine-fast", "evaluation-features", "step-paper"]
    status, results = profile(tmp_path, monkeypatch, *names)
    assert (status, list(results["profiles"])) == (0, names)
    for found in results["profiles"].values():
        assert {k["name"]: k["launches"] for k in found["kernels"]}["rff_krr"] == 1


def test_a_failure_leaves_the_other_profiles(tmp_path, monkeypatch):
    monkeypatch.setattr(profiles, "evaluate", lambda *arguments, **options: 1 / 0)
    status, results = profile(tmp_path, monkeypatch, "evaluation-exact", "step-default")
    assert (status, list(results["profiles"])) == (1, ["step-default"])
    assert "ZeroDivisionError" in results["failed"]["evaluation-exact"]
