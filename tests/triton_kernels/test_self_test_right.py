"""Right kernels pass the self-test once, and are then remembered and replayed."""

import pytest
import torch

from fastvrf.backends.cuda.features import LITTLE_WORK
from fastvrf.backends.cuda.self_test import small_problems
from fastvrf.diagnostics import operators
from fastvrf.engine.interface import FeatureMap
from tests.ops.problems import (
    COVERED,
    MATMULS,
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
    weighted,
)
from tests.triton_kernels.self_testing import CPU, SIZES, USUAL_SIZES, assert_right, warns


def test_right_kernels_are_checked_once_and_remembered(start, checks):
    tensors, state = problem("rff_krr", SIZES), torch.get_rng_state()
    backend = start()
    with warns(0):
        assert_right("rff_krr", tensors)
        assert len(checks) == 2  # one for each pass
        assert not backend.self_test_results(CPU).wrong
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


@pytest.mark.full
@pytest.mark.parametrize("variant", ["plain", "float64", "fast", "awkward", "one of each"])
@pytest.mark.parametrize("name", NAMES)
def test_no_right_kernel_is_condemned(start, monkeypatch, name, variant):
    sizes = Sizes((), 1, 1, 1, 1, 1, 1) if variant == "one of each" else SIZES
    tensors = problem(name, sizes, torch.float64 if variant == "float64" else torch.float32)
    # The products differ in one formula, and the interpreter takes over a minute for each.
    if variant == "plain" and not (name in MATMULS and name in COVERED):
        monkeypatch.setattr(small_problems, "SIZES", USUAL_SIZES)
    if variant == "awkward":
        tensors = problem(name, Sizes((2, 2), 9, 3, 19, 7), gaussian=False, cross=True)
        tensors = {key: sliced(transposed(tensor)) for key, tensor in tensors.items()}
        tensors = ragged(tensors) if name in SOLVERS else tensors
    backend = start()
    evaluate(name, tensors, backend="cuda", precision="fast" if variant == "fast" else "full")
    assert backend.self_test_results(CPU, "fast" if variant == "fast" else "full").right


def test_points_too_wide_for_the_hadamard_kernels_go_to_torch(start, checks):
    start()
    tensors = structured(problem("rff_features", SIZES._replace(d=8193)))
    with warns(0):
        assert_right("rff_features", tensors)
    assert not checks
    with pytest.raises(RuntimeError, match="HadamardDraws up to a width of 8,192"):
        call("rff_features", tensors, backend="cuda")


def test_each_device_has_the_results_of_its_card(start):
    backend = start()
    card = backend.card(CPU)
    backend.card = lambda device: card._replace(name=device.type)
    assert (
        backend.self_test_results(CPU).path != backend.self_test_results(torch.device("meta")).path
    )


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


@pytest.mark.full
def test_a_log_determinant_with_weights_condemns_no_kernel(start, checks):
    start()
    with warns(0):
        assert_right("krr_solve_ex", weighted(problem("krr_solve_ex")))
    assert checks
