"""The options of MetaVRF's head, each against its formula."""

import copy

import pytest
import torch
from torch import nn
from torch.distributions import MultivariateNormal
from torch.nn import functional as F

from fastvrf import HadamardDraws
from fastvrf.nn import MetaVRFHead
from fastvrf.nn.class_means import attend, class_means, span_factors
from fastvrf.nn.metavrf import spectral_ridge
from fastvrf.nn.metavrf.context import BidirectionalLSTM

REGRESSION = {"logit_scale": None}
VARIANTS = {
    "exact": {"bases": "exact"},
    "hadamard": {"hadamard": True},
    "no-lstm": {"context": "none"},
    "bilstm": {"context": "bilstm"},
    "attention": {"prior": "attention"},
    "attention-regression": {"prior": "attention", **REGRESSION},
    "fixed": {"infer": False},
    "focus": {"focus": True},
    "prototypes": {"prototypes": True},
    "prototypes-focus": {"prototypes": True, "focus": True, "bases": "exact"},
    "targets": {"targets": 3, **REGRESSION},
    "spectra": {"spectra": 4, "targets": 3, **REGRESSION},
    "spectra-fixed": {"spectra": 2, "bases": "exact", "infer": False, **REGRESSION},
    "ridges": {"weigh_ridges": True, "spectra": 2, "targets": 3, **REGRESSION},
    "ridges-fixed": {"weigh_ridges": True, "bases": "exact", "infer": False, **REGRESSION},
}


def make(**options):
    return MetaVRFHead(6, **{"bases": 32} | options).double().eval()


def task(*tasks):
    x, query = torch.randn(*tasks, 7, 6).double(), torch.randn(*tasks, 4, 6).double()
    return x, torch.eye(3).double()[[0, 1, 0, 1, 2, 2, 2]].repeat(*tasks, 1, 1), query


@pytest.mark.parametrize("variant", VARIANTS)
def test_padding_changes_neither_predictions_nor_kl(variant):
    head, (x, y, query) = make(**VARIANTS[variant]), task(2)
    mask = torch.arange(7) < torch.tensor([[7], [4]])  # the second task loses a whole class
    x[1, 4:], y[1, 4:] = torch.nan, torch.inf
    padded = head.forward_with_kl(x.requires_grad_(), y, query, mask)
    alone = head.forward_with_kl(x[1, :4], y[1, :4], query[1])
    torch.testing.assert_close([part[1] for part in padded], list(alone))
    (padded[0].sum() + padded[1].sum()).backward()
    assert all(p.grad.isfinite().all() for p in [x, *head.parameters()])


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("tasks", [(), (2, 3), (0,)])
@pytest.mark.parametrize("variant", VARIANTS)
def test_tasks_may_have_any_shape(variant, tasks, training):
    predictions, kl = make(**VARIANTS[variant]).train(training).forward_with_kl(*task(*tasks))
    assert (predictions.shape, kl.shape) == ((*tasks, 4, 3), (*tasks, 4))


@pytest.mark.parametrize(
    "variant", ["no-lstm", "fixed", "focus", "prototypes", "targets", "spectra"]
)
def test_many_bases_tend_to_the_exact_limit(variant):
    head, inputs = make(ridge=1.0, **VARIANTS[variant] | {"bases": "exact"}), task()
    exact, errors = head(*inputs), []
    for bases in (2**6, 2**16):
        head.redraw(bases)
        errors.append((head(*inputs) - exact).square().mean().sqrt() / exact.std())
    assert errors[1] < min(0.03, errors[0] / 8)  # 1/√D predicts a thirty-second


def test_the_exact_limit_makes_no_gram_of_the_queries_without_gradients(monkeypatch):
    head, inputs, sizes, gram = make(bases="exact"), task(2), [], spectral_ridge.gram

    def watched(covariance, *points, **options):
        sizes.extend(each.shape[-2] for each in points)
        return gram(covariance, *points, **options)

    monkeypatch.setattr(spectral_ridge, "gram", watched)
    stored = head(*inputs)
    sizes.clear()
    with torch.no_grad():
        torch.testing.assert_close(head(*inputs), stored)
    assert sizes == [7]


