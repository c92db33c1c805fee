"""``fastvrf.botorch.SingleTaskGP`` against BoTorch's own."""

import copy
import doctest
import pickle
import subprocess
import sys

import pytest
import torch
from botorch import acquisition, models, settings
from botorch.acquisition.multi_objective import logei
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.exceptions import InputDataWarning
from botorch.fit import fit_gpytorch_mll
from botorch.models.transforms import Log, Normalize, Standardize, Warp
from botorch.models.transforms.input import AppendFeatures
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from gpytorch.mlls import ExactMarginalLogLikelihood, SumMarginalLogLikelihood

import fastvrf.botorch.model
from fastvrf.botorch import SingleTaskGP

WIDTH = 3
pytestmark = pytest.mark.filterwarnings("error:::botorch", "error:::fastvrf")
every_kind = pytest.mark.parametrize(
    ("batch", "outputs", "known"),
    [((), 1, False), ((), 1, True), ((), 2, False), ((2,), 1, False), ((3,), 2, True)],
    ids=["plain", "known noise", "two outputs", "batched", "all three"],
)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def rand(*shape):
    return torch.rand(shape, dtype=torch.float64)


def observations(batch=(), outputs=1, known=False, n=15):
    X = rand(*batch, n, WIDTH)
    Y = 5 + 3 * (3 * X @ rand(WIDTH, outputs)).sin() + 0.2 * rand(*batch, n, outputs)
    return X, Y, 0.01 + 0.05 * rand(*Y.shape) if known else None


def pair(X, Y, Yvar=None, **transforms):
    """Our fitted model, and BoTorch's with the same hyperparameters."""
    ours = SingleTaskGP(X, Y, Yvar, **transforms)
    original = models.SingleTaskGP(X, Y, Yvar, **transforms)
    learned = {
        original.mean_module.raw_constant: ours.constant,
        original.covar_module.raw_lengthscale: ours.lengthscale,
    }
    if Yvar is None:
        learned[original.likelihood.raw_noise] = ours.noise
    for parameter, value in learned.items():
        parameter.data.copy_(value.view_as(parameter))
    return ours, original.eval()


def sampler(count=8):
    return SobolQMCNormalSampler(torch.Size([count]), seed=1)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-8)


def assert_same_posterior(ours, original, X, **options):
    found = ours.posterior(X, **options)
    expected = original.posterior(X, **options)
    assert_close(found.mean, expected.mean)
    assert_close(found.variance, expected.variance)
    assert_close(sampler()(found), sampler()(expected))


def value_and_gradient(function, X):
    X = X.clone().requires_grad_()
    value = function(X)
    return value, torch.autograd.grad(value.sum(), X)[0]


def fit_as_in_botorch(model):
    return fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))


@every_kind
@pytest.mark.parametrize("q", [1, 4])
def test_posteriors_equal_the_originals(batch, outputs, known, q):
    ours, original = pair(*observations(batch, outputs, known))
    X = rand(5, *batch, q, WIDTH)
    for noise in (False, True, rand(5, *batch, q, outputs)):
        assert_same_posterior(ours, original, X, observation_noise=noise)
    scalarized = ScalarizedPosteriorTransform(rand(outputs))
    assert_same_posterior(ours, original, X[0], posterior_transform=scalarized)
    assert (ours.batch_shape, ours.num_outputs) == (batch, outputs)
    assert_close(ours.train_inputs, original.train_inputs)
    assert_close(ours.train_targets, original.train_targets)
    assert_close(ours.likelihood.noise, original.likelihood.noise)


def test_many_queries_get_what_a_few_get():
    model = SingleTaskGP(*observations(outputs=2))
    X = rand(3000, 1, WIDTH)
    many = model.posterior(X)
    few = model.posterior(X[:5])
    assert_close((many.mean[:5], many.variance[:5]), (few.mean, few.variance))


@every_kind
def test_the_fit_is_as_probable_as_the_originals(batch, outputs, known):
    data = observations(batch, outputs, known)
    _, with_our_values = pair(*data)
    fitted = models.SingleTaskGP(*data)
    fit_as_in_botorch(fitted)

    def objective(model):
        mll = ExactMarginalLogLikelihood(model.likelihood, model).train()
        return mll(model(*model.train_inputs), model.train_targets)

    assert (objective(with_our_values) > objective(fitted) - 1e-3).all()


