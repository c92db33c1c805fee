"""Every operator, forward and backward, on side streams, in graphs and on a second device."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import Tensor

import fastvrf
from fastvrf.backends import BACKENDS
from tests.cuda_solver.problems import assert_same_bits
from tests.gpu.machines import MACHINE
from tests.ops.problems import GRAMS, NAMES, SOLVERS, Sizes, evaluate, moved, problem, ragged

WARP, BLOCKED, PRIMAL = Sizes(), Sizes(n=260, m=70, d=40, D=300), Sizes(n=90, D=70)
each_case = pytest.mark.parametrize(
    ("name", "sizes"),
    [(name, WARP) for name in NAMES]
    + [(name, BLOCKED) for name in NAMES if name not in GRAMS]
    + [("rff_krr", PRIMAL)],
    ids=lambda value: value if isinstance(value, str) else f"n={value.n}",
)


@pytest.fixture(autouse=True)
def _blocked_sizes_take_pairs():
    with MACHINE.pairs_for_small_problems():
        yield


def inputs(name: str, sizes: Sizes, seed: int = 0, device: str = MACHINE.device) -> dict:
    tensors = problem(name, sizes, seed=seed)
    return moved(ragged(tensors, seed=seed) if name in SOLVERS else tensors, device)


def run(name: str, tensors: dict[str, Tensor], check: bool = False) -> dict[str, Tensor]:
    """Values and gradients. Nothing here copies to or from the device."""
    options = {"jitter": 1e-6} if name in SOLVERS else {}
    if name in (*SOLVERS, "krr_path") and name != "krr_solve_ex":
        options["check"] = check
    return evaluate(name, tensors, cotangent=torch.ones_like, backend=MACHINE.backend, **options)


def refill(tensors: dict[str, Tensor], new: dict[str, Tensor]) -> None:
    for key, tensor in tensors.items():
        tensor.copy_(new[key])


@each_case
def test_a_side_stream_is_used_and_never_waited_for(name: str, sizes: Sizes) -> None:
    """The inputs arrive behind a stall, so a launch on any other stream reads the old ones."""
    tensors, new = inputs(name, sizes), inputs(name, sizes, seed=1)
    expected = run(name, new)
    with MACHINE.side_stream():
        run(name, tensors)  # fills this stream's pool of memory
        with MACHINE.stalled():
            refill(tensors, new)
            actual = run(name, tensors)
    assert_same_bits(actual, expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="test_replay.py simulates this")
@each_case
def test_a_repeated_call_is_replayed(name: str, sizes: Sizes) -> None:
    tensors, backend = inputs(name, sizes), BACKENDS["cuda"]
    backend.forget_plans()
    first, *_, last = (run(name, tensors) for _ in range(3))
    assert {replay.__name__ for replay in backend.replays.values()} == {"replay"}
    assert_same_bits(last, first)


@each_case
def test_a_graph_replays_with_new_inputs(name: str, sizes: Sizes) -> None:
    tensors = inputs(name, sizes)
    replay = MACHINE.capture(lambda: run(name, tensors, check=True))
    for seed in (1, 2):
        new = inputs(name, sizes, seed)
        refill(tensors, new)
        assert_same_bits(replay(), run(name, new))


@pytest.mark.parametrize("n", [5, 260, MACHINE.size(2049, 40)])
def test_a_replay_finds_its_own_failures_and_jitter(n: int) -> None:
    gram = torch.eye(n, device=MACHINE.device).repeat(3, 1, 1)
    y = torch.ones(3, n, 1, device=MACHINE.device)
    replay = MACHINE.capture(
        lambda: fastvrf.krr_solve_ex(gram, y, 0.0, jitter=1e-6, backend=MACHINE.backend)._asdict()
    )
    gram[1, 2, 2], gram[2, 3, 3] = 0, -1
    results = replay()
    assert results["info"].tolist() == [0, 0, 4]
    assert (results["jitter"] > 0).tolist() == [False, True, True]
    assert results["alpha"].isnan().any(1).flatten().tolist() == [False, False, True]


@each_case
def test_a_device_that_is_not_current(name: str, sizes: Sizes) -> None:
    if not (device := MACHINE.second_device()):
        pytest.skip("there is one GPU")
    before = MACHINE.current_device()
    actual = run(name, inputs(name, sizes, device=device))
    assert MACHINE.current_device() == before
    assert {result.device for result in actual.values()} == {torch.device(device)}
    torch.testing.assert_close(actual, run(name, inputs(name, sizes)), check_device=False)


@pytest.mark.parametrize("name", ["krr_solve", "rff_krr"])
def test_threads_that_have_never_used_cuda(name: str) -> None:
    problems = [inputs(name, sizes) for sizes in (WARP, BLOCKED, PRIMAL)]
    expected = [run(name, tensors) for tensors in problems]
    with ThreadPoolExecutor(len(problems)) as pool:
        assert_same_bits(list(pool.map(lambda tensors: run(name, tensors), problems)), expected)