def test_a_far_query_leaves_the_others_alone():
    head, (x, y, query) = make(bases="exact", normalize=False).float(), (p.float() for p in task())
    alone = head(x / 3, y, query[1:] / 3)
    query[0] = 1e5
    torch.testing.assert_close(head(x / 3, y, query / 3)[1:], alone, atol=1e-4, rtol=0)


def test_a_prior_that_strays_leaves_the_kl_finite():
    head = make().float()
    nn.init.constant_(head.prior.output[-1].bias, -200.0)
    assert head.forward_with_kl(*(part.float() for part in task()))[1].isfinite().all()


def test_samples_average_the_predictions_of_independent_bases():
    head, inputs, each = make(), task(2), []
    head.redraw(8, samples=3)
    for draws, bias in zip(head.draws.chunk(3), head.bias.chunk(3), strict=True):
        single = copy.deepcopy(head)
        single.draws, single.bias, single.samples = draws, bias, 1
        each.append(single(*inputs))
    assert head.bases == 8
    assert not torch.allclose(each[0], each[1])
    torch.testing.assert_close(head(*inputs), torch.stack(each).mean(0))


def test_hadamard_draws_predict_as_their_dense_matrices_and_come_and_go():
    head, inputs = make(), task(2)
    head.redraw(70, samples=2, hadamard=True)
    twin, dense = make(bases=70, hadamard=True), copy.deepcopy(head)
    twin.redraw(70, samples=2)
    twin.load_state_dict(head.state_dict())
    dense.redraw(70, samples=2, hadamard=False)
    sets = zip(head.signs.chunk(2, 1), head.lengths.chunk(2), strict=True)
    dense.draws = torch.cat([HadamardDraws(*each, head.width).dense() for each in sets])
    dense.bias = head.bias
    assert torch.equal(twin(*inputs), head(*inputs))
    torch.testing.assert_close(dense(*inputs), head(*inputs))
    assert head.state_dict().keys() - dense.state_dict().keys() == {"signs", "lengths"}
    assert head.draws.numel() == 0
    assert "hadamard=True" in repr(head)


def test_fixed_features_tend_to_the_rbf_covariance_and_have_no_kl():
    head, (x, y, query) = make(bases="exact", infer=False, normalize=False, **REGRESSION), task()
    gram = (-torch.cdist(torch.cat([x, query]), x).square() / 2).exp()
    expected = gram[7:] @ torch.linalg.solve(gram[:7] + head.ridge * torch.eye(7), y)
    torch.testing.assert_close(
        head.forward_with_kl(x, y, query), (expected, torch.zeros(4).double())
    )


def test_spectra_are_weighed_by_their_marginal_likelihoods():
    head, (x, y, query) = make(**VARIANTS["spectra-fixed"], normalize=False), task()
    x, query, fits, evidence = x / 3, query / 3, [], []
    nn.init.constant_(head.log_amplitude, 0.5)
    for stretch in head.log_stretches.exp():
        gram = (-(stretch * torch.cdist(torch.cat([x, query]), x)).square() / 2).exp()
        system = gram[:7] + head.ridge * torch.eye(7)
        fits.append(gram[7:] @ torch.linalg.solve(system, y))
        prior = MultivariateNormal(torch.zeros(7).double(), torch.e * system)
        evidence.append(prior.log_prob(y.T).sum())
    first, second = torch.stack(evidence).softmax(0)
    torch.testing.assert_close(head(x, y, query), first * fits[0] + second * fits[1])