@every_kind
def test_fantasies_equal_the_originals_and_have_right_gradients(batch, outputs, known):
    ours, original = pair(*observations(batch, outputs, known))
    X = rand(4, *batch, 2, WIDTH)
    query = rand(3, WIDTH)
    fantasies = ours.fantasize(X, sampler())
    assert fantasies.batch_shape == (8, 4, *batch)
    assert_same_posterior(fantasies, original.fantasize(X, sampler()), query)

    def moments(X):
        posterior = ours.fantasize(X, sampler()).posterior(query)
        return posterior.mean, posterior.variance

    # The original's gradient of a variance disagrees with finite differences.
    assert torch.autograd.gradcheck(moments, X.requires_grad_(), fast_mode=True)


def test_fantasies_at_no_points_leave_the_posterior_as_it_was():
    model = SingleTaskGP(*observations())
    query = rand(3, WIDTH)
    found = model.fantasize(rand(0, WIDTH), sampler()).posterior(query).mean
    assert_close(found, model.posterior(query).mean.expand(8, -1, -1))


@every_kind
def test_conditioning_equals_the_originals_and_survives_pickling(batch, outputs, known):
    ours, original = pair(*observations(batch, outputs, known))
    query = rand(4, WIDTH)
    assert_same_posterior(ours, original, query)
    X, Y, noise = observations(batch, outputs, known, n=2)
    options = {"noise": noise} if known else {}
    grown = ours.condition_on_observations(X, Y, **options)
    expected = original.condition_on_observations(X, Y, **options)
    for model in (grown, pickle.loads(pickle.dumps(grown)), copy.deepcopy(grown)):
        assert_same_posterior(model, expected, query, observation_noise=True)
    assert_same_posterior(ours, original, query)


def test_new_points_with_and_without_a_noise_of_their_own():
    model = SingleTaskGP(*observations())
    X, Y, _ = observations(n=1)
    model = model.condition_on_observations(X, Y + 9, noise=1e-6 + 0 * Y)
    model = model.condition_on_observations(*observations(n=2)[:2])
    assert model.posterior(X).mean.item() == pytest.approx(Y.item() + 9, abs=0.05)
    assert_same_posterior(copy.deepcopy(model), model, rand(4, WIDTH))


ACQUISITIONS = {
    "LogEI": lambda model, X: acquisition.LogExpectedImprovement(model, 7.0),
    "qLogEI": lambda model, X: acquisition.qLogExpectedImprovement(model, 7.0, sampler()),
    "qLogNEI": lambda model, X: acquisition.qLogNoisyExpectedImprovement(
        model, X, sampler(), cache_root=False
    ),
    "qKG": lambda model, X: acquisition.qKnowledgeGradient(model, 4, sampler(4)),
    "qLogNEHVI": lambda model, X: logei.qLogNoisyExpectedHypervolumeImprovement(
        model, [2.0, 2.0], X, sampler(), cache_root=False
    ),
}


@pytest.mark.parametrize(
    ("name", "q"), [("LogEI", 1), ("qLogEI", 2), ("qLogNEI", 2), ("qKG", 6), ("qLogNEHVI", 2)]
)
def test_acquisition_values_and_gradients_equal_the_originals(name, q, monkeypatch):
    # BoTorch would spend half a minute on compiling an optional kernel.
    monkeypatch.setattr(logei, "_load_attempted", True, raising=False)
    X, Y, _ = observations(outputs=2 if name == "qLogNEHVI" else 1)
    candidates = rand(5, q, WIDTH)
    results = []
    for model in pair(X, Y):
        torch.manual_seed(0)
        results.append(value_and_gradient(ACQUISITIONS[name](model, X), candidates))
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", ["LogEI", "qLogNEI", "qKG"])
def test_optimize_acqf_finds_what_it_finds_on_the_original(name):
    X, Y, _ = observations()
    bounds = torch.tensor([[0.0] * WIDTH, [1.0] * WIDTH]).double()
    make = {
        "LogEI": lambda model: acquisition.LogExpectedImprovement(model, Y.max()),
        "qLogNEI": lambda model: acquisition.qLogNoisyExpectedImprovement(model, X),
        "qKG": lambda model: acquisition.qKnowledgeGradient(model, num_fantasies=4),
    }[name]
    ours, original = pair(X, Y)
    original._supports_cache_root = False  # with which it would draw other samples
    values = []
    for model in (ours, original):
        torch.manual_seed(0)
        values.append(optimize_acqf(make(model), bounds, 1, num_restarts=2, raw_samples=32)[1])
    torch.testing.assert_close(*values, rtol=0, atol=1e-3)


