"""The backend around the kernels: when it declines, where it launches, and how often."""

import math
import subprocess
import sys

import pytest
import torch

from bench.workloads import LARGE_D, WAY_5, Workload
from fastvrf._triton.plan import Plan
from fastvrf._triton.tiles import HOPPER
from fastvrf.backends import cuda
from fastvrf.backends.cuda import features as cuda_features
from fastvrf.backends.cuda.features import LITTLE_WORK
from tests.triton_kernels.problems import Sizes, features, problem


@pytest.fixture
def machine(monkeypatch):
    """Makes torch report these cards."""

    monkeypatch.setenv("CC", "cc")

    def install(*capabilities, cuda_version="13.0", hip=None):
        monkeypatch.setattr(torch.version, "cuda", cuda_version)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(
            torch.cuda,
            "get_device_capability",
            lambda card: capabilities[getattr(card, "index", card)],
        )
        return cuda.CudaBackend()

    return install


def test_it_declines_with_a_reason(machine):
    assert "ROCm" in machine((9, 4), cuda_version=None, hip="7.0").unavailable()
    assert "without CUDA" in machine(cuda_version=None).unavailable()
    assert "no CUDA device" in machine().unavailable()
    assert "capability 7.5" in machine((7, 5)).unavailable()


def test_each_card_is_judged_alone(machine):
    backend = machine((7, 5), (8, 0))
    assert backend.unavailable() is None
    assert "capability 7.5" in backend.unavailable(torch.device("cuda:0"))
    assert backend.unavailable(torch.device("cuda:1")) is None


def test_it_declines_without_a_working_triton(machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastvrf._triton.launch", None)
    assert "has changed" in machine((9, 0)).unavailable()
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    assert "C compiler" in machine((9, 0)).unavailable()
    monkeypatch.setattr("triton.__version__", "3.5.1")
    assert "need 3.6" in machine((9, 0)).unavailable()
    monkeypatch.setitem(sys.modules, "triton", None)
    assert "Triton cannot be imported" in machine((9, 0)).unavailable()


def test_making_it_loads_no_triton():
    code = "import sys, fastvrf.backends.cuda as c; c.CudaBackend(); print('triton' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False"]


def test_a_kernel_runs_with_its_tensors_device_current(simulated, monkeypatch):
    from tests.triton_kernels.interpreter import recording

    class Guard(torch.cuda.device_of):
        def __enter__(self):
            events.append("enter")

        def __exit__(self, *error):
            events.append("exit")

    monkeypatch.setattr(torch.cuda, "device_of", Guard)
    with recording() as events:
        features(simulated, problem(Sizes(1, 4, 20, 8, 1))).dense()
    assert events == ["enter", "features_kernel", "exit"]


def test_no_running_sum_is_long_and_no_split_is_large(backend):
    plan, tile = (
        backend.plan(torch.empty(0, device=backend.device_type), "full"),
        HOPPER["product/large"],
    )
    plan = plan._replace(processors=132)
    assert plan.split(tile, 1000, 512, 32, 4096) == (1, 16)  # the card is full already
    assert plan.split(tile, 2, 512, 32, 4096) == (4, 4)  # idle, but the sum is short
    assert plan.split(tile, 2, 65536, 32, 4096) == (64, 32)
    assert plan.split(tile, 1000, 65536, 32, 4096) == (8, 256)
    assert plan.split(tile, 1000, 65536, 32, plan.scratch // 2) == (2, 1024)
    assert plan.split(tile, 1000, 512, 32, 0) == (16, 1)  # parts that store nothing are free


@pytest.mark.parametrize("programs", [1, 7, 16, 48, 100])
def test_a_split_sum_fills_its_last_wave(programs):
    plan = Plan(HOPPER, "full", 132, 1 << 27)
    for tile in HOPPER["predict/small"], HOPPER["predict/large"]:
        parts, steps = plan.split(tile, programs, 65536, tile.columns, 4096)
        assert (parts - 1) * steps < 1024 <= parts * steps
        waves = programs * parts / (132 * tile.waves)
        assert waves / math.ceil(waves) > 0.94


def test_tasks_are_stacked_for_the_least_padding_while_the_card_stays_full():
    plan = Plan(HOPPER, "full", 132, 1 << 27)
    assert plan.stack("predict", 600, 75, 512, 6) == 5  # 375 rows of 384
    assert plan.stack("predict", 600, 128, 512, 6) == 1
    assert plan.stack("predict", 8, 75, 512, 6) == 1
    assert plan.highest_stack(66, 512, 6) == 2


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        (8, "gram sum backward predict sum"),
        (56, "gram sum backward predict sum"),
        (57, "gram sum backward balance halves halves predict sum"),
        (600, "balance halves halves gram sum backward halves predict"),
    ],
)
def test_operands_are_split_where_that_repays_its_launches(simulate, monkeypatch, tasks, expected):
    from tests.triton_kernels.traffic import traffic

    monkeypatch.setattr(cuda_features, "LITTLE_WORK", LITTLE_WORK)
    made = []
    traffic("predict", WAY_5._replace(tasks=tasks), made.append)
    assert " ".join(each.kernel.fn.__name__.removesuffix("_kernel") for each in made) == expected


def test_large_d_training_takes_few_launches_and_bytes(simulate):
    from tests.triton_kernels.traffic import traffic

    found = traffic("train", LARGE_D._replace(tasks=16, D=65536))
    assert found.launches <= 60
    assert found.bytes <= 7.4e9


@pytest.mark.parametrize(
    "sizes",
    [(32, 500, 1500, 256, 2048, 100), (256, 100, 300, 256, 512, 20), (16, 25, 5000, 256, 8192, 5)],
    ids=str,
)
def test_no_stack_leaves_the_card_idle_in_the_backward_pass(simulate, sizes):
    from tests.triton_kernels.traffic import traffic

    launches = []
    traffic("train", Workload("", *sizes), launches.append)
    programs = [each.programs for each in launches if "backward" in each.kernel.fn.__name__]
    assert min(programs) >= 120  # of 132