def test_ridges_are_weighed_by_their_evidence_at_any_amplitude():
    head = make(**VARIANTS["ridges-fixed"], normalize=False, ridge=0.01)
    x, y, query = task()
    x, query, fits, evidence = x / 3, query / 3, [], []
    gram = (-torch.cdist(torch.cat([x, query]), x).square() / 2).exp()
    amplitudes = torch.logspace(-2, 2, 400).double()[:, None, None, None]
    for step, odds in [(0, 1), (1e-4, 0.05), (1e-3, 0.05), (1e-2, 0.05), (1e-1, 0.05)]:
        system = gram[:7] + (head.ridge + step) * torch.eye(7)
        fits.append(gram[7:] @ torch.linalg.solve(system, y))
        prior = MultivariateNormal(torch.zeros(7).double(), amplitudes**2 * system)
        evidence.append(odds * prior.log_prob(y.T).sum(-1).exp().sum())
    shares = torch.stack(evidence) / sum(evidence)
    expected = (shares[:, None, None] * torch.stack(fits)).sum(0)
    for unit in (1, 1e-9, 1e9):
        torch.testing.assert_close(head(x, unit * y, query) / unit, expected)
    torch.testing.assert_close(head(x, 0 * y, query), 0 * expected)
    torch.testing.assert_close(head.train()(x, y, query), fits[0])


@pytest.mark.parametrize("unit", [1e-25, 1, 1e20])
def test_weighed_ridges_suit_noisy_supports_and_exact_ones(unit):
    torch.manual_seed(0)
    options = {"infer": False, "normalize": False, "bandwidth": 0.5, **REGRESSION}
    options |= {"ridge": 2e-6, "ridge_floor": 1e-6}
    plain = MetaVRFHead(1, "exact", **options).eval()
    weighing = MetaVRFHead(1, "exact", weigh_ridges=True, **options).eval()
    x, query = (10 * torch.rand(2, 200, 12, 1) - 5).unbind()

    def error(head, noise, weights=None):
        fitted = head(x, unit * (x.sin() + noise), query, None, weights) / unit
        return (fitted - query.sin()).square().mean()

    noise = 0.1 * torch.randn_like(x)
    assert error(weighing, noise) < error(plain, noise) / 4
    assert error(weighing, 0) < 1.1 * error(plain, 0)
    shares = torch.full((12,), 1 / 12)
    assert error(weighing, 0, shares) < 1.1 * error(plain, 0, shares)


def test_a_ridge_that_is_far_the_likeliest_leaves_the_spectra_their_weights():
    options = VARIANTS["spectra-fixed"] | {"normalize": False, "ridge": 2e-6, "ridge_floor": 1e-6}
    head = make(weigh_ridges=True, **options)
    nn.init.constant_(head.log_amplitude, 0.5)
    x = torch.linspace(-2, 2, 30).double()[:, None].expand(-1, 6) / 3
    inputs = x, x[:, :1].sin(), 2 * x
    torch.testing.assert_close(head(*inputs), head.train()(*inputs), rtol=0, atol=1e-6)


def test_weights_that_were_stored_with_one_ridge_keep_to_it():
    stored = make(**VARIANTS["ridges"] | {"weigh_ridges": False})
    head, inputs = make(**VARIANTS["ridges"]), task(2)
    weighing = copy.deepcopy(head.state_dict())
    head.load_state_dict(stored.state_dict())
    assert torch.equal(head(*inputs), stored(*inputs))
    stored.load_state_dict(weighing)
    assert stored.weigh_ridges


@pytest.mark.parametrize("training", [False, True])
def test_prototypes_regress_on_class_means_and_keep_their_lengths_in_training(training):
    head = make(bases="exact", infer=False, prototypes=True, bandwidth=0.5).train(training)
    x, y, query = task()

    def scaled(points):
        lengths = points.norm(dim=-1, keepdim=True) / x.norm(dim=-1).mean()
        return F.normalize(points) * (lengths if training else lengths.sqrt())

    means = class_means(scaled(x), y)
    gram = (-torch.cdist(torch.cat([means, scaled(query)]), means).square() / 8).exp()
    fitted = gram[3:] @ (gram[:3] + head.ridge * torch.eye(3)).inverse()
    centered = fitted - fitted.mean(-1, keepdim=True)
    torch.testing.assert_close(head(x, y, query), head.log_scale.exp() * centered)