@pytest.mark.parametrize("outcome_transform", [Standardize(1), Log(), None], ids=repr)
def test_transforms(outcome_transform):
    X, Y, Yvar = observations(known=True)
    transforms = {"input_transform": Normalize(WIDTH), "outcome_transform": outcome_transform}
    with settings.validate_input_scaling(isinstance(outcome_transform, Standardize)):
        ours, original = pair(100 + 50 * X, Y, Yvar, **transforms)
    query = 100 + 50 * rand(4, WIDTH)
    assert_same_posterior(ours.train(), original, query)
    noise = 0.01 * rand(2, 1)
    grown = (m.condition_on_observations(query[:2], Y[:2], noise=noise) for m in (ours, original))
    assert_same_posterior(*grown, query)


def test_subsets_and_lists_of_outputs():
    X, Y, Yvar = observations(outputs=3, known=True)
    ours, original = pair(X, Y, Yvar)
    query = rand(4, WIDTH)
    for indices in ([2, 0], [1]):
        expected = original.subset_output(indices)
        assert_same_posterior(ours.subset_output(indices), expected, query)
        found = ours.posterior(query, output_indices=indices)
        assert_close(sampler()(found), sampler()(expected.posterior(query)))
    parts = [SingleTaskGP(X, Y[:, [i]], Yvar[:, [i]]) for i in range(3)]
    gp_list = models.ModelListGP(*parts)
    fit_gpytorch_mll(SumMarginalLogLikelihood(gp_list.likelihood, gp_list))
    for whole in (models.ModelList(*parts), gp_list):
        assert_close(whole.posterior(query).mean, ours.posterior(query).mean)
        assert whole.fantasize(query, sampler()).posterior(query).mean.shape == (8, 4, 3)


def test_the_fitting_line_of_a_script_fits_only_what_has_changed():
    X, Y, _ = observations()
    model = SingleTaskGP(X, Y)
    fitted = copy.deepcopy(model.state_dict())
    fit_as_in_botorch(model)
    torch.testing.assert_close(model.state_dict(), fitted, rtol=0, atol=0)
    model.load_state_dict(fitted | {"lengthscale": 3 * fitted["lengthscale"]})
    fit_as_in_botorch(model)
    torch.testing.assert_close(model.lengthscale, fitted["lengthscale"], rtol=0.05, atol=0)
    grown = model.condition_on_observations(X, Y + rand(15, 1))
    fit_as_in_botorch(grown)
    assert grown.noise > 2 * model.noise
    with pytest.raises(AttributeError):
        model.likelihood.noise = 0.1
    with pytest.raises(NotImplementedError, match="comes fitted"):
        model(X)


def test_a_state_dict_loads_into_a_model_of_more_points():
    X, Y, _ = observations()
    earlier, original = pair(X[:10], Y[:10])
    model = SingleTaskGP(X, Y)
    model.posterior(X)
    model.load_state_dict(earlier.state_dict())
    original.posterior(X)
    assert_same_posterior(model, original.condition_on_observations(X[10:], Y[10:]), X[:3])


