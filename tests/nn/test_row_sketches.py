"""A stream counts its distinct rows, however they reached it."""

import copy
import pickle

import pytest
import torch
from torch.nn import functional as F

from fastvrf.nn import RandomFeatures, StreamingRidge
from fastvrf.nn.row_sketches import independent_rows


@pytest.fixture
def model():
    torch.manual_seed(0)
    return StreamingRidge(RandomFeatures(2, 8))


def independent(model):
    return independent_rows(model._total_sums().sketches, model.count).number


@pytest.mark.parametrize("n", [900, 20_000], ids=["exact", "estimated"])
@pytest.mark.parametrize("is_grid", [False, True], ids=["normal", "small integers"])
def test_passes_count_once(n, is_grid, model):
    grid = torch.cartesian_prod(torch.arange(-100.0, 100), torch.arange(-50.0, 50))
    x = grid[:n] if is_grid else torch.randn(n, 2)
    y = torch.ones(n, 1)
    model.update(x, y)
    assert independent(model) == n
    model.double().update(x.double().flip(0), F.pad(y, (0, 2), value=-0.0).double())
    assert independent(model) == pytest.approx(n, rel=0 if n < 1024 else 0.1)


def test_one_row_that_the_sketch_lacks_cannot_inflate_the_count(model):
    model.update(torch.randn(20_000, 2), torch.randn(20_000, 1))
    model.update(torch.ones(50_000, 2), torch.ones(50_000, 1))
    assert model.own.sketches[..., 1].max() == 1
    assert independent(model) == pytest.approx(20_000, rel=0.1)


@pytest.mark.parametrize("n", [300, 3000], ids=["exact", "estimated"])
def test_copies_of_a_model_merge_to_the_sketches_of_one(n, model):
    x, y = torch.randn(n, 2), torch.randn(n, 1)
    model.update(x[: n // 2], y[: n // 2])
    other, whole = copy.deepcopy(model), copy.deepcopy(model)
    for each, rows in ((model, slice(n // 3, n)), (other, slice(None, None, 2))):
        each.update(x[rows], y[rows])
        whole.update(x[rows], y[rows])
    model.merge(other)
    model.merge(other)
    assert torch.equal(model.own.sketches, whole.own.sketches)


@pytest.mark.parametrize("n", [300, 3000], ids=["exact", "estimated"])
@pytest.mark.parametrize("pickled", [False, True], ids=["state_dict", "pickle"])
def test_rows_that_were_stored_without_sketches_count_as_distinct(n, pickled, model):
    model.update(torch.zeros(n, 2), torch.zeros(n, 1))
    if pickled:
        del model.own.sketches
        model.own = pickle.loads(pickle.dumps(model.own))
    else:
        state = model.state_dict()
        del state["own.sketches"], state["shared.sketches"]
        model.load_state_dict(state)
    assert independent(model) == n
    model.update(torch.randn(100, 2).repeat(20, 1), torch.ones(2000, 1))
    assert independent(model) == pytest.approx(n + 100, rel=0 if n < 1024 else 0.1)


def test_an_average_of_state_dicts_counts_its_rows_as_distinct(model):
    model.update(torch.randn(3000, 2), torch.randn(3000, 1))
    ridges = [0.01, 1.0, 100.0]
    expected = model.choose_ridge(ridges)
    state = model.state_dict()
    state["own.sketches"] = sum(state["own.sketches"] / 12 for _ in range(12))
    model.load_state_dict(state)
    assert independent(model) == 3000
    assert model.choose_ridge(ridges) == expected


@pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))], ids=["deepcopy", "pickle"]
)
def test_a_copy_from_inference_mode_takes_rows_outside_it(copied, model):
    x, y = torch.randn(30, 2), torch.randn(30, 1)
    model.update(x, y)
    with torch.inference_mode():
        other = copied(model)
    other.update(x, y)
    assert other.count == 60
    assert independent(other) == 30