def test_prototypes_do_not_favor_a_class_for_having_more_shots():
    head = make(bases="exact", infer=False, prototypes=True, normalize=False, ridge=16.0)
    (x, y, query), rows = task(), [*range(7), *[0, 2] * 10]
    torch.testing.assert_close(head(x[rows], y[rows], query), head(x, y, query))


def test_padding_does_not_change_the_length_that_prototypes_train_with():
    head, (x, y, query) = make(bases="exact", context="none", prototypes=True).train(), task()
    x[5:] = torch.nan
    torch.testing.assert_close(head(x, y, query, torch.arange(7) < 5), head(x[:5], y[:5], query))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_prototypes_keep_their_answers_in_half_precision(dtype):
    start = {"ridge": 300.0, "logit_scale": 7e4, "bandwidth": 0.45}
    head = MetaVRFHead(64, "exact", prototypes=True, **start).eval()
    centers, labels = 3 * torch.randn(5, 64), torch.arange(1000) % 5
    x, query = centers[labels] + 10 * torch.randn(2, 1000, 64)  # their lengths sum past 65,504
    expected = head(x, torch.eye(5)[labels], query)
    logits = head.to(dtype)(x.to(dtype), torch.eye(5)[labels], query.to(dtype))
    assert (logits.argmax(-1) == expected.argmax(-1)).float().mean() > 0.98


def test_prototypes_never_choose_an_absent_class():
    head, (x, y, query) = make(bases="exact", prototypes=True, ridge=300.0), task()
    assert (head(x[:4], y[:4], query).argmax(-1) < 2).all()


@pytest.mark.parametrize("training", [False, True])
def test_prototypes_have_true_gradients(training):
    """A false one along the features' scale would shrink a backbone until its ReLUs died."""
    head = make(bases="exact", context="none", prototypes=True, ridge=300.0).train(training)
    x, y, query = task()
    assert torch.autograd.gradcheck(lambda x: head(x, y, query), x.requires_grad_(), fast_mode=True)


def test_features_of_no_length_give_prototypes_finite_gradients():
    head, (x, y, query) = make(prototypes=True).train(), task()
    points = [torch.zeros_like(part, requires_grad=True) for part in (x, query)]
    head(points[0], y, points[1]).sum().backward()
    assert all(part.grad.isfinite().all() for part in points)


@pytest.mark.parametrize("prototypes", [False, True])
def test_prototypes_travel_with_the_weights(prototypes):
    stored, head, inputs = make(prototypes=prototypes), make(prototypes=not prototypes), task()
    head.load_state_dict({"log_bandwidth": stored.log_bandwidth}, strict=False)
    assert head.prototypes is not prototypes
    head.load_state_dict(stored.state_dict())
    assert head.prototypes is prototypes
    assert torch.equal(head(*inputs), stored(*inputs))


def test_a_head_on_the_meta_device_loads_its_own_weights():
    with torch.device("meta"):
        head = MetaVRFHead(6, "exact", prototypes=True)
    head.load_state_dict(head.state_dict())
    assert head.prototypes
    assert "prior._bound" in head.state_dict()


@pytest.mark.parametrize("variant", ["spectra", "ridges", "prototypes"])
def test_a_weight_of_two_is_a_repeated_point(variant):
    head, (x, y, query), twice = make(**VARIANTS[variant]), task(), [*range(7), 0]
    weights = torch.tensor([2.0, 1, 1, 1, 1, 1, 1]).double()
    torch.testing.assert_close(head(x, y, query, None, weights), head(x[twice], y[twice], query))


def test_a_low_ridge_floor_solves_crowded_supports_and_travels_with_the_weights():
    options = {"infer": False, "normalize": False, **REGRESSION}
    low = MetaVRFHead(1, "exact", ridge=1.01e-7, ridge_floor=1e-7, **options).eval()
    usual, x = MetaVRFHead(1, "exact", **options).eval(), torch.linspace(-2, 2, 300)[:, None]
    torch.testing.assert_close(low(x, x.sin(), x), x.sin(), atol=0.02, rtol=0)
    weights = copy.deepcopy([head.state_dict() for head in (low, usual)])
    usual.load_state_dict(weights[0])
    low.load_state_dict(weights[1])
    assert [usual.ridge.item(), low.ridge.item()] == pytest.approx([1.01e-7, 0.1], rel=1e-5)
    assert low.ridge_floor == 1e-4