CHANGES = {
    "assigned": lambda model: setattr(model, "noise", 9 * model.noise),
    "in place": lambda model: model.lengthscale.mul_(2),
    "through data": lambda model: model.constant.data.add_(1),
    "input transform": lambda model: model.input_transform.coefficient.mul_(2),
    "outcome transform": lambda model: model.outcome_transform.means.add_(1),
    "new transform": lambda model: setattr(model, "input_transform", Normalize(WIDTH).double()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_buffer_is_noticed(change):
    X, Y, _ = observations()
    query = rand(4, WIDTH)
    model, expected = (SingleTaskGP(X, Y, input_transform=Normalize(WIDTH)) for _ in range(2))
    before = model.posterior(query).mean
    CHANGES[change](model)
    expected.load_state_dict(model.state_dict())
    grown = (m.condition_on_observations(query, Y[:4]) for m in (copy.copy(model), expected))
    assert_same_posterior(model, expected, query)
    assert_same_posterior(*grown, query)
    assert not torch.allclose(model.posterior(query).mean, before)


def test_an_unchanged_model_is_factored_once(monkeypatch):
    model = SingleTaskGP(*observations(), input_transform=Normalize(WIDTH))
    model.posterior(rand(4, WIDTH))
    monkeypatch.setattr("fastvrf.botorch.state.condition", None)
    model.fantasize(rand(2, WIDTH), sampler()).posterior(rand(4, WIDTH))


@pytest.mark.parametrize("name", ["likelihood", "covar_module", "mean_module"])
def test_a_module_cannot_be_assigned_later(name):
    ours, original = pair(*observations())
    with pytest.raises(NotImplementedError, match=name):
        setattr(ours, name, getattr(original, name))


def test_fitting_again_learns_the_bounds_again():
    X, Y, _ = observations()
    earlier = SingleTaskGP(X[:8] / 3, Y[:8], input_transform=Normalize(WIDTH))
    loaded = SingleTaskGP(X, Y, input_transform=Normalize(WIDTH))
    loaded.load_state_dict(earlier.state_dict())
    for model in (loaded, earlier.condition_on_observations(X[8:], Y[8:])):
        fit_as_in_botorch(model)
        assert_close(torch.stack(model.train_inputs[0].aminmax(dim=0)).T, X.new([[0, 1]] * WIDTH))


def test_queries_without_the_appended_features():
    X, Y, _ = observations()
    ours, original = pair(X, Y, input_transform=AppendFeatures(rand(2, 1)))
    assert_same_posterior(ours, original, rand(4, WIDTH - 1))
    with pytest.raises(ValueError, match="after input_transform"):
        ours.posterior(X)


def test_a_posterior_keeps_the_noise_that_it_was_given():
    model = SingleTaskGP(*observations())
    query = rand(4, WIDTH)
    noise = rand(4, 1)
    expected = model.posterior(query, observation_noise=noise).variance
    posterior = model.posterior(query, observation_noise=noise)
    noise.zero_()
    assert_close(posterior.variance, expected)


def test_float32_and_inference_mode():
    X, Y, _ = observations()
    query = rand(4, WIDTH)
    expected = SingleTaskGP(X, Y).posterior(query).mean.float()
    with torch.inference_mode():
        made = SingleTaskGP(X.float(), Y.float())
        made.posterior(query.float()).mean.sum()
    for model in (made, SingleTaskGP(X, Y).to(torch.float32)):
        mean, gradient = value_and_gradient(lambda X, m=model: m.posterior(X).mean, query.float())
        torch.testing.assert_close(mean, expected, rtol=1e-3, atol=0)
        assert gradient.abs().min() > 0


def test_one_point_equal_outcomes_and_repeats_without_noise():
    X = rand(1, WIDTH)
    Y = torch.full((6, 1), 2.0).double()
    with pytest.warns(InputDataWarning, match="not standardized"):
        repeated = SingleTaskGP(X.expand(6, -1), Y, 0 * Y)
    for model in (SingleTaskGP(X, Y[:1]), repeated):
        assert_close(model.posterior(X).mean, Y[:1])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"train_X": torch.full((15, 3), torch.nan)}, ValueError, "train_X has NaN"),
        ({"train_X": torch.ones(15, 3, dtype=torch.long)}, TypeError, "train_X is of type"),
        ({"train_Y": torch.ones(15)}, ValueError, "train_Y has shape"),
        ({"train_Y": torch.ones(14, 1)}, ValueError, "train_Y has shape"),
        ({"train_Yvar": -torch.ones(15, 1)}, ValueError, "train_Yvar has a negative"),
        ({"train_Yvar": torch.ones(15, 2)}, ValueError, "train_Yvar has shape"),
        ({"likelihood": object()}, NotImplementedError, "likelihood"),
        ({"covar_module": object()}, NotImplementedError, "covar_module"),
        ({"mean_module": object()}, NotImplementedError, "mean_module"),
        ({"input_transform": Warp(3, [0])}, NotImplementedError, "input_transform"),
    ],
)
def test_bad_arguments_are_refused_by_name(change, error, message):
    X, Y, _ = observations()
    with pytest.raises(error, match=message):
        SingleTaskGP(**{"train_X": X, "train_Y": Y} | change)


def test_bad_points_are_refused():
    model = SingleTaskGP(*observations((2,), known=True))
    for X in (rand(4, WIDTH + 1), rand(3, 4, WIDTH), torch.nan * rand(4, WIDTH)):
        with pytest.raises(ValueError, match=r"^X has"):
            model.posterior(X)
    with pytest.raises(ValueError, match="noise is missing"):
        model.condition_on_observations(rand(1, WIDTH), rand(1, 1))


def test_botorch_is_optional():
    code = "import sys; sys.modules['botorch'] = None; import fastvrf; import fastvrf.botorch"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "fastvrf.botorch needs BoTorch" in result.stderr


def test_the_docstrings_example():
    result = doctest.testmod(fastvrf.botorch.model)
    assert (result.failed, result.attempted > 0) == (0, True)
