"""On many features the choice of a ridge takes other routes, and is still exact."""

import pytest
import torch

from fastvrf.engine.options import Options
from fastvrf.nn import RandomFeatures, StreamingRidge, ridge_choice
from fastvrf.ops.band import band_totals
from tests.nn.test_streaming_ridge import rows
from tests.ops.problems import assert_same

RIDGES = torch.logspace(-5, 4, 37, dtype=torch.float64)  # more than are taken at once


@pytest.fixture
def small_systems_are_large(monkeypatch):
    monkeypatch.setattr(ridge_choice, "LARGE_SYSTEM", 100)


def true_scores(z, y):
    """Generalized cross-validation from the rows themselves, where no sum cancels."""
    left, values, _ = torch.linalg.svd(z, full_matrices=False)
    along = left.T @ y
    unfitted = RIDGES[:, None] / (values.square() + RIDGES[:, None])
    errors = unfitted.square() @ along.square().sum(1) + (y - left @ along).square().sum()
    errors += ridge_choice.RESIDUAL_ROUNDING * y.square().sum()
    return errors / (len(z) - len(values) + unfitted.sum(1)).square()


@pytest.mark.parametrize("n", [1, 180, 250, 700], ids=["one row", "few", "under D", "over D"])
@pytest.mark.parametrize(
    ("options", "outputs", "copies"),
    [
        ({"lengthscale": 0.5}, 1, 1),
        ({"lengthscale": 10.0}, 2, 1),
        ({"activation": "relu"}, 200, 1),
        ({"lengthscale": 0.5, "backend": "torch"}, 2, 2),
    ],
    ids=["rough", "of low rank", "many outputs", "repeated points"],
)
def test_the_scores_are_exact(n, options, outputs, copies, small_systems_are_large):
    model = StreamingRidge(RandomFeatures(3, 300, **options).double())
    x, y = rows(n, outputs)
    x = x[torch.arange(n) // copies]
    weights = 0.1 + torch.rand(n, dtype=torch.float64)
    model.update(x, y, weights)
    roots = weights.sqrt()[:, None]
    expected = true_scores(roots * model.features(x), roots * y)
    solving = Options(backend=model.features.backend, check=False)
    scores = ridge_choice.cross_validation_scores(model.own, RIDGES, solving)
    torch.testing.assert_close(scores, expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("n", [300, 1200])
def test_many_features_choose_the_best_ridge(n):
    model = StreamingRidge(RandomFeatures(3, 1100).double())
    x, y = rows(n)
    model.update(x, y)
    best = float(RIDGES[true_scores(model.features(x), y).argmin()])
    assert RIDGES[0] < best < RIDGES[-1]
    assert model.choose_ridge([1e-300, *RIDGES.tolist()]) == best


def test_ridges_that_rounding_drowns_are_refused(small_systems_are_large):
    model = StreamingRidge(RandomFeatures(3, 300, lengthscale=10.0).double())
    model.update(*rows(400))
    with pytest.raises(ValueError, match="too small"):
        model.choose_ridge([1e-30, 1e-29, 1e-28])


@pytest.mark.parametrize("bases", [90, 300], ids=["each solved", "by a band"])
@pytest.mark.parametrize("seed", range(4))
def test_rounding_does_not_pass_for_a_good_fit(bases, seed, small_systems_are_large):
    """With fewer rows than features, n − degrees of freedom at a tiny ridge is all rounding."""
    torch.manual_seed(seed)
    labels = torch.arange(bases * 5 // 6) % 5
    x = 5 * (0.2 * torch.randn(5, 768)[labels] + torch.randn(len(labels), 768))
    y = torch.eye(5)[labels]
    model = StreamingRidge(RandomFeatures(768, bases, activation="relu"))
    model.update(x, y)
    best = float(RIDGES[true_scores(model.features(x).double(), y.double()).argmin()])
    assert model.choose_ridge([1e-8, 1e-7, 1e-6, *RIDGES.tolist()]) == best
    assert model.choose_ridge([1e-6, 1e-5, 1e-7]) == 1e-5


@pytest.fixture(params=["by rows", "by a band", "each solved"])
def every_route(request, monkeypatch):
    monkeypatch.setattr(ridge_choice, "LARGE_SYSTEM", 1000 if request.param == "each solved" else 1)
    monkeypatch.setattr(ridge_choice, "FEW_ROWS", 100 if request.param == "by rows" else 0)


def classes(count):
    """Return points of five overlapping classes, and their one-hot targets."""
    labels = torch.arange(count) % 5
    x = 0.2 * torch.randn(5, 768)[labels] + torch.randn(count, 768)
    return x, torch.eye(5)[labels]


@pytest.mark.parametrize(
    ("copies", "relabeled"),
    [(1, 0), (7, 0), (140, 0), (2660, 0), (40, 1)],
    ids=["one", "5%", "every row twice", "twenty passes", "one with another label"],
)
def test_copies_of_rows_do_not_favor_interpolation(copies, relabeled, every_route):
    torch.manual_seed(0)
    x, y = classes(140)
    model = StreamingRidge(RandomFeatures(768, 160, activation="relu"))
    model.update(x, y)
    best = model.choose_ridge(RIDGES * 100)

    again = torch.arange(copies) % len(x)
    targets = y[again]
    targets[:relabeled] = targets[:relabeled].roll(1, 1)
    model.update(x[again], targets)
    average_weight = model.count / len(x)
    assert 0.5 < model.choose_ridge(RIDGES * 100) / (average_weight * best) < 2


@pytest.mark.parametrize("copies", [14, 280], ids=["5%", "every row twice"])
@pytest.mark.parametrize("activation", ["cos", "relu"])
def test_copies_among_points_that_nearly_depend_on_each_other(activation, copies, every_route):
    torch.manual_seed(0)
    x = torch.randn(780, 3)
    y = x[:, :1].sin() + 0.3 * torch.randn(780, 1)
    model = StreamingRidge(RandomFeatures(3, 300, activation=activation))
    errors = []
    for count in (280, copies):
        model.update(x[:count], y[:count])
        model.choose_ridge(torch.logspace(-8, 8, 33))
        errors.append((model(x[280:]) - y[280:]).square().mean())
    assert errors[1] < 1.1 * errors[0]


def noisy_sine(count, width=3):
    x = torch.randn(count, width)
    return x, x[:, :1].sin() + 0.3 * torch.randn(count, 1)


@pytest.mark.parametrize(
    "repeats",
    [
        torch.full((400,), 2),
        torch.full((400,), 20),
        torch.tensor([50] * 100 + [1] * 300),
        torch.tensor([5000] + [1] * 399),
        torch.full((1500,), 10),
    ],
    ids=["twice", "twenty passes", "a replayed quarter", "one row", "beyond the sketch"],
)
@pytest.mark.parametrize("width", [3, 8])
def test_copies_of_more_points_than_features_get_a_good_ridge(repeats, width):
    torch.manual_seed(0)
    x, y = noisy_sine(len(repeats), width)
    query, truth = noisy_sine(1000, width)
    model = StreamingRidge(RandomFeatures(width, 300, lengthscale=(width / 3) ** 0.5))
    order = torch.repeat_interleave(repeats)
    for batch in order[torch.randperm(len(order))].split(1500):
        model.update(x[batch], y[batch])
    errors = {}
    for ridge in torch.logspace(-6, 3, 19).tolist():
        model.ridge = ridge
        errors[ridge] = (model(query) - truth).square().mean()
    assert errors[model.choose_ridge(list(errors))] < 1.1 * min(errors.values())


def test_labels_that_agree_by_chance_are_not_copies():
    torch.manual_seed(0)
    model = StreamingRidge(RandomFeatures(8, 100).double())
    categories = torch.randint(20, (2000,))
    x = torch.randn(20, 8, dtype=torch.float64)[categories]
    y = torch.bernoulli(0.1 + 0.8 * (categories % 2)).double()[:, None]
    best = float(RIDGES[true_scores(model.features(x), y).argmin()])
    model.update(x, y)
    assert model.choose_ridge(RIDGES) == best
    model.update(x, y)
    assert model.choose_ridge(2 * RIDGES) == 2 * best


@pytest.mark.parametrize("noise", [0.0, 0.3])
@pytest.mark.parametrize("n", [12, 100, 400])
@pytest.mark.parametrize(
    ("width", "options"),
    [(1, {"activation": "relu"}), (2, {"activation": "relu"}), (2, {"lengthscale": 3.0})],
    ids=["of rank 2", "piecewise linear", "smooth"],
)
def test_a_low_rank_does_not_pass_for_copies(width, options, n, noise, every_route):
    torch.manual_seed(0)
    model = StreamingRidge(RandomFeatures(width, 160, **options).double())
    x = torch.randn(n, width, dtype=torch.float64)
    y = x[:, :1] + noise * torch.randn(n, 1)
    model.update(x, y)
    scores = true_scores(model.features(x), y)
    assert scores[model.choose_ridge(RIDGES) == RIDGES] <= 1.01 * scores.min()


@pytest.mark.parametrize("n", [300, 1200], ids=["by rows", "by a band"])
def test_many_features_predict_within_a_percent_of_the_exact_choice(n):
    torch.manual_seed(0)
    x, y = classes(n + 500)
    model = StreamingRidge(RandomFeatures(768, 1100, activation="relu"))
    model.update(x[:n], y[:n])
    model.choose_ridge(RIDGES)
    ours = (model(x[n:]) - y[n:]).square().mean()
    scores = true_scores(model.features(x[:n]).double(), y[:n].double())
    model.ridge = float(RIDGES[scores.argmin()])
    assert ours <= 1.01 * (model(x[n:]) - y[n:]).square().mean()


def test_a_ridge_that_suits_few_rows_also_suits_the_prediction(small_systems_are_large):
    model = StreamingRidge(RandomFeatures(3, 300).double())
    x, y = rows(100)
    model.update(x, 0 * y)
    model.choose_ridge(torch.logspace(-20, 0, 21))
    assert not model(x).any()


def test_rows_whose_features_are_all_zero_take_the_first_ridge(small_systems_are_large):
    model = StreamingRidge(RandomFeatures(3, 300, activation="relu"))
    model.update(torch.zeros(5, 3), torch.ones(5, 2))
    assert model.choose_ridge([2.0, 1.0, 3.0]) == 2.0


@pytest.mark.parametrize("size", [5, 128, 129, 384], ids="{} rows".format)
def test_a_band_reads_one_triangle_and_changes_nothing(size):
    z = torch.randn(2 * size, size, dtype=torch.float64)
    y = torch.randn(size, 3, dtype=torch.float64)
    lower = (z.T @ z).tril() + torch.full((size, size), torch.nan).triu(1)
    before = lower.clone(), y.clone()
    totals = band_totals(lower, y, RIDGES, Options())
    torch.testing.assert_close((lower, y), before, rtol=0, atol=0, equal_nan=True)
    inverses = torch.linalg.inv(z.T @ z + RIDGES[:, None, None] * torch.eye(size))
    solved = inverses @ y
    assert_same(totals.alignment, (solved * y).sum((1, 2)))
    assert_same(totals.squares, solved.square().sum((1, 2)))
    assert_same(totals.trace, inverses.diagonal(0, 1, 2).sum(1))


def test_a_band_reads_no_value_from_its_device(monkeypatch):
    monkeypatch.setattr(torch, "geqrf", lambda x: (x, x.diagonal()))  # "meta" has none
    lower = torch.empty(300, 300, dtype=torch.float64, device="meta")
    totals = band_totals(lower, lower[:, :2], RIDGES.to("meta"), Options())
    assert totals.trace.shape == RIDGES.shape