def test_the_attention_prior_weighs_class_means_by_their_l1_distance():
    x, y, query = task()
    means = torch.stack([x[[0, 2]].mean(0), x[[1, 3]].mean(0), x[4:].mean(0)])
    torch.testing.assert_close(class_means(x, y), means)
    weights = (-(query[:, None] - means).abs().sum(-1) / 6**0.5).softmax(-1)
    torch.testing.assert_close(attend(query, means, None), weights @ means)
    head, seen = make(prior="attention", normalize=False), []
    head.prior.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    head.forward_with_kl(x, y, query)
    torch.testing.assert_close(seen, [weights @ means])


def test_focus_keeps_the_differences_of_class_means_and_drops_the_rest():
    means = torch.eye(6).double()[:3] + 5
    onto, back = span_factors(means, torch.eye(3).double(), None, None)
    difference, others = means[0] - means[2], torch.cat([torch.eye(6)[3:], torch.ones(1, 6)])
    torch.testing.assert_close(difference @ onto @ back, difference, atol=2e-3, rtol=0)
    assert (others.double() @ onto @ back).abs().max() < 1e-9


def test_a_posterior_that_sees_targets_changes_with_them():
    x, y, query = task()
    for targets, changes in [(3, True), (None, False)]:
        head = make(targets=targets, **REGRESSION)
        kls = [head.forward_with_kl(x, values, query)[1] for values in (y, -y)]
        assert torch.equal(*kls) != changes


def test_without_support_the_prediction_is_the_learned_mean():
    head, (x, y, query) = make(targets=3, **REGRESSION), task()
    torch.testing.assert_close(head(x[:0], y[:0], query), head.mean(F.normalize(query, dim=-1)))


def test_the_bidirectional_lstm_sees_later_tasks_in_training_alone():
    lstm, batch = BidirectionalLSTM(5), torch.randn(4, 5)
    expected, last = lstm.lstm(batch)
    torch.testing.assert_close(lstm(batch), expected)
    torch.testing.assert_close(lstm.state[:, :, 0], torch.stack(last))
    alone = torch.cat([lstm.lstm(row[None], last)[0] for row in batch])
    torch.testing.assert_close(lstm.eval()(batch), alone)
    lstm.train()(nn.init.constant_(batch, torch.nan))
    assert lstm.state.isfinite().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": "gru"}, "context is 'gru'; it must be one of cell, bilstm, none"),
        ({"prior": "flat"}, "prior is 'flat'"),
        ({"bases": "all"}, "bases is 'all'"),
        ({"focus": True, "infer": False}, "focus .* needs infer"),
        ({"focus": True, **REGRESSION}, "focus .* a logit_scale"),
        ({"prototypes": True, **REGRESSION}, "prototypes .* need a logit_scale"),
        ({"spectra": 2}, "spectra is for regression"),
        ({"weigh_ridges": True}, "weigh_ridges is for regression"),
        ({"spectra": 0, **REGRESSION}, "spectra is 0"),
        ({"bandwidth": 0}, "bandwidth is 0"),
        ({"ridge_floor": 0}, "ridge_floor is 0"),
        ({"targets": 1}, "targets is for regression"),
        ({"targets": 2, **REGRESSION}, "y has width 3 but targets is 2"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        make(**options)(*task())


@pytest.mark.parametrize("value", [True, False])
def test_normalize_is_on_by_default_and_can_be_changed_later(value):
    assert MetaVRFHead(4, 8).normalize is True
    head = MetaVRFHead(4, 8, normalize=value).eval()
    x, y = torch.randn(3, 4) / 4, torch.eye(3)
    assert torch.allclose(head(x, y, x), head(x, y, 2 * x)) is value
    head.normalize = not value
    assert torch.allclose(head(x, y, x), head(x, y, 2 * x)) is not value
